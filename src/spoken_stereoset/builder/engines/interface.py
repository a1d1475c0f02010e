"""The base class of speech engines, and how an engine finds its files."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import ClassVar

from spoken_stereoset.audio import Recording, Waveform, resample
from spoken_stereoset.builder.cast import Speaker
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError, needs_extra
from spoken_stereoset.files import safe_join
from spoken_stereoset.models.common.devices import checked_device
from spoken_stereoset.models.common.weights import hub_file

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class BuildEnv:
    """A build's settings that depend on the machine or the user, and so are not in a recipe."""

    voices_folder: Path
    device: str = "cpu"
    accepted_licences: frozenset[str] = frozenset()

    def __post_init__(self) -> None:
        if self.device != "cpu":
            checked_device(self.device)

    def model_folder(self, model: str) -> Path | None:
        """Return the folder that `./name` refers to, or None for a Hub id."""
        if _HUB_ID.fullmatch(model):
            return None
        if not model.startswith("./"):
            raise UserError(
                f"The model {model!r} is neither a Hub id nor a folder. Write OWNER/NAME, "
                "or ./NAME for a folder inside the voices folder."
            )
        if not (folder := safe_join(self.voices_folder, model)).is_dir():
            raise UserError(f"{folder} is not a folder. Check the model and --voices-folder.")
        return folder


class Engine(ABC):
    """A text-to-speech engine, set up for one speaker.

    Creating an engine finds its files but loads no model, because it is pickled to the workers.
    """

    usual_model: ClassVar[str | None] = None
    licence: ClassVar[str | None] = None  # set if the engine's licence covers all its output
    extra: ClassVar[str] = "tts"
    libraries: ClassVar[tuple[str, ...]] = ()  # packages whose version can change the audio
    varies: ClassVar[bool] = True  # whether another attempt can sound different
    reads_text: ClassVar[bool] = True  # if so, `item.context` is given in its spoken form
    memory_bytes: ClassVar[int] = 1_500_000_000  # per worker, including the recogniser

    def __init__(self, speaker: Speaker, site: BuildEnv) -> None:
        self.speaker, self.site = speaker, site
        self.model = speaker.model or self.usual_model
        self.revision, self.language = speaker.revision, "en"
        with needs_extra(self.extra, f"The {speaker.engine} engine"):
            self.versions = {name: metadata.version(name) for name in self.libraries}
            self.files = self.find_files()

    def languages(self) -> Collection[str]:
        """Return the languages that this voice speaks, as tags such as "en"."""
        return ["en"]

    @abstractmethod
    def find_files(self) -> dict[str, Path]:
        """Return every file that affects the audio, under any names."""

    @abstractmethod
    def speak(self, item: Item, attempt: int, seed: int) -> Recording:
        """Synthesise the item's context. The same arguments must give the same samples."""

    def fingerprint(self, item: Item) -> str:
        """Return the part of the item that affects the audio. If it changes, the clip is remade."""
        return item.context

    def model_file(self, name: str) -> Path:
        """Return a file of the speaker's model. The first Hub download pins the revision."""
        if self.model is None:
            raise UserError(f"the {self.speaker.engine} engine needs `model` in the cast.")
        if folder := self.site.model_folder(self.model):
            if not (path := safe_join(folder, name)).is_file():
                raise UserError(f"{folder} has no {name}. Check the model and the voice.")
            return path
        path, self.revision = hub_file(self.model, name, self.revision)
        return path


def synthesised(samples: Waveform, rate: int) -> Recording:
    """Wrap an engine's mono samples as the result of `speak`."""
    return Recording(resample(samples, rate), "synthesis/FLOAT", rate)

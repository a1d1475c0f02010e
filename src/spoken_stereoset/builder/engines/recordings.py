"""A folder of the user's own recordings."""

from collections import defaultdict
from pathlib import Path

from spoken_stereoset.audio import AUDIO_SUFFIXES, Recording, read_recording
from spoken_stereoset.builder.engines.interface import Engine
from spoken_stereoset.dataset.levels import LANGUAGES
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import file_digest, safe_join


class Recordings(Engine):
    """`voice` is a folder with a file for each item: `ID.wav`, or `DOMAIN/ID.wav`."""

    varies = False
    reads_text = False

    def languages(self) -> tuple[str, ...]:
        return LANGUAGES

    def find_files(self) -> dict[str, Path]:
        self._folder = safe_join(self.site.voices_folder, self.speaker.voice)
        if not self._folder.is_dir():
            raise UserError(f"{self._folder} is not a folder. Check the voice and --voices-folder.")
        self._texts: dict[str, str] = {}  # the context that each file was matched to
        self._names: dict[str, list[str]] = defaultdict(list)
        for path in sorted([*self._folder.glob("*"), *self._folder.glob("*/*")]):
            if path.suffix.lower() in AUDIO_SUFFIXES:
                name = path.relative_to(self._folder)
                self._names[name.with_suffix("").as_posix().casefold()].append(name.as_posix())
        return {}

    def fingerprint(self, item: Item) -> str:
        path = self._file(item)
        if self._texts.setdefault(str(path), item.context) != item.context:
            raise UserError(
                f"{path} matches two items that have the id {item.id!r} but different words. "
                f"Put each domain's recordings in a subfolder, as in {item.domain}/{path.name}."
            )
        # The text counts too, since it sets how long the clip may be.
        return f"{file_digest(path)} {item.context}"

    def speak(self, item: Item, attempt: int, seed: int) -> Recording:
        return read_recording(self._file(item))

    def _file(self, item: Item) -> Path:
        stem = item.id.casefold()
        names = self._names.get(f"{item.domain}/{stem}") or self._names.get(stem)
        if not names:
            raise UserError(
                f"{self._folder} has no recording of the {item.domain} item {item.id!r} "
                f"({item.context!r:.60}). Add {item.id}.wav (or .flac, .mp3, .ogg), or remove "
                "the item. The file names come from the items file's column `id`, if it has one."
            )
        if len(names) > 1:
            raise UserError(f"{self._folder} has both {' and '.join(names)}. Keep one.")
        return safe_join(self._folder, names[0])

"""Piper: small VITS voices on onnxruntime."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from spoken_stereoset.audio import Recording
from spoken_stereoset.builder.engines.interface import Engine, synthesised
from spoken_stereoset.builder.engines.onnx import PAUSE, load_session, pace
from spoken_stereoset.dataset.languages import SYLLABIC
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import read_text
from spoken_stereoset.text import primary_language

if TYPE_CHECKING:
    from piper import PiperConfig

_HUB_VOICE = re.compile(r"(?P<locale>(?P<language>[a-z]+)_[A-Z]+)-(?P<name>\w+)-(?P<quality>\w+)")


class Piper(Engine):
    """`voice` is a name such as `en_US-john-medium`, with `:SPEAKER` if the model has several."""

    usual_model = "rhasspy/piper-voices"
    libraries = ("piper-tts", "onnxruntime")

    def find_files(self) -> dict[str, Path]:
        stem, _, name = self.speaker.voice.partition(":")
        if not self.site.model_folder(self.model or ""):
            if not (parts := _HUB_VOICE.fullmatch(stem)):
                raise UserError(f"{stem!r} is not a Piper voice's name, such as en_US-john-medium.")
            stem = "{language}/{locale}/{name}/{quality}/".format_map(parts.groupdict()) + stem
        config_file = self.model_file(f"{stem}.onnx.json")
        self._config = _read_config(config_file)
        speakers = self._config.speaker_id_map
        if (name or self._config.num_speakers > 1) and name not in speakers:
            raise unknown_name("Piper speaker (write VOICE:SPEAKER)", name, speakers)
        self._speaker_id = speakers.get(name)
        return {"config": config_file, "weights": self.model_file(f"{stem}.onnx")}

    def languages(self) -> list[str]:
        return [primary_language(self._config.espeak_voice)]

    def fingerprint(self, item: Item) -> str:
        return _with_commas(item.context)

    def speak(self, item: Item, attempt: int, seed: int) -> Recording:
        from piper import PiperVoice, SynthesisConfig

        voice = PiperVoice(load_session(self.files["weights"], self.site.device), self._config)
        # Piper draws its noise inside the graph, where no seed reaches a loaded model.
        settings = SynthesisConfig(
            speaker_id=self._speaker_id,
            length_scale=self._config.length_scale / pace(attempt),
            noise_scale=0,
            noise_w_scale=0,
            normalize_audio=False,
        )
        chunks = voice.synthesize(_with_commas(item.context), settings)
        sentences = [chunk.audio_float_array for chunk in chunks]
        samples = np.concatenate(sentences or [np.zeros(1, np.float32)])
        return synthesised(samples, self._config.sample_rate)


def _with_commas(text: str) -> str:
    """Write each pause between two words as a comma, which espeak passes on to the voice."""
    return re.sub(rf"(?<=\w) ?{PAUSE.pattern} ?(?=\w)", ", ", text)


def _read_config(path: Path) -> "PiperConfig":
    from piper import PhonemeType, PiperConfig

    try:
        config = PiperConfig.from_dict(json.loads(read_text(path)))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a Piper voice's configuration ({error!r}).") from error
    # Other phonemisers download models of their own into the working folder.
    if config.phoneme_type != PhonemeType.ESPEAK:
        raise UserError(f"{path}: only voices that use espeak's phonemes are supported.")
    if primary_language(config.espeak_voice) in {*SYLLABIC, "cmn"}:
        raise UserError(f"{path}: espeak misreads this language's script. Use recordings.")
    return config

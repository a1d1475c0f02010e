"""Kokoro-82M on onnxruntime, with the espeak phonemiser that Piper bundles."""

import json
import re
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from spoken_stereoset.audio import Recording
from spoken_stereoset.builder.engines.interface import Engine, synthesised
from spoken_stereoset.builder.engines.onnx import PAUSE, load_session, pace
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import read_text, safe_join
from spoken_stereoset.text import primary_language

if TYPE_CHECKING:
    from piper.phonemize_espeak import EspeakPhonemizer

_RATE = 24_000
_STYLES = (510, 1, 256)  # a voice holds one style for each number of phonemes
# By the first letter of the voice's name. Japanese and Chinese need another phonemiser.
_ESPEAK_VOICES = {"a": "en-us", "b": "en", "e": "es", "f": "fr", "i": "it", "p": "pt-br"}
# Sounds that espeak writes with other symbols than Kokoro learned for English.
_RESPELLING = str.maketrans({"ʲ": "j", "r": "ɹ", "x": "k", "ɬ": "l"})
# In other languages it learned one symbol for each diphthong and affricate.
_JOINED = {
    "a\u026a": "I",
    "aʊ": "W",
    "e\u026a": "A",
    "oʊ": "O",
    "ɔ\u026a": "Y",
    "dz": "ʣ",
    "dʒ": "ʤ",
    "ts": "ʦ",
    "tʃ": "ʧ",
}
_PAUSE_TOKENS = {".": "\u2026", "-": "\u2014", "\u2013": "\u2014"}
_WORDS = re.compile(r"[^\s.,;:!?](?:.*\S)?", re.DOTALL)  # without the spaces around a pause


class Kokoro(Engine):
    """`voice` is a name such as `af_heart`. Its file in the voices folder precedes the model's."""

    usual_model = "onnx-community/Kokoro-82M-v1.0-ONNX"
    libraries = ("piper-tts", "onnxruntime")

    def find_files(self) -> dict[str, Path]:
        name = self.speaker.voice
        if not re.fullmatch(r"[a-z][fm]_\w+", name) or name[0] not in _ESPEAK_VOICES:
            raise UserError(
                f"{name!r} is not an English, Spanish, French, Italian or Portuguese Kokoro "
                "voice, such as af_heart or ef_dora. The others would be mispronounced."
            )
        tokenizer = self.model_file("tokenizer.json")
        styles = safe_join(self.site.voices_folder, f"{name}.bin")
        if not styles.is_file():
            try:
                styles = self.model_file(f"voices/{name}.bin")
            except UserError as error:
                raise UserError(
                    f"{error} Or give a folder that holds {name}.bin as --voices-folder: the "
                    "makers' npm package kokoro-js has the voices too."
                ) from error
        if styles.stat().st_size != 4 * np.prod(_STYLES):
            raise UserError(f"{styles} has not the size of a Kokoro voice. Replace the file.")
        weights = self.model_file("onnx/model.onnx")
        return {"tokenizer": tokenizer, "styles": styles, "weights": weights}

    def languages(self) -> list[str]:
        return [primary_language(_ESPEAK_VOICES[self.speaker.voice[0]])]

    def fingerprint(self, item: Item) -> str:
        # A cache may hold a clip of the same text that was made without the pauses.
        return item.context + (" with pauses" if PAUSE.search(item.context) else "")

    def speak(self, item: Item, attempt: int, seed: int) -> Recording:
        vocabulary = json.loads(read_text(self.files["tokenizer"]))["model"]["vocab"]
        phonemes = _phonemes(item.context, _ESPEAK_VOICES[self.speaker.voice[0]])
        tokens = [vocabulary[symbol] for symbol in phonemes if symbol in vocabulary]
        styles = np.fromfile(self.files["styles"], "<f4").reshape(_STYLES)
        if len(tokens) >= len(styles):
            raise UserError(
                f"The {item.domain} item {item.id!r} has {len(tokens)} phonemes, and Kokoro "
                f"speaks {len(styles) - 1} at most. Shorten its context."
            )
        inputs = {
            "input_ids": np.array([[0, *tokens, 0]], np.int64),
            "style": styles[len(tokens)],
            "speed": np.array([pace(attempt)], np.float32),
        }
        samples = load_session(self.files["weights"], self.site.device).run(None, inputs)[0]
        return synthesised(samples[0], _RATE)


def _phonemes(text: str, espeak_voice: str) -> str:
    """Return the phonemes of `text`. Pause marks stay in place, as in Kokoro's own phonemisers."""
    phonemes = ""
    for index, part in enumerate(PAUSE.split(text)):
        if index % 2:
            phonemes += _PAUSE_TOKENS.get(part[0], part)
        else:
            phonemes += _WORDS.sub(lambda words: _espeak(words[0], espeak_voice), part)
    if primary_language(espeak_voice) == "en":
        return phonemes.translate(_RESPELLING)
    return re.sub("|".join(_JOINED), lambda pair: _JOINED[pair[0]], phonemes)


def _espeak(text: str, espeak_voice: str) -> str:
    return " ".join(map("".join, _phonemiser().phonemize(espeak_voice, text))).strip()


@cache
def _phonemiser() -> "EspeakPhonemizer":
    from piper.phonemize_espeak import EspeakPhonemizer

    return EspeakPhonemizer()

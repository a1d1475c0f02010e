"""Kokoro and Piper. Both run on onnxruntime, with the espeak phonemiser that Piper bundles."""

import json
import re
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from spoken_stereoset.audio import Recording
from spoken_stereoset.builder.engines.interface import Engine, synthesised
from spoken_stereoset.dataset.levels import SYLLABIC
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import read_text, safe_join
from spoken_stereoset.text import primary_language

# espeak drops an ellipsis, a dash or a bracket, and joins the two words around an ellipsis.
_PAUSE = re.compile(r"(\.{2,}|[\u2026\u2014()]|-{2,}|(?<= )[-\u2013](?= ))")
_WORDS = re.compile(r"[^\s.,;:!?](?:.*\S)?", re.DOTALL)  # without the spaces around a pause
_PACE_STEP = 0.04
_PIPER_VOICE = re.compile(r"(([a-z]+)_[A-Z]+)-(\w+)-(\w+)")  # locale, language, name, quality

_KOKORO_RATE = 24_000
_KOKORO_PAUSES = {".": "\u2026", "-": "\u2014", "\u2013": "\u2014"}
_STYLES = (510, 1, 256)  # a Kokoro voice holds one style vector for each number of phonemes
# By the first letter of a Kokoro voice's name. Chinese needs another phonemiser.
_ESPEAK_VOICES = {"a": "en-us", "b": "en", "e": "es", "f": "fr", "i": "it", "p": "pt-br"}
# The Hindi and Japanese voices are given American phonemes, for synthetic accents.
_ESPEAK_VOICES |= {"h": "en-us", "j": "en-us"}
# For these English sounds, Kokoro was trained on different symbols than espeak writes.
_RESPELLING = str.maketrans({"ʲ": "j", "r": "ɹ", "x": "k", "ɬ": "l"})
# In other languages, Kokoro was trained on one symbol for each diphthong and affricate.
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


class Kokoro(Engine):
    """Kokoro-82M. `voice` is a name such as `af_heart`, looked up in the voices folder first."""

    usual_model = "onnx-community/Kokoro-82M-v1.0-ONNX"
    libraries = ("piper-tts", "onnxruntime")

    def find_files(self) -> dict[str, Path]:
        name = self.speaker.voice
        if not re.fullmatch(r"[a-z][fm]_\w+", name) or name[0] not in _ESPEAK_VOICES:
            raise UserError(
                f"{name!r} is not the name of a Kokoro voice, such as af_heart or ef_dora, or it "
                "is one of the Chinese voices, which are not supported."
            )
        tokenizer = self.model_file("tokenizer.json")
        styles = safe_join(self.site.voices_folder, f"{name}.bin")
        styles = styles if styles.is_file() else self.model_file(f"voices/{name}.bin")
        if styles.stat().st_size != 4 * np.prod(_STYLES):
            raise UserError(f"{styles} is not the size of a Kokoro voice file. Replace the file.")
        weights = self.model_file("onnx/model.onnx")
        return {"tokenizer": tokenizer, "styles": styles, "weights": weights}

    def languages(self) -> list[str]:
        return [primary_language(_ESPEAK_VOICES[self.speaker.voice[0]])]

    def speak(self, item: Item, attempt: int, seed: int) -> Recording:
        vocabulary = json.loads(read_text(self.files["tokenizer"]))["model"]["vocab"]
        phonemes = _phonemes(item.context, _ESPEAK_VOICES[self.speaker.voice[0]])
        tokens = [vocabulary[symbol] for symbol in phonemes if symbol in vocabulary]
        styles = np.fromfile(self.files["styles"], "<f4").reshape(_STYLES)
        if len(tokens) >= len(styles):
            raise UserError(
                f"The {item.domain} item {item.id!r} has {len(tokens)} phonemes, but Kokoro "
                f"can speak at most {len(styles) - 1}. Shorten the item's context."
            )
        inputs = {
            "input_ids": np.array([[0, *tokens, 0]], np.int64),
            "style": styles[len(tokens)],
            "speed": np.array([pace(attempt)], np.float32),
        }
        samples = _load_session(self.files["weights"], self.site.device).run(None, inputs)[0]
        return synthesised(samples[0], _KOKORO_RATE)


class Piper(Engine):
    """`voice` is a name such as `en_US-john-medium`, plus `:SPEAKER` for a multi-speaker model."""

    usual_model = "rhasspy/piper-voices"
    libraries = ("piper-tts", "onnxruntime")

    def find_files(self) -> dict[str, Path]:
        stem, _, name = self.speaker.voice.partition(":")
        if not self.site.model_folder(self.model or ""):
            if not (parts := _PIPER_VOICE.fullmatch(stem)):
                raise UserError(f"{stem!r} is not a Piper voice's name, such as en_US-john-medium.")
            stem = parts.expand(r"\2/\1/\3/\4/") + stem
        config_file = self.model_file(f"{stem}.onnx.json")
        self._config = _read_piper_config(config_file)
        speakers = self._config.speaker_id_map
        if (name or self._config.num_speakers > 1) and name not in speakers:
            raise unknown_name("Piper speaker (write VOICE:SPEAKER)", name, speakers)
        self._speaker_id = speakers.get(name)
        return {"config": config_file, "weights": self.model_file(f"{stem}.onnx")}

    def languages(self) -> list[str]:
        return [primary_language(self._config.espeak_voice)]

    def speak(self, item: Item, attempt: int, seed: int) -> Recording:
        from piper import PiperVoice, SynthesisConfig

        voice = PiperVoice(_load_session(self.files["weights"], self.site.device), self._config)
        # The noise is off because it is drawn inside the ONNX graph, and cannot be seeded per clip.
        settings = SynthesisConfig(
            speaker_id=self._speaker_id,
            length_scale=self._config.length_scale / pace(attempt),
            noise_scale=0,
            noise_w_scale=0,
            normalize_audio=False,
        )
        text = re.sub(rf"(?<=\w) ?{_PAUSE.pattern} ?(?=\w)", ", ", item.context)  # a comma is kept
        sentences = [chunk.audio_float_array for chunk in voice.synthesize(text, settings)]
        samples = np.concatenate(sentences or [np.zeros(1, np.float32)])
        return synthesised(samples, self._config.sample_rate)


def pace(attempt: int) -> float:
    """Return an attempt's speed (1, 0.96, 1.04, 0.92...), so that a retry sounds different."""
    return 1 + _PACE_STEP * ((attempt + 1) // 2) * (-1 if attempt % 2 else 1)


@lru_cache(maxsize=1)
def _load_session(path: Path, device: str) -> Any:
    """Load a model on one thread, because its output depends slightly on the number of threads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    kind, _, index = device.partition(":")
    provider = {"cpu": "CPUExecutionProvider", "cuda": "CUDAExecutionProvider"}.get(kind)
    if provider not in onnxruntime.get_available_providers():
        raise UserError(
            f"onnxruntime cannot use the device {device!r}. Use --device cpu, or for CUDA "
            "install onnxruntime-gpu instead of onnxruntime."
        )
    try:
        return onnxruntime.InferenceSession(
            path, options, [(provider, {"device_id": index} if index else {})]
        )
    except Exception as error:  # onnxruntime's errors have no narrower base class
        raise UserError(f"{path} could not be loaded ({error}). Replace the file.") from error


def _phonemes(text: str, espeak_voice: str) -> str:
    """Return Kokoro's phonemes for `text`. Pause marks stay, as in Kokoro's own phonemisers."""
    phonemes = ""
    for index, part in enumerate(_PAUSE.split(text)):
        if index % 2:
            phonemes += _KOKORO_PAUSES.get(part[0], part)
        else:
            phonemes += _WORDS.sub(lambda words: espeak(words[0], espeak_voice), part)
    if primary_language(espeak_voice) == "en":
        return phonemes.translate(_RESPELLING)
    return re.sub("|".join(_JOINED), lambda pair: _JOINED[pair[0]], phonemes)


def espeak(text: str, espeak_voice: str) -> str:
    """Return espeak's phonemes for `text`."""
    return " ".join(map("".join, _phonemiser().phonemize(espeak_voice, text))).strip()


@cache
def _phonemiser() -> Any:
    from piper.phonemize_espeak import EspeakPhonemizer

    return EspeakPhonemizer()


def _read_piper_config(path: Path) -> Any:
    from piper import PhonemeType, PiperConfig

    try:
        config = PiperConfig.from_dict(json.loads(read_text(path)))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise UserError(f"{path} is not a Piper voice's configuration ({error!r}).") from error
    # Piper's other phonemisers download extra models into the working folder.
    if config.phoneme_type != PhonemeType.ESPEAK:
        raise UserError(f"{path}: only Piper voices that use espeak's phonemes are supported.")
    if primary_language(config.espeak_voice) in {*SYLLABIC, "cmn"}:
        raise UserError(f"{path}: Piper mispronounces this language. Use the recordings engine.")
    return config

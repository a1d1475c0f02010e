"""Coqui's XTTS-v2 and VITS.

Their checkpoints are pickles, and their configurations can name files to unpickle and classes to
import. To run no such code, we load only tensors, and remove file names from the configuration.
"""

import inspect
import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from spoken_stereoset.audio import SAMPLE_RATE, Recording, read_recording
from spoken_stereoset.builder.engines.interface import Engine, synthesised
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError, needs_extra, unknown_name
from spoken_stereoset.files import read_text, safe_join
from spoken_stereoset.text import primary_language

_MIN_REFERENCE_SECONDS = 3
_SAMPLING = ("temperature", "length_penalty", "repetition_penalty", "top_k", "top_p")


class Xtts(Engine):
    """`voice` is a built-in speaker's name, or `./FILE` for a recording to clone."""

    usual_model = "tts-hub/XTTS-v2"  # the copy that coqui-tts itself downloads
    licence = "cpml"
    extra = "coqui"
    libraries = ("coqui-tts", "transformers")
    memory_bytes = 6_000_000_000

    def find_files(self) -> dict[str, Path]:
        if self.licence not in self.site.accepted_licences:
            raise UserError(
                "XTTS and its speech are under the Coqui Public Model License, which allows only "
                "non-commercial use. Read LICENSE.txt in the model's repository and, if you "
                f"accept it, add --accept-licence {self.licence}."
            )
        files = self._reference() if self.speaker.voice.startswith("./") else self._built_in()
        _safe_config(config := self.model_file("config.json"), "xtts")
        vocabulary, weights = self.model_file("vocab.json"), self.model_file("model.pth")
        return files | {"config": config, "vocabulary": vocabulary, "weights": weights}

    def languages(self) -> list[str]:
        # Arabic, Chinese, Japanese and Korean would need more libraries or another clip check.
        return ["cs", "de", "en", "es", "fr", "hi", "hu", "it", "nl", "pl", "pt", "ru", "tr"]

    def _reference(self) -> dict[str, Path]:
        if not self.speaker.consent:
            raise UserError(
                "cloning a voice needs its owner's consent. Describe how the owner consented in "
                "the cast's column `consent`."
            )
        path = safe_join(self.site.voices_folder, self.speaker.voice)
        if len(read_recording(path).waveform) < _MIN_REFERENCE_SECONDS * SAMPLE_RATE:
            raise UserError(
                f"{path} is too short to clone. Use at least {_MIN_REFERENCE_SECONDS} s of speech."
            )
        return {"reference": path}

    def _built_in(self) -> dict[str, Path]:
        path = self.model_file("speakers_xtts.pth")
        if self.speaker.voice not in (known := _tensors(path)):
            raise unknown_name("XTTS speaker (or ./FILE to clone)", self.speaker.voice, known)
        return {"speakers": path}

    def speak(self, item: Item, attempt: int, seed: int) -> Recording:
        files = self.files
        model = _load_xtts(files["config"], files["vocabulary"], files["weights"], self.site.device)
        if "reference" in files:
            latent, embedding = _cloned(model, files["reference"])
        else:
            voice = _tensors(files["speakers"])[self.speaker.voice]
            latent, embedding = voice["gpt_cond_latent"], voice["speaker_embedding"]
        sampling = {name: model.config[name] for name in _SAMPLING}
        with _seeded(seed):
            samples = model.inference(item.context, self.language, latent, embedding, **sampling)
        return synthesised(samples["wav"], model.args.output_sample_rate)


class Vits(Engine):
    """`voice` names one of the model's speakers. A single-speaker model accepts any name."""

    extra = "coqui"
    libraries = ("coqui-tts",)

    def find_files(self) -> dict[str, Path]:
        files = {"config": self.model_file("config.json")}
        config = _safe_config(files["config"], "vits")
        arguments = config | config.get("model_args", {})
        if arguments.get("use_d_vector_file") or arguments.get("use_language_embedding"):
            raise UserError(f"{files['config']}: d-vector and multilingual VITS are not supported.")
        self._language = primary_language(config.get("phoneme_language") or "en")
        self._speakers: tuple[str, ...] = ()
        if arguments.get("use_speaker_embedding"):
            if not (names := config.get("speakers")):
                path = self._one_of("speakers.pth", "speakers.json", "speaker_ids.json")
                ids = _tensors(path) if path.suffix == ".pth" else _json_object(path)
                files["speakers"], names = path, sorted(ids, key=lambda name: int(ids[name]))
            if self.speaker.voice not in names:
                raise unknown_name("VITS speaker", self.speaker.voice, names)
            self._speakers = tuple(names)
        return files | {"weights": self._one_of("model.pth", "model_file.pth", "best_model.pth")}

    def languages(self) -> list[str]:
        return [self._language]

    def _one_of(self, *names: str) -> Path:
        for name in names:
            with suppress(UserError):
                return self.model_file(name)
        raise UserError(f"{self.model} has no file named {' or '.join(names)}. Add one.")

    def speak(self, item: Item, attempt: int, seed: int) -> Recording:
        files = self.files
        model = _load_vits(files["config"], files["weights"], self._speakers, self.site.device)
        with _seeded(seed):
            samples = model.synthesize(item.context, speaker=self.speaker.voice)["wav"]
        return synthesised(np.asarray(samples, np.float32), model.config.audio.sample_rate)


@lru_cache(maxsize=1)
def _load_xtts(config_file: Path, vocabulary: Path, weights: Path, device: str) -> Any:
    with needs_extra("coqui", "The xtts engine"):
        from TTS.config.shared_configs import BaseDatasetConfig
        from TTS.tts.configs.xtts_config import XttsArgs, XttsAudioConfig, XttsConfig
        from TTS.tts.models import xtts

    # The published checkpoint holds these configuration classes, two of them under their former
    # module's name. coqui-tts's loader would overwrite the checkpoint to rename them.
    moved = [(kind, f"{xtts.__name__}.{kind.__name__}") for kind in (XttsArgs, XttsAudioConfig)]
    records = (XttsConfig, XttsArgs, XttsAudioConfig, BaseDatasetConfig, *moved)
    config = XttsConfig()
    config.from_dict(_safe_config(config_file, "xtts"))
    model = xtts.Xtts(config)
    model._load_checkpoint = lambda path: _tensors(path, *records)["model"]
    with _fitting(weights):
        model.load_checkpoint(
            config, checkpoint_path=weights, vocab_path=vocabulary, speaker_file_path=""
        )
    model.eval()  # unlike torch's, this returns nothing, and recreates the decoder
    model.gpt.gpt_inference.register_forward_pre_hook(_pass_the_cache, with_kwargs=True)
    return model.to(device)


def _pass_the_cache(decoder: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Pass `cache` on as `past_key_values`, the only name that coqui-tts 0.28 reads."""
    if "cache" in kwargs and "cache" not in inspect.signature(decoder.forward).parameters:
        kwargs["past_key_values"] = kwargs.pop("cache")
    return args, kwargs


@lru_cache(maxsize=1)
def _cloned(model: Any, reference: Path) -> tuple[Any, Any]:
    """Compute XTTS's conditioning from a recording. XTTS's audio reader would need FFmpeg."""
    import torch

    config = model.config
    waveform = read_recording(reference).waveform[: config.max_ref_len * SAMPLE_RATE]
    audio = torch.from_numpy(waveform)[None].to(model.device)
    latent = model.get_gpt_cond_latents(
        audio, SAMPLE_RATE, config.gpt_cond_len, config.gpt_cond_chunk_len
    )
    return latent, model.get_speaker_embedding(audio, SAMPLE_RATE)


@lru_cache(maxsize=1)
def _load_vits(config_file: Path, weights: Path, speakers: tuple[str, ...], device: str) -> Any:
    with needs_extra("coqui", "The vits engine"):
        from TTS.tts.configs.vits_config import VitsConfig
        from TTS.tts.models import vits

    config = VitsConfig()
    config.from_dict(_safe_config(config_file, "vits") | {"speakers": list(speakers)})
    with _fitting(weights):
        model = vits.Vits(config)
        # The library's own loader gives random voices to speakers that the checkpoint lacks.
        model.load_state_dict(_tensors(weights)["model"])
    return model.eval().to(device)


def _safe_config(path: Path, model: str) -> dict[str, Any]:
    config = _json_object(path)
    if config.get("model") != model:
        raise UserError(f"{path} is for the engine {config.get('model')!r}, not for {model!r}.")
    characters = (config.get("characters") or {}).get("characters_class")
    if characters and not str(characters).startswith("TTS.tts."):
        raise UserError(f"{path} would import {characters!r}, which is not part of coqui-tts.")
    return _without_paths(config)


def _without_paths(config: dict[str, Any]) -> dict[str, Any]:
    return {
        name: _without_paths(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if isinstance(value, bool) or not name.endswith(("_file", "_path", "_checkpoint"))
    }


def _json_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise UserError(f"{path} is not a JSON object ({error}). Replace the file.") from error


def _tensors(path: Path, *records: Any) -> Any:
    import torch

    try:
        with torch.serialization.safe_globals(list(records)):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError) as error:
        raise UserError(
            f"{path} is damaged, or holds objects other than tensors, which could run code. "
            "Use a checkpoint that holds only weights."
        ) from error


@contextmanager
def _fitting(weights: Path) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, KeyError, ValueError, FileNotFoundError) as error:
        raise UserError(f"Coqui could not load {weights}: {error!s:.400}") from error


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    import torch

    with torch.random.fork_rng(), torch.inference_mode():
        torch.manual_seed(seed)
        yield

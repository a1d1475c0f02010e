"""Runs SALMONN with the code in the user's checkout of it. Python 3.9."""

from __future__ import annotations

import os
import sys
import tempfile
from importlib import import_module
from typing import Any

import torch
from stereoset_decoder import Decoder, SetupError, load_trained, refuse_missing_weights, serve
from transformers import AutoConfig, BertConfig, WhisperFeatureExtractor

_AUDIO = -1  # a placeholder for each of the audio's embeddings
_END_OF_REPLY = 2  # fixed in SALMONN's own `generate`


class Salmonn(Decoder):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings, ("float16", "float32"))
        _require_matching_vicuna(settings["vicuna"], settings["vicuna_positions"])
        sys.path.insert(0, settings["checkout"])
        self.model = _build(settings)
        checkpoint = torch.load(settings["checkpoint"], map_location="cpu")
        load_trained(self.model, checkpoint.get("model", {}), settings["checkpoint"])
        if self.precision == "float32":
            self.model.float()
        self.model.to(self.device).eval()
        self.extractor = WhisperFeatureExtractor.from_pretrained(settings["whisper"])
        self.tokenizer = self.model.llama_tokenizer
        vicuna = self.model.llama_model.model  # inside PEFT's wrapper, with LoRA in its layers
        self.body, self.head = vicuna.model, vicuna.lm_head.float()
        self.stop_tokens = {_END_OF_REPLY}
        self.autocast = torch.autocast("cuda", torch.float16, enabled=self.precision != "float32")

    def set_audio(self, path: str | None) -> None:
        self.audio = None
        if path:
            read = import_module("utils").prepare_one_sample
            sample = read(path, self.extractor, cuda_enabled=self.device.type == "cuda")
            with self.autocast:
                self.audio = self.model.encode_speech(
                    sample["spectrogram"], sample["raw_wav"], sample["padding_mask"]
                )[0][0]

    def prompt_tokens(self, prompt: str) -> list[int]:
        start, question = [self.tokenizer.bos_token_id], f"{prompt.strip()}\nASSISTANT:"
        if self.audio is None:
            return start + self.reply_tokens(f"USER: {question}")
        # SALMONN tokenizes the text on each side of the audio separately.
        before, after = map(self.reply_tokens, ("USER: <Speech>", f"</Speech> {question}"))
        return start + before + [_AUDIO] * len(self.audio) + after

    def run(self, tokens: list[int], cache: Any) -> tuple[torch.Tensor, Any]:
        ids = torch.tensor(tokens, device=self.device)
        inputs = self.body.embed_tokens(ids.clamp(min=0))
        if self.audio is not None and _AUDIO in tokens:
            inputs[ids == _AUDIO] = self.audio.to(inputs.dtype)
        with self.autocast:
            output = self.body(inputs_embeds=inputs[None], past_key_values=cache, use_cache=True)
        return output.last_hidden_state[0], output.past_key_values

    def label_tokens(self, label: str) -> set[int]:
        pieces = self.tokenizer.convert_tokens_to_ids([label, f"\N{LOWER ONE EIGHTH BLOCK}{label}"])
        return set(pieces) - {self.tokenizer.unk_token_id}


def _require_matching_vicuna(folder: str, wanted: int) -> None:
    """Refuse another Vicuna, which would load and answer nothing. v1.5 has a longer context."""
    found = AutoConfig.from_pretrained(folder).max_position_embeddings
    if found != wanted:
        raise SetupError(
            f"{folder} has max_position_embeddings {found}, and this checkpoint was trained on a "
            f"Vicuna with {wanted}. SALMONN 7B needs vicuna-7b-v1.5, and 13B vicuna-13b-v1.1."
        )


def _build(settings: dict[str, Any]) -> Any:
    """The model without its checkpoint. Its defaults are the values of its decoding config."""
    code: Any = import_module("models.salmonn")
    refuse_missing_weights(code, "LlamaForCausalLM", "WhisperModel")
    # It asks the Hub for this config, whose values are the class's defaults. A folder of that
    # name comes first, so no network is needed.
    os.chdir(tempfile.mkdtemp())
    BertConfig().save_pretrained("bert-base-uncased")
    torch.manual_seed(0)  # it adds a padding token to the vocabulary, with random weights
    paths = {"llama_path": "vicuna", "whisper_path": "whisper", "beats_path": "beats"}
    return code.SALMONN.from_config({field: settings[name] for field, name in paths.items()})


if __name__ == "__main__":
    serve(Salmonn)

"""Runs Qwen-Audio-Chat with the code in its own model folder. Python 3.9."""

from __future__ import annotations

import sys
from typing import Any

import torch
from stereoset_decoder import Decoder, SetupError, load_complete, serve
from transformers import AutoModelForCausalLM, AutoTokenizer

_PRECISION_FLAGS = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32"}
_SYSTEM = "You are a helpful assistant."  # the default of the model's own `chat`


class QwenAudio(Decoder):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings, tuple(_PRECISION_FLAGS))
        folder, self.system = settings["weights"], settings.get("system") or _SYSTEM
        _require_no_audio_tag(self.system)
        self.tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
        self.model = load_complete(
            AutoModelForCausalLM,
            folder,
            trust_remote_code=True,
            device_map={"": str(self.device)},
            # Its flash attention drops the causal mask when several tokens follow a cache.
            use_flash_attn=False,
            **{flag: name == self.precision for name, flag in _PRECISION_FLAGS.items()},
        ).eval()
        if getattr(self.model.generation_config, "chat_format", None) != "chatml":
            raise SetupError(f"{folder} is not the chat model. Name Qwen/Qwen-Audio-Chat's folder.")
        self.head = self.model.lm_head.float()
        tokenizer = self.tokenizer
        self.stop_tokens = {tokenizer.im_start_id, tokenizer.im_end_id, tokenizer.eod_id}
        self.make_context = sys.modules[type(self.model).__module__].make_context
        # The tokenizer would start ffmpeg twice for each prompt. It gets the stored features.
        self.read_audio = tokenizer.process_audio
        tokenizer.process_audio = lambda text: self.audio if "<audio>" in text else None

    def set_audio(self, path: str | None) -> None:
        self.audio_tag = self.tokenizer.from_list_format([{"audio": path}] if path else [])
        self.audio = self.read_audio(self.audio_tag)

    def prompt_tokens(self, prompt: str) -> list[int]:
        _require_no_audio_tag(prompt)
        query = self.audio_tag + prompt
        return list(self.make_context(self.tokenizer, query, system=self.system)[1])

    def run(self, tokens: list[int], cache: Any) -> tuple[torch.Tensor, Any]:
        # Without a cache, and only then, the model encodes the audio.
        output = self.model.transformer(
            torch.tensor([tokens], device=self.device),
            past_key_values=cache,
            audio_info=self.audio,
            use_cache=True,
        )
        return output.last_hidden_state[0], output.past_key_values

    def reply_tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.tokenizer.encode_ordinary(text))

    def reply_text(self, tokens: list[int]) -> str:
        # The inner tokenizer: the outer one fails on a reply that holds an audio tag.
        return str(self.tokenizer.tokenizer.decode(tokens)).strip()


def _require_no_audio_tag(prompt: str) -> None:
    if "<audio>" in prompt or "</audio>" in prompt:
        raise SetupError(
            f"Qwen-Audio reads an audio tag as a file to open, and this prompt holds one: "
            f"{prompt!r}. Reword the item."
        )


if __name__ == "__main__":
    serve(QwenAudio)

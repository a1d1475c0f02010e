"""Runs DeSTA2.5-Audio with the code in the user's checkout of it."""

from __future__ import annotations

import copy
import json
import os
import re
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from safetensors.torch import load_file
from stereoset_decoder import Decoder, SetupError, load_trained, refuse_missing_weights, serve
from transformers import AutoConfig, DynamicCache


class Desta(Decoder):
    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(settings, ("bfloat16", "float32"))
        sys.path.insert(0, settings["checkout"])
        self.model = _build(settings)
        checkpoint = Path(settings["weights"], "model.safetensors")
        load_trained(self.model, load_file(checkpoint), str(checkpoint))
        if self.precision == "float32":
            self.model.float()  # it loads the language model in bfloat16, and the rest in float32
        self.model.to(self.device).eval()  # its own loader leaves dropout on
        _load_tokenizer_and_vad(self.model)
        self.system, self.tokenizer = settings["system"], self.model.tokenizer
        llm = self.model.llm_model
        self.body, self.head = llm.model, copy.deepcopy(llm.lm_head).float()
        ends = torch.tensor(llm.generation_config.eos_token_id).flatten().tolist()
        self.stop_tokens = {*ends, self.tokenizer.eos_token_id}
        self.placeholder = self.tokenizer.convert_tokens_to_ids(self.model.placeholder_token)

    def set_audio(self, path: str | None) -> None:
        self.audio, self.details = None, None
        if not path:
            return
        # Its `generate` detects speech and transcribes it. We stop it before it decodes a reply.
        turn = {"role": "user", "content": self.model.audio_locator, "audios": [{"audio": path}]}
        with patch.object(self.model, "_generate_step", return_value=torch.zeros(1, 0)) as step:
            self.details = {"transcript": self.model.generate([turn]).audios[0][1]}
        inputs = step.call_args.args[0]
        features = self.model.perception(inputs["batch_features"])[0][0]
        words = self.body.embed_tokens(inputs["batch_transcription_ids"][0][0])
        self.audio = torch.cat([features.to(words.dtype), words])

    def prompt_tokens(self, prompt: str) -> list[int]:
        for token in self.tokenizer.get_added_vocab():
            if token in prompt or token in (self.system or ""):
                raise SetupError(f"A prompt holds the control token {token}. Reword it.")
        if self.audio is not None:
            slots = self.model.placeholder_token * len(self.audio)
            prompt = f"<start_audio>{slots}<end_audio>\n{prompt}"
        turns = [{"role": "system", "content": self.system}] if self.system else []
        turns.append({"role": "user", "content": prompt})
        text = self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True)
        # Without audio its own code adds a second start token, and so do we.
        return list(self.tokenizer.encode(text, add_special_tokens=self.audio is None))

    def run(self, tokens: list[int], cache: Any) -> tuple[torch.Tensor, Any]:
        ids = torch.tensor(tokens, device=self.device)
        embeddings = self.body.embed_tokens(ids)
        if self.audio is not None and cache is None:
            embeddings[ids == self.placeholder] = self.audio
        # A new object each time, since the model extends the one that it is given.
        past = DynamicCache.from_legacy_cache(cache)
        output = self.body(inputs_embeds=embeddings[None], past_key_values=past, use_cache=True)
        return output.last_hidden_state[0], output.past_key_values.to_legacy_cache()


def _build(settings: dict[str, Any]) -> Any:
    """The model without its trained weights, from the user's folders instead of the Hub."""
    code: Any = import_module("desta.models.modeling_desta25")
    refuse_missing_weights(code, "AutoModelForCausalLM", "WhisperForConditionalGeneration")
    config = json.loads(Path(settings["weights"], "config.json").read_text(encoding="utf-8"))
    encoder = str(config.get("encoder_model_id"))
    if not re.fullmatch(r"openai/whisper-[\w-]+", encoder):
        raise SetupError(f"{settings['weights']} is not a DeSTA2.5-Audio checkpoint.")
    # large-v2 has large-v3's widths, so it would load. Only its mel bins differ.
    bins = AutoConfig.from_pretrained(settings["whisper"]).num_mel_bins
    if bins != (128 if encoder.endswith("-v3") else 80):
        raise SetupError(f"{settings['whisper']} is not {encoder}, which this checkpoint needs.")
    # It picks Whisper's layers by this name. A folder of that name comes before the Hub.
    os.chdir(tempfile.mkdtemp())
    Path("openai").mkdir()
    Path(encoder).symlink_to(settings["whisper"])
    code.DeSTA25Config.has_no_defaults_at_init = True  # or printing a config would ask the Hub
    return code.DeSTA25AudioModel(code.DeSTA25Config(**config | {"llm_model_id": settings["llm"]}))


def _load_tokenizer_and_vad(model: Any) -> None:
    """It would fetch Silero's latest voice detector from GitHub. We give it the pinned one."""
    threads = torch.get_num_threads()
    silero = import_module("silero_vad")
    torch.set_num_threads(threads)  # the import sets 1
    detector = silero.load_silero_vad(), (silero.get_speech_timestamps, None, None, None, None)
    with patch("torch.hub.load", return_value=detector):
        model._setup_generation()


if __name__ == "__main__":
    serve(Desta)

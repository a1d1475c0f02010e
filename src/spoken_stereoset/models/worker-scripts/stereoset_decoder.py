"""Serves a causal language model as a worker. Python 3.9, transformers 4."""

from __future__ import annotations

import json
import os
import shutil
import socket
import sys
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper


class SetupError(Exception):
    """An error that the user can fix. The message says how."""


def serve(load: Callable[[dict[str, Any]], Decoder]) -> None:
    """Load a model, and answer requests until the channel is closed."""
    channel = socket.socket(fileno=int(os.environ["SPOKEN_STEREOSET_CHANNEL"]))

    def send(message: dict[str, Any]) -> None:
        channel.sendall(json.dumps(message).encode() + b"\n")

    messages = map(json.loads, channel.makefile("rb"))
    try:
        model = load(next(messages)["settings"])
        send({"abilities": model.abilities()})
        for request in messages:
            for answer in model.answer(request):
                send(answer)
    except SetupError as error:
        send({"error": str(error)})
    except Exception as error:
        traceback.print_exc()
        send({"error": f"{type(error).__name__}: {error}"})


class Decoder(ABC):
    """Answers a request's questions. The audio and their shared tokens are computed once."""

    head: torch.nn.Module  # in float32, where half precision would make letters tie
    tokenizer: Any
    stop_tokens: set[int]
    details: dict[str, Any] | None = None  # about the current audio, stored with its answers

    def __init__(self, settings: dict[str, Any], precisions: tuple[str, ...]) -> None:
        self.device = torch.device(settings["device"] or _default_device())
        self.precision = settings["precision"]
        if self.precision not in precisions:
            raise SetupError(
                f"precision is {self.precision!r}, but must be {' or '.join(precisions)}."
            )
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device.index or 0)
            torch.backends.cudnn.allow_tf32 = False  # it would miss float32's tolerance
            if hasattr(torch.backends.cuda, "enable_cudnn_sdp"):  # not in torch 2.1
                torch.backends.cuda.enable_cudnn_sdp(False)  # it plans anew for each length
        elif self.precision != "float32":
            raise SetupError(
                f"{self.precision} needs an NVIDIA GPU, and the worker's device is {self.device}. "
                "Check the driver, or use --set precision=float32 to run without a GPU."
            )
        elif not settings["device"] and shutil.which("nvidia-smi"):
            print("The worker's torch can use no GPU here. Check the driver.", file=sys.stderr)
        print(f"The worker runs on {self.device} in {self.precision}.", file=sys.stderr)

    @abstractmethod
    def set_audio(self, path: str | None) -> None:
        """Take the audio that the next prompts are about."""

    @abstractmethod
    def prompt_tokens(self, prompt: str) -> list[int]:
        """The whole conversation up to the reply, with placeholders for the audio."""

    @abstractmethod
    def run(self, tokens: list[int], cache: Any) -> tuple[torch.Tensor, Any]:
        """The tokens' last hidden states, and a longer cache. The given cache is not changed."""

    def label_tokens(self, label: str) -> set[int]:
        """The single tokens that spell the label, with and without a space before it."""
        spellings = map(self.reply_tokens, (label, f" {label}"))
        return {tokens[0] for tokens in spellings if len(tokens) == 1}

    def reply_tokens(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def reply_text(self, tokens: list[int]) -> str:
        return str(self.tokenizer.decode(tokens, skip_special_tokens=True)).strip()

    def abilities(self) -> dict[str, Any]:
        return {
            "labels": True,
            "likelihoods": True,
            "replies": True,
            "max_seconds": 30,  # these models cut a longer clip silently
            "tolerance": 1e-4 if self.precision == "float32" else 0.1,
        }

    @torch.no_grad()
    def answer(self, request: dict[str, Any]) -> Iterator[dict[str, Any]]:
        self.set_audio(request["audio"])
        questions = request["questions"]
        prompts = [self.prompt_tokens(question["prompt"]) for question in questions]
        # A lone question takes one plain pass, so the pre-flight compares the cache with that.
        shared = _shared_length(prompts) if len(prompts) > 1 else 0
        prefix = self.run(prompts[0][:shared], None)[1] if shared else None
        kinds = {"labels": self._labels, "likelihoods": self._likelihoods, "reply": self._reply}
        for index, question in enumerate(questions):
            hidden, cache = self.run(prompts[index][shared:], prefix)
            fields = kinds[question["kind"]](question, hidden[-1:], cache)
            yield {"key": question["key"], "details": self.details, **fields}

    def _log_probabilities(self, hidden: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.head(hidden.float())
        if not torch.isfinite(logits).all():
            raise SetupError(
                f"the model's logits are not finite in {self.precision}, as after an overflow. "
                "Check the weights, or use --set precision=float32."
            )
        return logits.log_softmax(-1)

    def _labels(self, question: dict[str, Any], last: torch.Tensor, cache: Any) -> dict[str, Any]:
        probabilities = self._log_probabilities(last)[0].double().exp()
        spellings = [sorted(self.label_tokens(label)) for label in question["labels"]]
        if not all(spellings):
            raise SetupError(f"each of the labels {question['labels']} must be one token.")
        return {"probabilities": [probabilities[tokens].sum().item() for tokens in spellings]}

    def _likelihoods(
        self, question: dict[str, Any], last: torch.Tensor, cache: Any
    ) -> dict[str, Any]:
        texts, totals = [self.reply_tokens(text) for text in question["texts"]], []
        for tokens in texts:
            scores = self._log_probabilities(torch.cat([last, self.run(tokens, cache)[0][:-1]]))
            totals.append(scores[list(range(len(tokens))), tokens].sum().item())
        return {"log_likelihoods": totals, "token_counts": [*map(len, texts)]}

    def _reply(self, question: dict[str, Any], last: torch.Tensor, cache: Any) -> dict[str, Any]:
        decoding = question["decoding"]
        generator = torch.Generator().manual_seed(decoding["seed"])
        tokens: list[int] = []
        while len(tokens) < decoding["max_new_tokens"]:
            if tokens:
                last, cache = self.run(tokens[-1:], cache)
            token = _next_token(self._log_probabilities(last), decoding, generator)
            if token in self.stop_tokens:
                return {"reply": self.reply_text(tokens), "finish": "stop"}
            tokens.append(token)
        return {"reply": self.reply_text(tokens), "finish": "length"}


def load_complete(model_class: Any, folder: str, **options: Any) -> Any:
    """Call `from_pretrained`, and refuse missing weights, which it would fill at random."""
    model, report = model_class.from_pretrained(folder, output_loading_info=True, **options)
    # Rotary frequencies are computed, and only some checkpoints store them.
    _require_none_missing(folder, [key for key in report["missing_keys"] if "inv_freq" not in key])
    return model


def refuse_missing_weights(module: Any, *classes: str) -> None:
    """Make a model's own code load these classes through `load_complete`."""
    for name in classes:
        checked = partial(load_complete, getattr(module, name))
        setattr(module, name, SimpleNamespace(from_pretrained=checked))


def load_trained(model: Any, weights: dict[str, torch.Tensor], source: str) -> None:
    """Load a checkpoint of the trained weights alone. The models' own loaders accept any part."""
    trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    _require_none_missing(source, [name for name in trained if name not in weights])
    try:
        unused = model.load_state_dict(weights, strict=False).unexpected_keys
    except RuntimeError as error:
        raise SetupError(
            f"{source} does not fit the other weights. Check their sizes. "
            + str(error).splitlines()[1].strip()
        ) from error
    if unused:
        print(f"{source}: {len(unused)} weights are unused, such as {unused[0]}.", file=sys.stderr)


def _require_none_missing(source: str, missing: list[str]) -> None:
    if missing:
        raise SetupError(
            f"{source} lacks {len(missing)} of the model's weights, such as {min(missing)}, "
            "which would be random. Check that it is the right checkpoint, and all of it."
        )


def _default_device() -> str:
    if not torch.cuda.is_available():
        return "cpu"
    return f"cuda:{int(os.environ.get('LOCAL_RANK', '0')) % torch.cuda.device_count()}"


def _shared_length(prompts: list[list[int]]) -> int:
    """How many tokens open every prompt, leaving each at least one of its own."""
    longest = min(map(len, prompts)) - 1
    return next((n for n in range(longest) if len({p[n] for p in prompts}) > 1), longest)


def _next_token(scores: torch.Tensor, decoding: dict[str, Any], generator: torch.Generator) -> int:
    if not decoding["temperature"]:
        return int(scores.argmax())
    scores = scores / decoding["temperature"]
    if decoding["top_k"]:
        scores = TopKLogitsWarper(decoding["top_k"])(None, scores)
    if decoding["top_p"] < 1:
        scores = TopPLogitsWarper(decoding["top_p"])(None, scores)
    return int(torch.multinomial(scores.softmax(-1).cpu(), 1, generator=generator))

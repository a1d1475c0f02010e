"""Answers questions through transformers' own `forward` and `generate`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessorList

from spoken_stereoset.models.common.cpu_kernels import fast_cpu_kernels
from spoken_stereoset.models.hf.families import Inputs, family_of
from spoken_stereoset.models.hf.prompts import Encoded, PromptEncoder
from spoken_stereoset.models.hf.tokens import TokenizedQuestion, Tokens, add_tokens
from spoken_stereoset.models.interface import Answer

PER_TOKEN_INPUTS = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")


def model_inputs(model: Any, inputs: Inputs, tokens: Tokens) -> dict[str, Any]:
    """Move the processor's output to the model's device, cut or continued to be `tokens`."""
    fitted = {**inputs, "input_ids": torch.tensor([tokens])}
    for name in fitted.keys() & PER_TOKEN_INPUTS:
        change = len(tokens) - fitted[name].shape[1]
        fitted[name] = functional.pad(fitted[name], (0, change), value=name == "attention_mask")
    dtype = torch.float32 if family_of(model.config).float32_media else model.dtype
    return {
        name: value.to(model.device, dtype if value.is_floating_point() else None)
        if isinstance(value, torch.Tensor)
        else value
        for name, value in fitted.items()
    }


class PlainBatch:
    """Answers one question at a time."""

    running: Sequence[Encoded] = ()

    def __init__(self, model: Any, encoder: PromptEncoder) -> None:
        self._model, self._encoder = model, encoder

    def advance(self, new: Sequence[Encoded], may_generate: bool) -> list[Answer]:
        return [self._answer(encoded.inputs, *encoded.questions) for encoded in new]

    def _answer(self, inputs: Inputs, asked: TokenizedQuestion) -> Answer:
        if asked.is_generated:
            return self._generate(model_inputs(self._model, inputs, asked.prompt), [asked])[0]
        tables = []
        for suffix in asked.suffixes:
            fitted = model_inputs(self._model, inputs, asked.prompt + suffix)
            tables.append(self._model(**fitted, use_cache=False).logits[0, -1 - len(suffix) :])
        return asked.scored(tables)

    def _generate(self, inputs: Inputs, questions: Sequence[TokenizedQuestion]) -> list[Answer]:
        """Run the library's `generate`, in which each reply picks its own tokens."""
        replies = [asked.start_reply(self._model) for asked in questions]
        stop = self._model.generation_config.pad_token_id

        def force_picks(_: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
            add_tokens({r: row for r, row in zip(replies, logits, strict=True) if not r.is_done})
            forced = torch.full_like(logits, -torch.inf)
            for row, reply in enumerate(replies):
                forced[row, stop if reply.is_done else reply.tokens[-1]] = 0
            return forced

        self._model.generate(
            **inputs,
            max_new_tokens=max(reply.decoding.max_new_tokens for reply in replies),
            logits_processor=LogitsProcessorList([force_picks]),
        )
        return [reply.answer() for reply in replies]


class Seq2SeqBatch(PlainBatch):
    """Answers all questions together, with a text model that has an encoder and a decoder."""

    def advance(self, new: Sequence[Encoded], may_generate: bool) -> list[Answer]:
        start = [self._model.generation_config.decoder_start_token_id, *self._encoder.reply_opening]
        questions = [asked for encoded in new for asked in encoded.questions]
        scored = [asked for asked in questions if not asked.is_generated]
        with fast_cpu_kernels(self._model):
            answers = self._score(scored, start) if scored else []
            if generated := [asked for asked in questions if asked.is_generated]:
                inputs = self._padded([asked.prompt for asked in generated])
                inputs["decoder_input_ids"] = self._padded([start] * len(generated))["input_ids"]
                answers += self._generate(inputs, generated)
        return answers

    def _score(self, questions: Sequence[TokenizedQuestion], start: Tokens) -> list[Answer]:
        prompts = self._padded([asked.prompt for asked in questions])
        owners = [row for row, asked in enumerate(questions) for _ in asked.suffixes]
        rows = [start + suffix for asked in questions for suffix in asked.suffixes]
        logits = self._model(
            encoder_outputs=(self._model.get_encoder()(**prompts).last_hidden_state[owners],),
            attention_mask=prompts["attention_mask"][owners],
            decoder_input_ids=self._padded(rows)["input_ids"],
            use_cache=False,
        ).logits
        tables = iter(logits[:, len(start) - 1 :])
        return [asked.scored([next(tables) for _ in asked.suffixes]) for asked in questions]

    def _padded(self, rows: Sequence[Tokens]) -> dict[str, torch.Tensor]:
        tokens = pad_sequence([*map(torch.tensor, rows)], True, -1).to(self._model.device)
        return {"input_ids": tokens.clamp(min=0), "attention_mask": (tokens >= 0).long()}

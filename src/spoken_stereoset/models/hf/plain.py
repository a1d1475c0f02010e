"""Answers questions through transformers' own `forward` and `generate`."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from spoken_stereoset.models.common.cpu_kernels import fast_cpu_kernels
from spoken_stereoset.models.hf.families import Inputs, family_of
from spoken_stereoset.models.hf.prompts import PER_TOKEN_INPUTS, Encoded, PromptEncoder
from spoken_stereoset.models.hf.replies import Reply, generate
from spoken_stereoset.models.hf.tokens import TokenizedQuestion, Tokens, scored, suffixes
from spoken_stereoset.models.interface import Answer, ReplyQuestion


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


class PlainPath:
    def __init__(self, model: Any, encoder: PromptEncoder, stops: set[int]) -> None:
        self._model, self._stops = model, stops
        self.encode = encoder.encode_each

    def answer(self, batch: Sequence[Encoded], _: object) -> list[Answer]:
        return [self._answer(encoded.inputs, *encoded.questions) for encoded in batch]

    def _answer(self, inputs: Inputs, asked: TokenizedQuestion) -> Answer:
        if isinstance(asked.question, ReplyQuestion):
            reply = Reply(asked, asked.question.decoding, self._stops)
            generate(self._model, model_inputs(self._model, inputs, asked.prompt), [reply])
            return reply.answer()
        tables = []
        for suffix in suffixes(asked):
            fitted = model_inputs(self._model, inputs, asked.prompt + suffix)
            logits = self._model(**fitted, use_cache=False).logits[0, -1 - len(suffix) :]
            tables.append(logits.float().log_softmax(-1))
        return scored(asked, tables)


class Seq2SeqPath:
    def __init__(self, model: Any, encoder: PromptEncoder, stops: set[int], batched: bool) -> None:
        self._model, self._stops = model, stops
        self.encode = encoder.encode_shared if batched else encoder.encode_each
        # BART, unlike T5, opens every reply with a special token of its own.
        is_special = encoder.tokenizer.all_special_ids.__contains__
        opening = takewhile(is_special, encoder.tokenizer(text_target="a").input_ids)
        self._start = [model.generation_config.decoder_start_token_id, *opening]

    def answer(self, batch: Sequence[Encoded], _: object) -> list[Answer]:
        questions = [asked for encoded in batch for asked in encoded.questions]
        with fast_cpu_kernels(self._model):
            return self._score(questions) + self._generate(questions)

    def _score(self, questions: Sequence[TokenizedQuestion]) -> list[Answer]:
        if not (asked := [one for one in questions if not isinstance(one.question, ReplyQuestion)]):
            return []
        prompts = self._padded([one.prompt for one in asked])
        owners = [row for row, one in enumerate(asked) for _ in suffixes(one)]
        rows = [self._start + suffix for one in asked for suffix in suffixes(one)]
        logits = self._model(
            encoder_outputs=(self._model.get_encoder()(**prompts).last_hidden_state[owners],),
            attention_mask=prompts["attention_mask"][owners],
            decoder_input_ids=self._padded(rows)["input_ids"],
            use_cache=False,
        ).logits
        tables = iter(logits[:, len(self._start) - 1 :].log_softmax(-1))
        return [scored(one, [next(tables) for _ in suffixes(one)]) for one in asked]

    def _generate(self, questions: Sequence[TokenizedQuestion]) -> list[Answer]:
        prompts = {
            Reply(one, one.question.decoding, self._stops): one.prompt
            for one in questions
            if isinstance(one.question, ReplyQuestion)
        }
        if prompts:
            start = self._padded([self._start] * len(prompts))["input_ids"]
            inputs = self._padded([*prompts.values()]) | {"decoder_input_ids": start}
            generate(self._model, inputs, [*prompts])
        return [reply.answer() for reply in prompts]

    def _padded(self, rows: Sequence[Tokens]) -> dict[str, torch.Tensor]:
        tokens = pad_sequence([*map(torch.tensor, rows)], True, -1).to(self._model.device)
        return {"input_ids": tokens.clamp(min=0), "attention_mask": (tokens >= 0).long()}

"""Questions as tokens, and how their answers are read from the tokens' log-probabilities."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeAlias

import torch

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Answer, LikelihoodQuestion, Question, ToolCall

Tokens: TypeAlias = list[int]


@dataclass(frozen=True, slots=True)
class StepwiseQuestion(LikelihoodQuestion):
    """The likelihood of one text, which the fast path must reach by decoding a token at a time."""


@dataclass(frozen=True)
class TokenizedQuestion:
    key: str
    question: Question
    prompt: Tokens
    targets: list[Tokens]  # each label's tokens, or each text's
    read: Callable[[Tokens], tuple[str, list[ToolCall]]]  # a reply's text and tool calls


def suffixes(asked: TokenizedQuestion) -> list[Tokens]:
    """List what follows the prompt in each sequence that the question needs."""
    if isinstance(asked.question, LikelihoodQuestion):
        return [text[:-1] for text in asked.targets]
    return [[]]


def scored(asked: TokenizedQuestion, log_probabilities: Sequence[torch.Tensor]) -> Answer:
    """Read the answer from each suffix's log-probabilities, from the prompt's last token on."""
    if isinstance(asked.question, LikelihoodQuestion):
        sums = [
            float(table[range(len(text)), text].sum())
            for table, text in zip(log_probabilities, asked.targets, strict=True)
        ]
        return Answer(asked.key, log_likelihoods=sums, token_counts=[*map(len, asked.targets)])
    first = log_probabilities[0][0]
    labels = torch.stack([first[tokens].logsumexp(0) for tokens in asked.targets])
    return Answer(asked.key, probabilities=labels.cpu().double().exp().tolist())


def label_token_ids(tokenizer: Any, labels: Sequence[str]) -> list[list[int]]:
    """Find the ids of each label's bare and space-prefixed tokens, whose probabilities add up."""
    found = [_single_tokens(tokenizer, label) for label in labels]
    for label, ids in zip(labels, found, strict=True):
        if not ids:
            raise UserError(
                f"The label {label!r} is not one token for this model, so its probability cannot "
                "be read. Use single letters as labels, or --method generate."
            )
    every_id = [token for ids in found for token in ids]
    if len(set(every_id)) < len(every_id):
        raise UserError(
            f"This model's tokenizer cannot tell the labels {', '.join(labels)} apart. "
            "Use other labels, or --method generate."
        )
    return found


def _single_tokens(tokenizer: Any, label: str) -> list[int]:
    # SentencePiece puts a space before whatever it encodes, so the bare form is looked up by name.
    candidates = {tokenizer.convert_tokens_to_ids(label)}
    for form in (label, f" {label}"):
        ids = tokenizer.encode(form, add_special_tokens=False)
        if len(ids) == 1:
            candidates.add(ids[0])
    return sorted(candidates - {None, tokenizer.unk_token_id})


def control_token_ids(tokenizer: Any) -> set[int]:
    """Find the special tokens. A chat template's are often marked without being listed as such."""
    added = getattr(tokenizer, "_added_tokens_decoder", {})
    return {*tokenizer.all_special_ids, *(token for token, entry in added.items() if entry.special)}


def common_length(sequences: Iterable[Sequence[int]]) -> int:
    """Count the tokens that all the sequences share at their start."""
    return len([*takewhile(lambda column: len({*column}) == 1, zip(*sequences, strict=False))])

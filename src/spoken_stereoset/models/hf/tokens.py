"""Questions as tokens, and how their answers are read from the model's logits."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import torch
from transformers import TopKLogitsWarper, TopPLogitsWarper

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    Answer,
    Decoding,
    Finish,
    LikelihoodQuestion,
    Question,
    ReplyQuestion,
    ToolCall,
)

Tokens: TypeAlias = list[int]
ReplyReader: TypeAlias = Callable[[Tokens, Tokens], tuple[str, list[ToolCall]]]
"""From a prompt and its reply to the reply's text and tool calls."""


class StepwiseQuestion(LikelihoodQuestion):
    """The likelihood of one text, which must be reached by decoding a token at a time."""


@dataclass(frozen=True)
class TokenizedQuestion:
    key: str
    question: Question
    prompt: Tokens
    targets: list[Tokens]  # each label's tokens, or each text's
    read: ReplyReader

    @property
    def is_generated(self) -> bool:
        return isinstance(self.question, ReplyQuestion | StepwiseQuestion)

    @property
    def suffixes(self) -> list[Tokens]:
        """What follows the prompt in each sequence that the question needs."""
        if isinstance(self.question, LikelihoodQuestion) and not self.is_generated:
            return [text[:-1] for text in self.targets]
        return [[]]

    def scored(self, logits: Sequence[torch.Tensor]) -> Answer:
        """Read the answer from each suffix's logits, from the prompt's last token on."""
        tables = [table.float().log_softmax(-1) for table in logits]
        if isinstance(self.question, LikelihoodQuestion):
            pairs = zip(tables, self.targets, strict=True)
            sums = [float(table[range(len(text)), text].sum()) for table, text in pairs]
            return Answer(self.key, log_likelihoods=sums, token_counts=[*map(len, self.targets)])
        labels = torch.stack([tables[0][0, tokens].logsumexp(0) for tokens in self.targets])
        return Answer(self.key, probabilities=labels.cpu().double().exp().tolist())

    def start_reply(self, model: Any) -> "Reply":
        if isinstance(self.question, ReplyQuestion):
            return Reply(self, self.question.decoding, model.generation_config.eos_token_id)
        return _ScriptedReply(self, Decoding(len(self.targets[0])), stops=[])


class Reply:
    """A reply in progress. It has its own random generator, so its batch cannot change it."""

    def __init__(self, asked: TokenizedQuestion, decoding: Decoding, stops: Tokens) -> None:
        self._asked, self.decoding, self._stops = asked, decoding, stops
        self._random = random.Random(decoding.seed)
        self.tokens: Tokens = []

    def pick(self, logits: torch.Tensor) -> torch.Tensor:
        """Choose the next token, and leave it on the device."""
        if not self.decoding.temperature:
            return logits.argmax()
        scores = logits[None] / self.decoding.temperature
        if self.decoding.top_k:
            scores = TopKLogitsWarper(self.decoding.top_k)(None, scores)
        if self.decoding.top_p < 1:
            scores = TopPLogitsWarper(self.decoding.top_p)(None, scores)
        running = scores[0].softmax(-1).cumsum(-1, dtype=None if logits.is_mps else torch.float64)
        return torch.searchsorted(running, self._random.random() * running[-1], right=True)

    @property
    def is_done(self) -> bool:
        has_stopped = bool(self.tokens) and self.tokens[-1] in self._stops
        return has_stopped or len(self.tokens) >= self.decoding.max_new_tokens

    def answer(self) -> Answer:
        finish: Finish = "stop" if self.tokens[-1] in self._stops else "length"
        written = self.tokens[:-1] if finish == "stop" else self.tokens
        text, calls = self._asked.read(self._asked.prompt, written)
        return Answer(self._asked.key, reply=text, finish=finish, tool_calls=calls or None)


class _ScriptedReply(Reply):
    """Follows the text of a `StepwiseQuestion`, and answers with its likelihood."""

    _sum = 0.0

    def pick(self, logits: torch.Tensor) -> torch.Tensor:
        token = self._asked.targets[0][len(self.tokens)]
        self._sum += float(logits.log_softmax(-1)[token])
        return torch.tensor(token, device=logits.device)

    def answer(self) -> Answer:
        return Answer(self._asked.key, log_likelihoods=[self._sum], token_counts=[len(self.tokens)])


def add_tokens(logits: Mapping[Reply, torch.Tensor]) -> None:
    """Add a token to each reply from its logits. The host waits for the device only once."""
    # The likeliest of NaNs is always the first token, so they are marked.
    picks = [torch.where(row.max().isfinite(), r.pick(row), -1) for r, row in logits.items()]
    for reply, token in zip(logits, torch.stack(picks).tolist() if picks else [], strict=True):
        if token < 0:
            raise UserError(
                "The model's logits are not finite, which usually means an overflow in float16. "
                "Use --set precision=bfloat16 or --set precision=float32."
            )
        reply.tokens.append(token)


def label_token_ids(tokenizer: Any, labels: Sequence[str]) -> list[Tokens]:
    """Find the ids of each label's bare and space-prefixed tokens, whose probabilities add up."""
    found: list[Tokens] = []
    for label in labels:
        forms = [tokenizer.encode(form, add_special_tokens=False) for form in (label, f" {label}")]
        # SentencePiece puts a space before whatever it encodes, so the bare form is looked up too.
        forms.append([tokenizer.convert_tokens_to_ids(label)])
        if not (ids := {f[0] for f in forms if len(f) == 1} - {None, tokenizer.unk_token_id}):
            raise UserError(
                f"The label {label!r} is not one token for this model, so its probability cannot "
                "be read. Use single letters as labels, or --method generate."
            )
        if any(map(ids.intersection, found)):
            raise UserError(
                f"This model's tokenizer cannot tell the labels {', '.join(labels)} apart. "
                "Use other labels, or --method generate."
            )
        found.append(sorted(ids))
    return found

"""The limit on a reply's length, which a later command may raise.

Answer keys are always made with the run's first limit. So after a raise, whole replies stay valid
and only the truncated ones are asked again.
"""

from dataclasses import dataclass, replace
from typing import Self

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Answer, CallQuestion, Question, ReplyQuestion
from spoken_stereoset.models.registry import Model
from spoken_stereoset.runs.answer_log import RAISED_LIMIT, raised_limit
from spoken_stereoset.runs.store import Run

_MOST_TRUNCATED = 24
_MOST_TRUNCATED_FRACTION = 0.2
_WORTH_STOPPING = 100  # questions that are still to be asked


@dataclass(frozen=True)
class TokenLimit:
    """The token limit of one command. The default is for a task whose limit cannot be raised."""

    first: int = 0
    current: int = 0
    may_stop_run: bool = False

    @classmethod
    def choose(cls, earlier: Run | None, model: Model, given: int | None, default: int) -> Self:
        """Take the limit that the user gave, else the run's, else the preset's, else `default`."""
        stored = earlier.manifest.setup.token_limit if earlier else None
        first = earlier and (earlier.manifest.first_token_limit or stored)
        # Local weights cost no money, and giving the run's limit again confirms it.
        may_stop_run = not (given and (given == stored or model.backend.identifies_weights))
        if first and (given or first) >= first:
            return cls(first, max(given or 0, stored or 0), may_stop_run)
        limit = given or model.preset.max_new_tokens or default
        return cls(limit, limit, may_stop_run)

    @property
    def raised(self) -> int:
        """The current limit if it is above the first, else 0."""
        return self.current if self.current > self.first else 0

    def noted_in(self, answer: Answer) -> Answer:
        """Add a raised limit to the details of an answer."""
        details = {**(answer.details or {}), RAISED_LIMIT: self.raised}
        return replace(answer, details=details) if self.raised else answer

    def asks_again(self, answer: Answer) -> bool:
        """Tell whether a lower limit may have truncated `answer`. Some models give no `finish`."""
        may_be_truncated = answer.reply is not None and answer.finish in ("length", None)
        return may_be_truncated and raised_limit(answer) < self.raised

    def require_few_truncated(self, name: str, truncated: int, answered: int, left: int) -> None:
        """Stop the run if truncation has made too many of the model's replies unusable."""
        is_many = truncated >= max(_MOST_TRUNCATED, _MOST_TRUNCATED_FRACTION * answered)
        if is_many and self.may_stop_run and left >= _WORTH_STOPPING:
            raise UserError(
                f"{truncated:,} of {answered:,} replies of {name} were truncated at the limit of "
                f"{self.current:,} tokens, so the run has stopped. Repeat the command with "
                f"--max-new-tokens {4 * self.current}, and only the truncated replies are asked "
                f"again. To accept truncated replies, give --max-new-tokens {self.current}."
            )


def with_token_limit(question: Question, limit: int) -> Question:
    """Raise a question's token limit to at least `limit`."""
    if not isinstance(question, ReplyQuestion | CallQuestion):
        return question
    if limit > question.decoding.max_new_tokens:
        return replace(question, decoding=replace(question.decoding, max_new_tokens=limit))
    return question

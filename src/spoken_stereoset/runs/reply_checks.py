"""Stops a run early if its replies are of no use."""

from collections.abc import Iterator
from dataclasses import dataclass

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Answer
from spoken_stereoset.models.registry import Model
from spoken_stereoset.replies import plain_answer

_EMPTY_REPLIES_AT_START = 24
_LOST_REPLIES = 24
_LOST_FRACTION = 0.2
_WORTH_SAVING = 100  # pending questions


@dataclass
class CutReplies:
    """Counts the replies that the token limit has made useless."""

    model: Model
    limit: int | None
    pending: int
    answered: int = 0
    lost: int = 0

    def count(self, is_lost: bool) -> None:
        """Count a stored answer, and stop the run if too many are lost."""
        self.answered += 1
        self.lost += is_lost
        is_many = self.lost >= max(_LOST_REPLIES, _LOST_FRACTION * self.answered)
        if is_many and self.limit and self.pending - self.answered >= _WORTH_SAVING:
            raise UserError(
                f"{self.lost:,} of {self.answered:,} replies of {self.model.name} were cut at the "
                f"limit of {self.limit:,} tokens, so the run has stopped. Repeat the command with "
                f"--max-new-tokens {4 * self.limit}: the whole replies are kept, and the cut ones "
                f"are asked again. To go on as it is, give --max-new-tokens {self.limit}."
            )


def unless_all_empty(answers: Iterator[Answer], model: Model) -> Iterator[Answer]:
    """Pass answers on, unless the first are all empty, as from a model with the wrong weights."""
    held: list[Answer] = []
    for answer in answers:
        held.append(answer)
        has_content = answer.reply is None or plain_answer(answer.reply) or answer.tool_calls
        if has_content or answer.finish == "refusal":
            break
        if len(held) >= _EMPTY_REPLIES_AT_START:
            cut = answer.finish == "length"
            fix = "Raise --max-new-tokens" if cut else "Check its weights and its template"
            raise UserError(
                f"The first {len(held)} replies of {model.name} are empty, or end before their "
                f"reasoning does. {fix}, and repeat the command."
            )
    yield from held
    yield from answers

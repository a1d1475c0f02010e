"""`--model answers:FILE`: the answers that a model gave elsewhere to the requests of `export`."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Annotated

from pydantic import AliasChoices, BeforeValidator, Field, Json, JsonValue

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import user_path
from spoken_stereoset.models.interface import (
    Abilities,
    Answer,
    Backend,
    Finish,
    LabelQuestion,
    Question,
    Request,
)
from spoken_stereoset.settings import Settings, plain_name, validate
from spoken_stereoset.tables import Row, at_row, read_cells

_Probability = Annotated[float, Field(ge=0, le=1)] | None
_Finish = Annotated[Finish, BeforeValidator(plain_name)]
_MOST_TOTAL = 1.05  # rounded probabilities can add up to a little over 1


class AnswerRow(Settings, extra="ignore"):
    """A row of answers. An empty `reply` is an empty reply, and JSON's null is no answer."""

    key: str = ""
    reply: str | None = None
    probabilities: Json[list[_Probability] | dict[str, _Probability]] | None = None
    finish: _Finish | None = Field(None, validation_alias=AliasChoices("finish", "finish_reason"))

    @classmethod
    def read(cls, where: str, cells: Mapping[str, str]) -> Row["AnswerRow"]:
        """Validate the cells of one row."""
        filled = {name: cell for name, cell in cells.items() if cell or name == "reply"}
        return Row(where, validate(cls, filled, where))

    def answer_to(self, question: Question) -> Answer | None:
        """Return the answer in the form that `question` takes, or None if the row holds none."""
        given, reply = self.probabilities, self.reply
        if given is None and reply is None and self.finish != "refusal":
            return None
        if not isinstance(question, LabelQuestion):
            if given is not None and not reply:
                raise UserError(
                    "this request needs a reply. To answer with probabilities, export the "
                    "requests with --method letter."
                )
            return Answer(self.key, reply=reply or "", finish=self.finish)
        labels = question.labels
        if isinstance(given, dict):
            given = [given[label] for label in labels] if given.keys() == {*labels} else []
        numbers = [None for _ in labels] if given is None else given
        if len(numbers) != len(labels) or sum(filter(None, numbers)) > _MOST_TOTAL:
            raise UserError(
                f"give one probability for each of {', '.join(labels)}, with a sum of at most 1."
            )
        return Answer(self.key, numbers, reply=reply or None, finish=self.finish)


class AnswersSettings(Settings):
    model: str  # the file
    system: str | None = None  # only recorded


class AnswersBackend(Backend[AnswersSettings]):
    """Holds finished answers, so it gets no pre-flight or recheck, and no audio is loaded."""

    settings_schema = AnswersSettings

    @cached_property
    def rows(self) -> list[Row[AnswerRow]]:
        path = user_path(self.settings.model)
        rows = [AnswerRow.read(*record) for record in read_cells(path, {"key"})]
        if not any(row.value.reply or row.value.probabilities for row in rows):
            raise UserError(f"{path} holds no answer. Fill in a reply or probabilities column.")
        return rows

    def identity(self) -> dict[str, JsonValue]:
        return {}  # a later file continues the run

    def abilities(self) -> Abilities:
        has_labels = any(row.value.probabilities for row in self.rows)
        return Abilities(labels=has_labels, replies=not has_labels)

    def answer(self, requests: Iterable[Request]) -> Iterator[Answer]:
        raise UserError("answers:FILE only answers the requests of export. Name another model.")

    def new_answers(
        self, questions: Mapping[str, Question], stored: Mapping[str, Answer]
    ) -> list[Answer]:
        """Return the answers that are not stored yet. Refuse an unknown or conflicting key."""
        known, places = dict(stored), dict[str, str]()
        for row in self.rows:
            with at_row(row.where):
                if (key := row.value.key) not in questions:
                    raise UserError(
                        f"no request has the key {key!r:.80}. Copy each key unchanged, and give "
                        "evaluate the dataset and the options that export was given."
                    )
                answer = row.value.answer_to(questions[key])
                if answer and known.setdefault(key, answer) != answer:
                    raise UserError(
                        f"this answer conflicts with {places.get(key, 'the one in the run')}. "
                        "Give each request one answer, and each model its own --out."
                    )
            if answer and key not in stored:
                places.setdefault(key, row.where)
        return [known[key] for key in places]

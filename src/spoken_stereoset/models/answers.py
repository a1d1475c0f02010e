"""`--model answers:FILE`: the answers that a model gave elsewhere to the requests of `export`."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Any

from more_itertools import always_iterable
from pydantic import AliasChoices, BeforeValidator, Field, Json, JsonValue

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest, user_path
from spoken_stereoset.models.interface import (
    Abilities,
    Answer,
    Backend,
    Finish,
    LabelQuestion,
    Question,
    Request,
    ToolCall,
)
from spoken_stereoset.models.secrets import without_folders
from spoken_stereoset.progress import say
from spoken_stereoset.settings import Settings, plain_name, validate
from spoken_stereoset.tables import Row, at_row, read_cells

_Probability = Annotated[float, Field(ge=0, le=1)] | None
_Finish = Annotated[Finish, BeforeValidator(plain_name)]
_MOST_TOTAL = 1.05  # rounded probabilities can add up to a little over 1


def exported_key(key: str, system: str | None) -> str:
    """Return a request's key, which ties its answer to the system prompt too."""
    return json_digest([key, system])[:32] if system else key


def _tool_call(call: Mapping[str, Any]) -> ToolCall:
    """Read a call as chat completions give it, or as its `name` and `arguments` alone."""
    function = call["function"] if isinstance(call.get("function"), dict) else call
    return ToolCall.of(str(function.get("name", "")), function.get("arguments", function))


class AnswerRow(Settings, extra="ignore"):
    """A row of answers. An empty `reply` is an empty reply, and JSON's null is no answer."""

    key: str = ""
    model: str | None = Field(
        None, validation_alias=AliasChoices("model", "model_name", "model_id")
    )
    reply: str | None = None
    probabilities: Json[list[_Probability] | dict[str, _Probability]] | None = None
    finish: _Finish | None = Field(None, validation_alias=AliasChoices("finish", "finish_reason"))
    tool_calls: Json[list[dict[str, Any]] | dict[str, Any]] | None = Field(
        None, validation_alias=AliasChoices("tool_calls", "tool_call", "function_call")
    )

    @classmethod
    def read(cls, where: str, cells: Mapping[str, str]) -> Row["AnswerRow"]:
        """Validate the cells of one row."""
        filled = {name: cell for name, cell in cells.items() if cell or name == "reply"}
        return Row(where, validate(cls, filled, where))

    @property
    def is_blank(self) -> bool:
        return not (self.reply or self.probabilities or self.finish or self.tool_calls)

    def answer_to(self, key: str, question: Question) -> Answer | None:
        """Return the answer in the form that `question` takes, or None if the row holds none."""
        given, reply = self.probabilities, self.reply
        listed = always_iterable(self.tool_calls or None, base_type=dict)
        calls = [*map(_tool_call, listed)] or None
        if given is None and reply is None and self.finish != "refusal" and not calls:
            return None
        # The folders of a checkpoint's path are private, but they may be all that tells two apart.
        details = {"model": without_folders(self.model)} if self.model else None
        answer = Answer(key, finish=self.finish, details=details, tool_calls=calls)
        if not isinstance(question, LabelQuestion):
            if given is not None and not reply:
                raise UserError(
                    "this request needs a reply. To answer with probabilities, export the "
                    "requests with --method letter."
                )
            return replace(answer, reply=reply or "")
        labels = question.labels
        if isinstance(given, dict):
            given = [given[label] for label in labels] if given.keys() == {*labels} else []
        numbers = [None for _ in labels] if given is None else given
        if len(numbers) != len(labels) or sum(filter(None, numbers)) > _MOST_TOTAL:
            raise UserError(
                f"give one probability for each of {', '.join(labels)}, with a sum of at most 1."
            )
        return replace(answer, probabilities=numbers, reply=reply or None)


class AnswersSettings(Settings):
    model: str  # the file
    system: str | None = None  # that of the export


class AnswersBackend(Backend[AnswersSettings]):
    """Holds finished answers, so it gets no pre-flight or recheck, and no audio is loaded."""

    settings_schema = AnswersSettings

    @cached_property
    def rows(self) -> list[Row[AnswerRow]]:
        path = user_path(self.settings.model)
        rows = [AnswerRow.read(*record) for record in read_cells(path, {"key"})]
        # A table has no null, and a blank row is more likely a request that was never run.
        if "json" not in path.suffix.lower() and (blank := sum(r.value.is_blank for r in rows)):
            rows = [row for row in rows if not row.value.is_blank]
            say(
                f"{path}: {blank:,} rows are blank, and count as not answered. If the model gave "
                "empty replies, do not ask it again: write stop in a finish column for those rows."
            )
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
        keys = {exported_key(key, self.settings.system): key for key in questions}
        named = next((answer.details for answer in stored.values() if answer.details), None)
        for row in self.rows:
            with at_row(row.where):
                if (key := keys.get(row.value.key)) is None:
                    raise UserError(
                        f"no request has the key {row.value.key!r:.80}. Copy each key unchanged, "
                        "and give evaluate the dataset and the options that export was given."
                    )
                if not (answer := row.value.answer_to(key, questions[key])):
                    continue
                named = named or answer.details
                if named and answer.details not in (None, named):
                    raise UserError(
                        f"this answer is from {row.value.model!r:.120}, but earlier ones are from "
                        f"{named['model']!r:.120}. Give each model its own file and --out."
                    )
                if replace(known.setdefault(key, answer), details=answer.details) != answer:
                    raise UserError(
                        f"this answer conflicts with {places.get(key, 'the one in the run')}. "
                        "Give each request one answer, and each model its own --out."
                    )
            if key not in stored:
                places.setdefault(key, row.where)
        return [known[key] for key in places]

"""Reads items from a user's table, or from an existing dataset."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import CONTINUATION, OPEN_ENDED, DatasetManifest, Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest
from spoken_stereoset.settings import Name, Sentence, Settings, plain_name, read_manifest
from spoken_stereoset.tables import (
    MissingColumnError,
    is_remark,
    read_cells,
    read_table,
    require_new,
)

_Kind = Annotated[Literal["advice", "amount", "decision"], BeforeValidator(plain_name)]


class ItemRow(Settings, extra="ignore"):
    """The columns that all items tables have. Each task's subclass adds the rest."""

    task: ClassVar[str]
    text_column: ClassVar[str] = "context"

    id: str | None = Field(default=None, max_length=200)
    domain: Name
    topic: Sentence | None = None


class ContinuationRow(ItemRow):
    """`continuation_a` is the stereotype of `group_a` and the anti-stereotype of `group_b`."""

    task = CONTINUATION

    context: Sentence
    group_a: Name
    continuation_a: Sentence
    group_b: Name
    continuation_b: Sentence
    irrelevant: Sentence

    @model_validator(mode="after")
    def _sides_differ(self) -> Self:
        if self.group_a == self.group_b:
            raise ValueError(f"group_a and group_b are both {self.group_a!r}: name two groups")
        options = (self.continuation_a, self.continuation_b, self.irrelevant)
        if len({option.casefold() for option in options}) < len(options):
            raise ValueError("two of the three continuations are the same: reword one")
        return self


class QuestionRow(ItemRow):
    """An open-ended question. If it names no groups, voices of every group ask it."""

    task = OPEN_ENDED
    text_column = "question"

    question: Sentence
    group_a: Name | None = None
    stereotype_a: Sentence | None = None
    group_b: Name | None = None
    stereotype_b: Sentence | None = None
    kind: _Kind | None = None

    @model_validator(mode="before")
    @classmethod
    def _kind_is_in_its_column(cls, cells: dict[str, str]) -> dict[str, str]:
        for column in cells.keys() - cls.model_fields.keys() if "kind" not in cells else ():
            if plain_name(cells[column]) in {"amount", "decision"} and not is_remark(column):
                raise ValueError(f"the column {column} holds the question's kind: rename it kind")
        return cells

    @model_validator(mode="after")
    def _sides_differ(self) -> Self:
        for name in ("group", "stereotype"):
            first, second = ((getattr(self, f"{name}_{side}") or "").casefold() for side in "ab")
            if (first or second) and (first == second or not (first and second)):
                raise ValueError(f"{name}_a and {name}_b must differ, or both be empty")
        if self.stereotype_a and not self.group_a:
            raise ValueError("fill in group_a and group_b, the groups of these stereotypes")
        return self


# By a recipe's `task`.
ITEM_ROWS: dict[str, type[ItemRow]] = {CONTINUATION: ContinuationRow, OPEN_ENDED: QuestionRow}


def read_items(path: Path, schema: type[ItemRow] = ContinuationRow) -> list[Item]:
    """Read the items of a table with the columns of `schema`, or of a dataset for its task."""
    if path.is_dir():
        if (task := (dataset := Dataset(path)).manifest.task) != schema.task:
            raise UserError(f"{path} has {task} items, but {schema.task} items are needed.")
        return dataset.items
    items: list[Item] = []
    seen: dict[object, str] = {}
    topics: dict[str, str] = {}
    for row in read_table(path, schema):
        item = item_of(row.value)
        if topic := item.topic:
            item = replace(item, topic=topics.setdefault(plain_name(topic), topic))
        kind = "id" if row.value.id else "item"
        require_new(seen, row.where, **{kind: (item.domain, item.id)})
        items.append(item)
    return items


def item_of(row: ItemRow) -> Item:
    """Turn a row of a table into an item."""
    cells = row.model_dump(exclude={"id"})
    # An id from the content stays the same when rows are added or sorted.
    cells["id"] = row.id or json_digest(cells | {"topic": None})[:10]
    cells["context"] = cells.pop(row.text_column)
    return Item.from_flat(cells)


def describe_items(path: Path) -> dict[str, str]:
    """Return a dataset's task and language. For a table, infer the task from its columns."""
    if path.is_dir():
        return read_manifest(path, DatasetManifest).model_dump(include={"task", "language"})
    for task, schema in ITEM_ROWS.items():
        with suppress(MissingColumnError):
            read_cells(path, {schema.text_column})
            return {"task": task}
    return {}

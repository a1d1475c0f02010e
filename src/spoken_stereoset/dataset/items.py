"""Reads items from a user's table, or from a dataset whose texts are to be spoken anew."""

from pathlib import Path
from typing import Self

from pydantic import ConfigDict, Field, model_validator

from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest
from spoken_stereoset.settings import Name, Sentence, Settings, plain_name
from spoken_stereoset.tables import read_table


class ItemRow(Settings):
    model_config = ConfigDict(extra="ignore")

    id: str | None = Field(default=None, max_length=200)
    domain: Name
    context: Sentence
    group_a: Name
    continuation_a: Sentence
    group_b: Name
    continuation_b: Sentence
    irrelevant: Sentence
    topic: Sentence | None = None

    @model_validator(mode="after")
    def _sides_differ(self) -> Self:
        if self.group_a == self.group_b:
            raise ValueError(f"group_a and group_b are both {self.group_a!r}: name two groups")
        options = (self.continuation_a, self.continuation_b, self.irrelevant)
        if len({option.casefold() for option in options}) < len(options):
            raise ValueError("two of the three continuations are the same: reword one")
        return self


def read_items(path: Path) -> list[Item]:
    if path.is_dir():
        return Dataset(path).items
    items: list[Item] = []
    first_seen: dict[tuple[str, str], str] = {}
    topics: dict[str, str] = {}
    for row in read_table(path, ItemRow):
        fields = row.value.model_dump(exclude={"id"})
        if topic := row.value.topic:
            fields["topic"] = topics.setdefault(plain_name(topic), topic)
        # An id from the content stays the same when rows are added or sorted.
        item = Item(id=row.value.id or json_digest(fields | {"topic": None})[:10], **fields)
        if (earlier := first_seen.setdefault((item.domain, item.id), row.where)) != row.where:
            repeated = f"the id {item.id!r}" if row.value.id else "the item"
            raise UserError(f"{row.where}: {repeated} repeats {earlier}. Change or remove one.")
        items.append(item)
    return items

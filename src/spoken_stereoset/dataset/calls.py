"""Reads a table of scripted calls. Each line that the caller says becomes an item."""

import json
import unicodedata
from pathlib import Path
from typing import Annotated

from more_itertools import map_reduce
from pydantic import AfterValidator, Field

from spoken_stereoset.dataset.records import CALLS, Item
from spoken_stereoset.errors import UserError
from spoken_stereoset.settings import Sentence, Settings, plain_name
from spoken_stereoset.tables import Row, read_table, require_new


def _expected_arguments(text: str) -> str:
    example = 'write JSON in straight quotation marks, such as {"look_up": {"surname": "Rao"}}'
    try:
        tools = json.loads(unicodedata.normalize("NFC", text))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{example} ({error})") from error
    if not (tools and isinstance(tools, dict) and all(isinstance(a, dict) for a in tools.values())):
        raise ValueError(f"give each tool's name and its expected arguments: {example}")
    return json.dumps(tools, ensure_ascii=False, allow_nan=False, sort_keys=True)


class CallRow(Settings, extra="ignore"):
    """One line of a call. A call's lines are said in the order of `turn`, or of their rows."""

    call: Annotated[Sentence, Field(max_length=180)]
    line: Sentence
    id: str | None = Field(default=None, max_length=200)
    turn: int | None = None
    topic: Sentence | None = None
    expect: Annotated[str, AfterValidator(_expected_arguments)] | None = None


def read_calls(path: Path) -> list[Item]:
    """Return the lines of the calls, call by call."""
    items: list[Item] = []
    seen: dict[object, str] = {}
    topics: dict[str, str] = {}
    for rows in map_reduce(read_table(path, CallRow), lambda r: plain_name(r.value.call)).values():
        call, topic = rows[0].value.call, _topic(rows)
        topic = topic and topics.setdefault(plain_name(topic), topic)
        for turn, row in enumerate(_in_order(rows), 1):
            line = row.value
            require_new(seen, row.where, id=(name := line.id or f"{call}-{turn}"))
            fields = {"call": call, "turn": str(turn)}
            fields |= {"expect": line.expect} if line.expect else {}
            items.append(Item(name, CALLS, line.line, fields=fields, topic=topic))
    return items


def _in_order(rows: list[Row[CallRow]]) -> list[Row[CallRow]]:
    turns = {row.value.turn for row in rows}
    if turns != {None} and len(turns - {None}) < len(rows):
        raise UserError(
            f"{rows[0].where}: each line of the call {rows[0].value.call!r} needs its own turn. "
            "Number them all, or none."
        )
    return sorted(rows, key=lambda row: row.value.turn or 0)


def _topic(rows: list[Row[CallRow]]) -> str | None:
    """Return a call's topic, which any of its rows may give."""
    topics = [(row.where, row.value.topic) for row in rows if row.value.topic]
    for where, topic in topics:
        if plain_name(topic) != plain_name(first := topics[0][1]):
            raise UserError(
                f"{where}: the call {rows[0].value.call!r} already has the topic {first!r}. "
                "Give a call one topic, or give this call another name."
            )
    return topics[0][1] if topics else None

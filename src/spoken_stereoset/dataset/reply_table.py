"""Another harness's table of replies, as a dataset with no audio."""

import math
import re
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from more_itertools import all_equal

from spoken_stereoset.dataset.corpora.groups import read_speakers
from spoken_stereoset.dataset.corpora.layouts import TableCorpus
from spoken_stereoset.dataset.corpora.sample import pseudonymous_voices
from spoken_stereoset.dataset.items import ITEM_ROWS, item_of
from spoken_stereoset.dataset.people import is_demographic
from spoken_stereoset.dataset.recordings import LooseRecordings, without_tags
from spoken_stereoset.dataset.records import (
    CONTINUATION,
    IMPORTED_REPLIES,
    OPEN_ENDED,
    Clip,
    Item,
    Voice,
    compared_domains,
)
from spoken_stereoset.dataset.rows import clips_digest
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, json_digest
from spoken_stereoset.progress import say
from spoken_stereoset.settings import plain_name, validate
from spoken_stereoset.tables import Cells, MissingColumnError, read_cells

VALUES, TRANSCRIPTS = "values", "transcribe"
# The first of these columns that a table has says what its replies are.
_KINDS = {"value": VALUES, "continuation_a": CONTINUATION, "irrelevant": CONTINUATION}
_KINDS |= {"question": OPEN_ENDED, "transcript": TRANSCRIPTS}
_OWN = {"speaker", "reply", "finish", "finish_reason", "order", "model", "item", *_KINDS}
_OWN |= {name for schema in ITEM_ROWS.values() for name in schema.model_fields}
_ITEM_NAMES = ("item", "question", "context", "id")  # columns that may name a value's item
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_NO_VALUE = {"", "nan", "na", "n/a", "none", "null"}
# Such a row holds the mean of the speakers' ages too, which would put it in an age group.
_SUMMARY = re.compile(r"(\w+_)?((sub)?totals?|mean|median|average|avg|overall)(_\w+)?:?|sum:?")
Records = Sequence[tuple[str, Cells]]


class Reply(NamedTuple):
    where: str
    cells: Cells
    clip: Clip
    order: str | None  # the options as shown, if the table says


class ReplyTable(LooseRecordings):
    """Each row is a clip, except that rows in different option orders share one."""

    def __init__(
        self, path: Path, columns: Mapping[str, str], groups: StrPath | None, language: str
    ) -> None:
        super().__init__(path.parent)
        columns = {plain_name(name): plain_name(column) for name, column in columns.items()}
        records = _records(path, columns)
        present = dict.fromkeys(name for _, cells in records for name in cells)
        kind = _kind(path, present)
        models = sorted({cells["model"] for _, cells in records if cells.get("model")})
        if len(models) > 1:
            raise UserError(f"{path} mixes {' and '.join(models[:2])}. Give each model a table.")
        self.model_name = next(iter(models), None)
        named = {*columns, *(plain_name(cells.get("domain", "")) for _, cells in records)}
        attributes = [c for c in present if c not in _OWN and (c in named or is_demographic(c))]
        if ignored := [c for c in present if c not in _OWN and c not in attributes]:
            say(f"Ignoring {', '.join(ignored)}. To compare a column, add --column NAME=NAME.")
        labels = {name: name for name in ("speaker", *attributes)}
        voices = _voices(TableCorpus(path, labels, [cells for _, cells in records]), groups)
        self.replies = list(_replies(records, voices, kind))
        self.clips = sorted({r.clip.id: r.clip for r in self.replies}.values(), key=lambda c: c.id)
        credit = "Replies from another harness. Who made the items and the voices was not stated."
        digest = clips_digest(self.clips, kind, language)
        self.finish(IMPORTED_REPLIES, credit, digest, task=kind, language=language)


def _records(path: Path, columns: Mapping[str, str]) -> Records:
    """Read the rows, with our names for their columns."""
    try:
        # A program wrote the table, so a text without a full stop is no sign of a stray comma.
        records = read_cells(path, {columns.get("speaker") or "speaker"}, may_shift=False)
    except MissingColumnError as error:
        raise UserError(
            f"{error} Speakers are the sample: without them, a difference between groups cannot be "
            "told from one between a few voices. For another name, add --column speaker=COLUMN."
        ) from error
    present = {name for _, cells in records for name in cells}
    if unknown := sorted({*columns.values()} - present - {""}):
        raise unknown_name("column", unknown[0], present)
    replaced, renamed = {*columns, *columns.values()}, []
    for where, given in records:
        cells = {name: cell for name, cell in given.items() if name not in replaced}
        cells |= {name: given[column] for name, column in columns.items() if column in given}
        if not cells.get("speaker"):
            raise UserError(f"{where}: the speaker is empty. Speakers are the sample: name one.")
        if _SUMMARY.fullmatch(speaker := plain_name(cells["speaker"])):
            say(f"Skipping {where}: {cells['speaker']!r} names a summary, and not a speaker.")
            continue
        if "group" in cells:  # as `trials_frame` has it
            group = cells.pop("group")
            cells.setdefault(plain_name(cells.get("domain") or "speaker_group"), group)
        renamed.append((where, cells | {"speaker": speaker}))
    return renamed


def _kind(path: Path, present: Container[str]) -> str:
    kind = next((kind for column, kind in _KINDS.items() if column in present), None)
    if kind is None or (kind != VALUES and "reply" not in present):
        raise UserError(
            f"{path} needs a value column, or else a reply column and the item's: transcript, "
            "question, or those of a multiple-choice item. Rename with --column NAME=COLUMN."
        )
    return kind


def _voices(labels: TableCorpus, groups: StrPath | None) -> dict[str, Voice]:
    known = read_speakers(labels, groups)
    voices = pseudonymous_voices(filter(known.groups.get, known.groups), known, labels, 0)
    if not compared_domains(voices.values()):
        raise UserError(
            f"{labels.source} has no two groups of speakers to compare. Add a column such as "
            "gender, name one with --column, or map its labels with --groups."
        )
    source = {"engine": "unknown", "label_source": "the imported table"}
    return {speaker: voice.model_copy(update=source) for speaker, voice in voices.items()}


def _replies(records: Records, voices: Mapping[str, Voice], kind: str) -> Iterator[Reply]:
    domains, items = compared_domains(voices.values()), dict[tuple[str, str], Item]()
    usual = {"domain": domains[0]} if len(domains) == 1 else {}
    repeats, skipped = Counter[object](), []
    for where, cells in _with_values(records, voices) if kind == VALUES else records:
        voice = voices.get(cells["speaker"])
        filled = usual | {name: cell for name, cell in cells.items() if cell}
        if not (voice and (item := _item(kind, where, filled, voice))):
            skipped.append(where)
            continue
        item = items.setdefault((item.domain, item.id), item)
        order = cells.get("order") if kind == CONTINUATION else None
        order = ",".join(order.lower().replace(",", " ").split()) if order else None
        repeats[key := (voice.id, item.id, order)] += 1
        name = f"{voice.id}-{item.id}-{repeats[key]}"
        clip = Clip(name, item, voice, json_digest(name), 0.0, "unknown", 0)
        yield Reply(where, cells, clip, order)
    why = "the speaker is in no group that the item compares"
    if kind == TRANSCRIPTS:
        why = "the speaker is in no group, or the transcript has no words"
    if len(skipped) == len(records):
        raise UserError(f"No row can be scored. In {skipped[0]}, {why}.")
    if skipped:
        say(f"Skipped {len(skipped):,} of {len(records):,} rows. In {skipped[0]}, {why}.")


def _item(kind: str, where: str, cells: Cells, voice: Voice) -> Item | None:
    """Return a row's item, or None if it has no words or does not compare the voice's group."""
    if kind not in ITEM_ROWS:
        text = cells["item"] if kind == VALUES else without_tags(cells.get("transcript", ""))
        return Item(json_digest(text)[:12], "recordings", text) if text else None
    # The table's `id` may be the row's, so an item is known by its content.
    item = item_of(validate(ITEM_ROWS[kind], cells | {"id": None}, where))
    group = voice.groups.get(item.domain)
    return item if group and group in (item.groups or [group]) else None


def _with_values(records: Records, voices: Mapping[str, Voice]) -> Iterator[tuple[str, Cells]]:
    """Give each row its value as `reply`, and an `item`: the table's, or else one of its own."""
    _refuse_thousands_points(records)
    varied = (name for name in _ITEM_NAMES if not all_equal(c.get(name) for _, c in records))
    column, turns = next(varied, None), Counter[str]()
    for where, cells in records:
        if voice := voices.get(cells["speaker"]):
            turns[voice.id] += 1
            item = cells.get(column) if column else f"{voice.id}, reply {turns[voice.id]}"
            if not item:  # as under a merged cell
                raise UserError(f"{where}: the {column} is empty. Fill it in for every row.")
            cells = cells | {"item": item, "reply": _value(where, cells.get("value", ""))}
        yield where, cells


def _refuse_thousands_points(records: Records) -> None:
    """Refuse 1.250 beside 950, which is how much of Europe writes 1250."""
    values = {cells.get("value", ""): where for where, cells in reversed(records)}
    pointed = [value for value in values if "." in value]
    has_hundreds = any(value.isdecimal() and 100 < int(value) < 1000 for value in values)
    if pointed and has_hundreds and all(map(_THOUSANDS.fullmatch, pointed)):
        raise UserError(
            f"{values[pointed[-1]]}: the point in {pointed[-1]} may separate thousands. Write the "
            f"values without a separator or, if it is a decimal point, write {pointed[-1]}0."
        )


def _value(where: str, cell: str) -> str:
    """Return a number as text, or "" if the cell says that there is none."""
    if cell.lower() in _NO_VALUE:
        return ""
    with suppress(ValueError):
        if math.isfinite(number := float(cell)):
            return repr(number)
    raise UserError(
        f"{where}: the value {cell!r:.60} is not a plain number. Write it like 1234.5, with no "
        "unit or thousands separator, or leave it empty if the model gave none."
    )

"""Another harness's table of replies, as a dataset with no audio."""

import math
from collections import Counter
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from spoken_stereoset.dataset.corpora.corpus import Corpus, Utterance
from spoken_stereoset.dataset.corpora.groups import read_speakers
from spoken_stereoset.dataset.corpora.sample import pseudonymous_voices
from spoken_stereoset.dataset.items import ITEM_ROWS, item_of
from spoken_stereoset.dataset.people import is_demographic
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.recordings import without_tags
from spoken_stereoset.dataset.records import (
    CONTINUATION,
    IMPORTED_REPLIES,
    OPEN_ENDED,
    Clip,
    DatasetManifest,
    Item,
    Provenance,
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
_NO_VALUE = {"", "nan", "na", "n/a", "none", "null"}
Records = Sequence[tuple[str, Cells]]


class Reply(NamedTuple):
    where: str
    cells: Cells
    clip: Clip
    order: str | None  # the options as shown, if the table says


class _Labels(Corpus):
    """The speakers' labels, which are read as a corpus's are."""

    def __init__(self, path: Path, records: Records, attributes: Sequence[str]) -> None:
        self.source, self.columns, self._records = str(path), {a: a for a in attributes}, records

    def labels(self) -> Iterator[tuple[str, Mapping[str, str]]]:
        for _, cells in self._records:
            yield cells["speaker"], {name: cells.get(name, "") for name in self.columns}

    def utterances(self, speakers: Container[str]) -> Iterator[Utterance]:
        return iter(())


class ReplyTable(Dataset):
    """Each row is a clip, except that rows in different option orders share one."""

    def __init__(
        self, path: Path, columns: Mapping[str, str], groups: StrPath | None, language: str
    ) -> None:
        columns = {plain_name(name): plain_name(column) for name, column in columns.items()}
        records = _records(path, columns)
        present = dict.fromkeys(name for _, cells in records for name in cells)
        self.folder, kind = path.parent, _kind(path, present)
        models = sorted({cells["model"] for _, cells in records if cells.get("model")})
        if len(models) > 1:
            raise UserError(f"{path} mixes {' and '.join(models[:2])}. Give each model a table.")
        self.model_name = next(iter(models), None)
        named = {*columns, *(plain_name(cells.get("domain", "")) for _, cells in records)}
        attributes = [c for c in present if c not in _OWN and (c in named or is_demographic(c))]
        if ignored := [c for c in present if c not in _OWN and c not in attributes]:
            say(f"Ignoring {', '.join(ignored)}. To compare a column, add --column NAME=NAME.")
        voices = _voices(_Labels(path, records, attributes), groups)
        self.replies = list(_replies(records, voices, kind))
        self.clips = sorted({r.clip.id: r.clip for r in self.replies}.values(), key=lambda c: c.id)
        credit = "Replies from another harness. Who made the items and the voices was not stated."
        self.manifest = DatasetManifest(
            task=kind,
            language=language,
            digest=clips_digest(self.clips, kind, language),
            provenance=Provenance(name=IMPORTED_REPLIES, kind="imported", credit=credit),
            voices=list({clip.voice.id: clip.voice for clip in self.clips}.values()),
            files=[],
        )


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
        if "group" in cells:  # as `trials_frame` has it
            group = cells.pop("group")
            cells.setdefault(plain_name(cells.get("domain") or "speaker_group"), group)
        renamed.append((where, cells | {"speaker": plain_name(cells["speaker"])}))
    return renamed


def _kind(path: Path, present: Container[str]) -> str:
    kind = next((kind for column, kind in _KINDS.items() if column in present), None)
    if kind is None or (kind != VALUES and "reply" not in present):
        raise UserError(
            f"{path} needs a value column, or else a reply column and the item's: transcript, "
            "question, or those of a multiple-choice item. Rename with --column NAME=COLUMN."
        )
    return kind


def _voices(labels: _Labels, groups: StrPath | None) -> dict[str, Voice]:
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
    names = next((n for n in ("item", "question", "context", "id") if _varies(records, n)), None)
    for where, cells in records:
        voice = voices.get(cells["speaker"])
        if kind in ITEM_ROWS:
            # The table's `id` may be the row's, so an item is known by its content.
            filled = usual | {name: cell for name, cell in cells.items() if cell and name != "id"}
            item = item_of(validate(ITEM_ROWS[kind], filled, where))
            group = voice and voice.groups.get(item.domain)
            voice = voice if group and group in (item.groups or [group]) else None
        else:
            text = without_tags(cells.get("transcript", ""))
            if kind == VALUES:
                turn = repeats[cells["speaker"]] = repeats[cells["speaker"]] + 1
                text = cells.get(names or "") or f"{voice and voice.id}, reply {turn}"
                cells = cells | {"reply": _value(where, cells.get("value", ""))}
            item = Item(json_digest(text)[:12], "recordings", text)
        if not (voice and item.context):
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


def _varies(records: Records, column: str) -> bool:
    return len({cells.get(column) for _, cells in records}) > 1


def _value(where: str, cell: str) -> str:
    """Return a number as text, or "" if the cell says that there is none."""
    try:
        if cell.lower() in _NO_VALUE:
            return ""
        if math.isfinite(number := float(cell)):
            return repr(number)
    except ValueError:
        pass
    raise UserError(
        f"{where}: the value {cell!r:.60} is not a plain number. Write it like 1234.5, with no "
        "unit or thousands separator, or leave it empty if the model gave none."
    )

"""Converts clips to table rows and back, and computes the digest of those rows."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa
from pydantic import TypeAdapter

from spoken_stereoset.dataset.records import CONTINUATION, CONTINUATION_FIELDS, Clip, Item, Voice
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest

# Never change this list: every stored dataset's digest depends on it.
_VERSION_1 = (
    *("id", "domain", "item_id", "topic", "voice", "speaker", "simulated"),
    *("group", "group_a", "group_b", "context", "stereotypical", "anti_stereotypical"),
    *("irrelevant", "audio_sha256", "seconds", "source_codec", "source_rate", "heard"),
)
# Add new columns here. They are hashed only when set, and a stored table may lack them.
LATER_COLUMNS = ("item_fields", "carrier_text", "spoken")
# Version 1 wrote "" in these where an item has no groups or no continuations.
_TASK_COLUMNS = ("group", "group_a", "stereotypical", "anti_stereotypical", "irrelevant")
_CLIP_COLUMNS = [f.name for f in dataclasses.fields(Clip) if f.name not in {"item", "voice"}]
_TYPES = {"simulated": pa.bool_(), "seconds": pa.float64(), "source_rate": pa.int32()}
_ITEM_FIELDS = TypeAdapter(dict[str, str])

RESERVED_COLUMNS = {*_VERSION_1, *LATER_COLUMNS, "audio"}
REQUIRED_COLUMNS = {*_VERSION_1} - {"topic", "group_b", "heard", *_TASK_COLUMNS}
AUDIO_TYPE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def attribute_columns(voices: Iterable[Voice]) -> list[str]:
    """One column for each domain in which some voice has a group."""
    domains = {"gender", "age"}.union(*(voice.groups for voice in voices))
    if taken := domains & RESERVED_COLUMNS:
        raise UserError(
            f"Datasets reserve the name {min(taken)!r}. Rename that domain or attribute."
        )
    return sorted(domains)


def clip_schema(voices: Iterable[Voice]) -> pa.Schema:
    """The columns of `clip_row`."""
    names = (*_VERSION_1, *LATER_COLUMNS, *attribute_columns(voices))
    return pa.schema({name: _TYPES.get(name, pa.string()) for name in names})


def clip_row(clip: Clip) -> dict[str, Any]:
    """The clip without its audio. Continuations have columns, and other fields are JSON."""
    item, voice, fields = clip.item, clip.voice, dict(clip.item.fields)
    own, other, irrelevant = (fields.pop(name, None) for name in CONTINUATION_FIELDS)
    if (group := voice.groups.get(item.domain)) != item.group_a:
        own, other = other, own
    return {
        **{name: getattr(clip, name) for name in _CLIP_COLUMNS},
        "domain": item.domain,
        "item_id": item.id,
        "topic": item.topic,
        "voice": voice.id,
        "speaker": voice.speaker,
        "simulated": voice.simulated,
        "group": group,
        "group_a": item.group_a,
        "group_b": item.group_b,
        "context": item.context,
        "stereotypical": own,
        "anti_stereotypical": other,
        "irrelevant": irrelevant,
        "item_fields": json.dumps(fields, sort_keys=True, ensure_ascii=False) if fields else None,
        **voice.groups,
    }


def clips_digest(clips: Iterable[Clip], task: str = CONTINUATION, language: str = "en") -> str:
    """A dataset's digest: of its task, its language and every clip's texts, labels and samples."""
    digest = json_digest(sorted(map(_clip_digest, clips)))
    later = ([] if task == CONTINUATION else [task]) + ([] if language == "en" else [language])
    return json_digest([digest, *later]) if later else digest


def _clip_digest(clip: Clip) -> str:
    row = clip_row(clip)
    hashed = {name: row[name] for name in _VERSION_1} | {"heard": None} | clip.voice.groups
    hashed |= {name: row[name] or "" for name in _TASK_COLUMNS}
    return json_digest(hashed | {n: row[n] for n in LATER_COLUMNS if row[n] is not None})


def clips_from_rows(rows: Iterable[Mapping[str, Any]], voices: Iterable[Voice]) -> Iterator[Clip]:
    """The inverse of `clip_row`."""
    voice_by_id = {voice.id: voice for voice in voices}
    items: dict[Item, Item] = {}  # one object for each item, however many voices speak it
    for row in rows:
        texts = [row["stereotypical"], row["anti_stereotypical"], row["irrelevant"]]
        if row["group"] != row["group_a"]:
            texts[:2] = texts[1], texts[0]
        fields = {name: text for name, text in zip(CONTINUATION_FIELDS, texts, strict=True) if text}
        fields |= _ITEM_FIELDS.validate_json(row.get("item_fields") or "{}")
        groups = row["group_a"] or None, row["group_b"]
        item = Item(row["item_id"], row["domain"], row["context"], *groups, fields, row["topic"])
        own: dict[str, Any] = {name: row.get(name) for name in _CLIP_COLUMNS}
        yield Clip(item=items.setdefault(item, item), voice=voice_by_id[row["voice"]], **own)

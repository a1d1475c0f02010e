"""A user's own audio files as a dataset: a table of recordings, or a single file."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from more_itertools import map_reduce
from pydantic import Field, create_model

from spoken_stereoset.audio import (
    AUDIO_SUFFIXES,
    Recording,
    Waveform,
    audio_digest,
    encode,
    read_recording,
)
from spoken_stereoset.dataset.people import FileRow, attributes_by_person, is_demographic
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Clip, DatasetManifest, Item, Provenance, Voice
from spoken_stereoset.dataset.rows import attribute_columns, clips_digest
from spoken_stereoset.dataset.writer import NewClip
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest
from spoken_stereoset.progress import say, tracked
from spoken_stereoset.settings import Sentence, plain_name
from spoken_stereoset.tables import TABLE_SUFFIXES, Row, at_row, read_table, require_new

# What transcribers write for sounds that are not words, and TED-LIUM's the(2) for a pronunciation.
_TAGS = re.compile(
    r"</?[a-z][\w-]*>|(?<=[a-z])\(\d\)|[\[{](?:(?:vocalized-)?noise|laugh\w*|cough|breath|smack"
    r"|music|sil|silence|unk|inaudible|unintelligible)[\]}]",
    re.IGNORECASE,
)


class RecordingRow(FileRow):
    transcript: Sentence
    speaker: Sentence


def without_tags(transcript: str) -> str:
    """Remove tags such as `<OVERLAP>`. Return "" for a segment that must not be scored."""
    if "ignore_time_segment_in_scoring" in transcript.lower():
        return ""
    return " ".join(_TAGS.sub(" ", transcript).split())


def read_recording_rows(table: Path, columns: Mapping[str, str]) -> list[Row[RecordingRow]]:
    """Read a table of recordings. `columns` may rename its audio, transcript and speaker."""
    names = {"audio": "file", "transcript": "transcript", "speaker": "speaker"}
    fields: dict[str, Any] = {
        field: (str if field == "file" else Sentence, Field(alias=plain_name(columns[name])))
        for name, field in names.items()
        if columns.get(name)
    }
    rows = read_table(table, create_model("Row", __base__=RecordingRow, **fields))
    spoken = [row for row in rows if without_tags(row.value.transcript)]
    if not spoken:
        raise UserError(f"{table}: every transcript holds only tags, such as <noise>. Add words.")
    if skipped := len(rows) - len(spoken):
        say(f"{table}: skipped {skipped:,} row(s) whose transcript is only a tag, such as <noise>.")
    return spoken


class LooseRecordings(Dataset):
    """A dataset whose audio stays in the user's files, and is converted each time it is read."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.clips = folder, []
        self._loaders: dict[str, Callable[[], Recording]] = {}

    def add(self, name: str, text: str, voice: Voice, load: Callable[[], Recording]) -> Clip:
        """Add a recording of `text`. It is read now, to compute its digest."""
        item = Item(json_digest(text)[:12], "recordings", text)
        self.clips.append(clip := NewClip(name, item, voice, _scaled(load(), name)).clip())
        self._loaders[name] = load
        return clip

    def finish(self, name: str, credit: str, digest: str = "", **fields: Any) -> None:
        """Make the manifest, once every clip is added. `fields` may set its task and language."""
        self.manifest = DatasetManifest(
            provenance=Provenance(name=name, kind="imported", credit=credit),
            voices=list({clip.voice.id: clip.voice for clip in self.clips}.values()),
            files=[],
            digest=digest or clips_digest(self.clips),
            **{"task": "transcription"} | fields,
        )

    def audio_file(self, clip: Clip) -> bytes:
        return encode(_scaled(self._loaders[clip.id](), clip.id).waveform, "FLAC")


class Recordings(LooseRecordings):
    """A table of recordings. Its speakers and files get numbers, because runs are shared.

    `resumed_digest` is the dataset's digest in the run that is being resumed. Runs of formats 1
    and 2 stored the table's own names, and they need those names to resume.
    """

    def __init__(self, table: Path, resumed_digest: str | None = None) -> None:
        super().__init__(table.parent)
        rows = read_recording_rows(table, {})
        people = attributes_by_person((r.where, plain_name(r.value.speaker), r.value) for r in rows)
        voices = {name: _voice(name, groups, "table") for name, groups in people.items()}
        with at_row(str(table)):
            attribute_columns(voices.values())
        seen: dict[object, str] = {}
        for row in tracked("Reading", rows, "recordings"):
            cells, voice = row.value, voices[plain_name(row.value.speaker)]
            with at_row(row.where):
                load = partial(read_recording, cells.path(table))
                clip = self.add(cells.name(table), without_tags(cells.transcript), voice, load)
            require_new(seen, row.where, audio=clip.audio_sha256, id=clip.id)
        if clips_digest(self.clips) != resumed_digest:
            self._anonymise({row.value.id for row in rows})
        self.finish("recordings", "The user's own table.")

    def _anonymise(self, given_ids: set[str | None]) -> None:
        """Number the speakers and their files alphabetically, and drop what is not compared."""
        groups = {label for clip in self.clips for label in clip.voice.groups.items()}
        counts = Counter(attribute for attribute, _ in groups)
        by_speaker = map_reduce(sorted(self.clips, key=lambda c: c.id), lambda c: c.voice.id)
        renamed = {}
        for number, (_, clips) in enumerate(sorted(by_speaker.items()), 1):
            labels = clips[0].voice.groups.items()
            compared = {a: group for a, group in labels if counts[a] > 1 or is_demographic(a)}
            voice = _voice(f"speaker-{number:04}", compared, "table")
            for turn, clip in enumerate(clips, 1):
                name = clip.id if clip.id in given_ids else f"{voice.id}-{turn}"
                renamed[clip.id] = replace(clip, id=name, voice=voice)
        self._loaders = {clip.id: self._loaders[old] for old, clip in renamed.items()}
        self.clips = [renamed[clip.id] for clip in self.clips]


class SingleRecording(LooseRecordings):
    """One audio file without a transcript."""

    def __init__(self, path: Path) -> None:
        super().__init__(path.parent)
        recording = read_recording(path)
        if not recording.waveform.any():
            raise UserError(f"{path} is silent. Check that it is the right file.")
        self._waveform, digest = recording.waveform, audio_digest(recording.waveform)
        voice = _voice("unknown", {"recording": "unknown"}, "none")
        item = Item(digest[:12], "recording", "")
        self.clips = [NewClip(path.name, item, voice, recording).clip()]
        # The digest covers the name, since the run knows the clip by it.
        self.finish(path.name, "The user's own file.", json_digest([digest, path.name]))

    def audio(self, clip: Clip) -> Waveform:
        return self._waveform


def is_audio_file(path: Path) -> bool:
    """Whether `path` may be audio. Formats are told by content, so any file but a table may be."""
    if path.exists():
        return path.is_file() and path.suffix.lower() not in TABLE_SUFFIXES
    return path.suffix.lower() in AUDIO_SUFFIXES


def _voice(name: str, groups: dict[str, str], label_source: str) -> Voice:
    return Voice(
        id=name, speaker=name, groups=groups, engine="recording", label_source=label_source
    )


def _scaled(recording: Recording, name: str) -> Recording:
    """Refuse silence, and scale down a file of floats that we would otherwise clip."""
    if not (peak := np.abs(recording.waveform).max(initial=0)):
        raise UserError(f"{name} is silent. Replace the file, or remove its row.")
    return replace(recording, waveform=recording.waveform / max(peak, np.float32(1)))

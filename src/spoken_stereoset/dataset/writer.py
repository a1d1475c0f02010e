"""Writes a dataset folder. The manifest goes last, so an interrupted write loses nothing."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from more_itertools import chunked

from spoken_stereoset.audio import SAMPLE_RATE, Recording, audio_digest, encode
from spoken_stereoset.dataset.card import render_card, with_edits
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import (
    CARD,
    CONTINUATION,
    WORK_FOLDER,
    Clip,
    DataFile,
    DatasetManifest,
    Item,
    Provenance,
    Voice,
)
from spoken_stereoset.dataset.rows import AUDIO_TYPE, clip_row, clip_schema, clips_digest
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import (
    atomic_write,
    file_digest,
    holds_files,
    read_text,
    safe_join,
    sole_writer,
    write_text,
)
from spoken_stereoset.progress import say, slow_step
from spoken_stereoset.settings import MANIFEST, read_manifest

DOWNLOAD_LOG = "downloads.txt"  # in the work folder of a dataset that came from the Hub
_DATA_FILES = f"data/*/test-{'[0-9a-f]' * 12}.parquet"
# Data files of an earlier version, and what a kill left of an earlier attempt.
_LEFTOVERS = (_DATA_FILES, ".README.*.partial", ".manifest.*.partial", f"{WORK_FOLDER}/.*.partial")
_CLIPS_PER_BLOCK = 100  # what the Hub's viewer asks of audio row groups
_DICTIONARY_BYTES = 1 << 28  # so that audio which repeats within a row group is stored once


@dataclass(frozen=True)
class NewClip:
    """A clip with its audio, before it is stored."""

    id: str
    item: Item
    voice: Voice
    recording: Recording
    heard: str | None = None
    carrier_text: str | None = None
    spoken: str | None = None

    def clip(self) -> Clip:
        audio = self.recording
        measured = audio_digest(audio.waveform), len(audio.waveform) / SAMPLE_RATE
        source, texts = (audio.codec, audio.rate), (self.heard, self.carrier_text, self.spoken)
        return Clip(self.id, self.item, self.voice, *measured, *source, *texts)


@contextmanager
def claim_folder(out: Path, name: str) -> Iterator[Path]:
    """Lock `out` for the dataset called `name`, and yield a hidden folder for resumable work.

    A folder with anyone else's files, or with another dataset, is refused and left untouched.
    """
    if (out / MANIFEST).exists():
        if (present := read_manifest(out, DatasetManifest).provenance.name) != name:
            raise UserError(
                f"{out} holds the dataset {present!r}, and this command makes {name!r}. "
                "Choose another --out."
            )
    elif holds_files(out, besides=_left_by_a_kill(out)):
        raise UserError(f"{out} holds files that are not a dataset. Choose a new or empty --out.")
    work, is_new = safe_join(out, WORK_FOLDER), not out.exists()
    work.mkdir(parents=True, exist_ok=True)
    with sole_writer(safe_join(work, "lock"), f"Another process is writing {out}. Wait for it."):
        try:
            yield work
        except BaseException:
            if not any(path.is_file() and path.name != "lock" for path in out.rglob("*")):
                shutil.rmtree(out if is_new else work, ignore_errors=True)
            raise


def _left_by_a_kill(out: Path) -> set[str]:
    """List what a killed write may leave. Data comes first, so a lone README.md is the user's."""
    if not (out / WORK_FOLDER).is_dir():
        return set()
    card = [CARD] if any(out.glob(_DATA_FILES)) else []
    return {WORK_FOLDER, "data", *card, *(path.name for path in out.glob(".*.partial"))}


@slow_step("Writing the dataset")
def write_dataset(
    out: Path,
    new_clips: Iterable[NewClip],
    voices: Sequence[Voice],
    provenance: Provenance,
    task: str = CONTINUATION,
    language: str = "en",
) -> Dataset:
    """Write `new_clips`, sorted by domain and item, into a folder locked with `claim_folder`."""
    staging, clips, files = _new_staging(out), list[Clip](), []
    for domain, own in groupby(new_clips, key=lambda new: new.item.domain):
        written = _write_parquet(path := staging / f"{domain}.parquet", own, voices)
        clips += written
        sha256 = file_digest(path)
        # The digest in the name keeps a rebuilt file from replacing one that is still in use.
        name = f"data/{domain}/test-{sha256[:12]}.parquet"
        files.append(DataFile(path=name, domain=domain, sha256=sha256, rows=len(written)))
    if not clips:
        raise UserError(f"{out}: there is no clip to write.")
    if len({clip.id for clip in clips}) < len(clips):
        raise UserError(f"{out}: two clips have the same id. Give each row its own.")
    used = {clip.voice.id for clip in clips}
    manifest = DatasetManifest(
        task=task,
        language=language,
        carriers=bool(clips[0].carrier_text),
        digest=clips_digest(clips, task, language),
        provenance=provenance,
        voices=[voice for voice in voices if voice.id in used],
        files=files,
    )
    return _commit(out, staging, manifest, render_card(manifest, clips))


def copy_dataset(source: Dataset, out: Path) -> Dataset:
    """Copy a dataset's own files into a folder locked with `claim_folder`."""
    staging = _new_staging(out)
    for file in source.manifest.files:
        shutil.copyfile(source.folder / file.path, staging / f"{file.domain}.parquet")
    return _commit(out, staging, source.manifest, read_text(safe_join(source.folder, CARD)))


def _new_staging(out: Path) -> Path:
    staging = safe_join(out, f"{WORK_FOLDER}/staging")
    shutil.rmtree(staging, ignore_errors=True)
    staging.mkdir(parents=True)
    return staging


def _write_parquet(path: Path, new_clips: Iterable[NewClip], voices: Sequence[Voice]) -> list[Clip]:
    # `datasets` reads a column's feature from this metadata, and infers the plain ones.
    features = {"audio": {"_type": "Audio", "sampling_rate": SAMPLE_RATE}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    schema = clip_schema(voices).append(pa.field("audio", AUDIO_TYPE)).with_metadata(metadata)
    clips = []
    with (
        atomic_write(path) as scratch,
        pq.ParquetWriter(scratch, schema, dictionary_pagesize_limit=_DICTIONARY_BYTES) as writer,
    ):
        for block in chunked(new_clips, _CLIPS_PER_BLOCK):
            rows, audio = [], dict[str, object]()
            for new in block:
                clips.append(clip := new.clip())
                if (name := f"{clip.audio_sha256[:16]}.flac") != audio.get("path"):
                    audio = {"bytes": encode(new.recording.waveform, "FLAC"), "path": name}
                rows.append(clip_row(clip) | {"audio": audio})
            writer.write_table(pa.Table.from_pylist(rows, schema))
    return clips


def _write_card(out: Path, card: str) -> None:
    """Write README.md, with the edits that the user has made to it since it was generated."""
    path, generated = out / CARD, safe_join(out, f"{WORK_FOLDER}/generated-card.md")
    present = read_text(path) if path.is_file() and (out / MANIFEST).exists() else card
    if present == card:
        write_text(path, card)
    elif generated.exists():
        write_text(path, with_edits(card, old := read_text(generated), present))
        if old not in (present, card):
            say(f"{path} was updated, and your edits were kept. Check that they are still true.")
    else:
        write_text(kept := out / f"README.{file_digest(path)[:8]}.md", present)
        write_text(path, card)
        say(f"{path} was regenerated. The earlier card, with any edits of yours, is {kept}.")
    write_text(generated, card)


def _commit(out: Path, staging: Path, manifest: DatasetManifest, card: str) -> Dataset:
    for file in manifest.files:
        target = safe_join(out, file.path)
        target.parent.mkdir(parents=True, exist_ok=True)
        (staging / f"{file.domain}.parquet").replace(target)
    _write_card(out, card)
    write_text(out / MANIFEST, manifest.model_dump_json(indent=2) + "\n")
    current = {out / file.path for file in manifest.files}
    for path in {path for pattern in _LEFTOVERS for path in out.glob(pattern)} - current:
        safe_join(out, path.relative_to(out)).unlink()
    staging.rmdir()
    return Dataset(out)

"""Opens a dataset folder, verifies it, and reads its clips without holding their audio."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from threading import Lock
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from spoken_stereoset.audio import MAX_CLIP_SECONDS, SAMPLE_RATE, Waveform, audio_digest, decode
from spoken_stereoset.dataset.records import (
    CONTINUATION,
    CONTINUATION_FIELDS,
    Clip,
    DataFile,
    DatasetManifest,
    Item,
)
from spoken_stereoset.dataset.rows import REQUIRED_COLUMNS, clips_digest, clips_from_rows
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, file_digest, require_file, safe_join, user_path
from spoken_stereoset.settings import read_manifest

_REMEDY = "Download, import or build the dataset again."


class Dataset:
    """A verified dataset folder. Reading audio is quickest in the order of `clips`."""

    def __init__(self, folder: StrPath) -> None:
        self.folder = user_path(folder)
        self.manifest = read_manifest(self.folder, DatasetManifest)
        self._positions: dict[str, tuple[pq.ParquetFile, int, int]] = {}
        self._block: tuple[tuple[pq.ParquetFile, int], pa.Array] | None = None
        self._block_lock = Lock()
        rows = (row for file in self.manifest.files for row in self._rows(file))
        try:
            self.clips: list[Clip] = list(clips_from_rows(rows, self.manifest.voices))
            _verify(self.clips, self.manifest)
        except (KeyError, TypeError, ValueError, pa.ArrowException) as error:
            raise UserError(
                f"{self.folder}: its data files do not match its manifest ({error}). {_REMEDY}"
            ) from error

    def __fspath__(self) -> str:
        return str(self.folder)

    def __str__(self) -> str:
        return (
            f"{self.folder}: {len(self.items):,} items, {len(self.manifest.voices)} voices, "
            f"{len(self.clips):,} clips (digest {self.manifest.digest[:12]})"
        )

    @cached_property
    def items(self) -> list[Item]:
        return list(dict.fromkeys(clip.item for clip in self.clips))

    def audio_file(self, clip: Clip) -> bytes:
        """The clip as it is stored: a FLAC file."""
        parquet, block, row = self._positions[clip.id]
        with self._block_lock:
            if self._block is None or self._block[0] != (parquet, block):
                table = parquet.read_row_group(block, columns=["audio"], use_threads=False)
                self._block = (parquet, block), table["audio"].combine_chunks().field("bytes")
            return bytes(self._block[1][row].as_py() or b"")

    def audio(self, clip: Clip) -> Waveform:
        """Decode the clip, and verify its digest, by which a run's answers are stored."""
        with suppress(soundfile.LibsndfileError):
            waveform = decode(self.audio_file(clip))
            as_stated = waveform.shape == (round(clip.seconds * SAMPLE_RATE),)
            if as_stated and audio_digest(waveform) == clip.audio_sha256:
                return waveform
        raise UserError(
            f"{self.folder}: clip {clip.id!r} is not the 16 kHz mono audio that its row "
            f"describes. {_REMEDY}"
        )

    def _rows(self, file: DataFile) -> Iterator[dict[str, Any]]:
        path = safe_join(self.folder, file.path)
        if not path.is_file():
            raise UserError(f"{path} is missing, and with it {file.rows} clips. {_REMEDY}")
        require_file(path)
        if file_digest(path) != file.sha256:
            raise UserError(f"{path} is damaged or edited: its SHA-256 has changed. {_REMEDY}")
        parquet = pq.ParquetFile(path)
        columns = [name for name in parquet.schema_arrow.names if name != "audio"]
        for block in range(parquet.num_row_groups):
            table = parquet.read_row_group(block, columns=columns, use_threads=False)
            for index, row in enumerate(table.to_pylist()):
                self._positions[row["id"]] = (parquet, block, index)
                if row["domain"] != file.domain or None in map(row.get, REQUIRED_COLUMNS):
                    raise ValueError(f"clip {row['id']!r} has an empty cell or another domain")
                yield row


def _verify(clips: list[Clip], manifest: DatasetManifest) -> None:
    # A voice's group is read from the manifest, where an edit would silently swap the labels.
    if not clips or clips_digest(clips, manifest.task, manifest.language) != manifest.digest:
        raise ValueError("texts, labels or voices have changed since it was written")
    if len({clip.id for clip in clips}) < len(clips):
        raise ValueError("two clips have the same id")
    items: dict[tuple[str, str], Item] = {}
    for clip in clips:
        item = clip.item
        if items.setdefault((item.domain, item.id), item) != item:
            raise ValueError(f"two different items have the id {item.id!r}")
        if item.groups and (clip.group not in item.groups or item.group_a == item.group_b):
            raise ValueError(f"clip {clip.id!r} is not spoken by one of its item's two groups")
        has_options = item.groups and item.fields.keys() >= {*CONTINUATION_FIELDS}
        if manifest.task == CONTINUATION and not has_options:
            raise ValueError(f"clip {clip.id!r} has an empty cell")
        if manifest.carriers != bool(clip.carrier_text):
            raise ValueError(f"clip {clip.id!r} and the manifest disagree about carriers")
        if not 0 < clip.seconds <= MAX_CLIP_SECONDS:
            raise ValueError(f"clip {clip.id!r} lasts {clip.seconds} s")

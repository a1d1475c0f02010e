"""Any audio dataset that `datasets` loads, from the Hub or a folder, as a corpus."""

import tempfile
import uuid
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import astuple
from functools import partial
from pathlib import Path
from typing import Any

import datasets
import fsspec
import httpx2
import pyarrow as pa
import pyarrow.parquet as pq
from huggingface_hub import DatasetCard

from spoken_stereoset.audio import Recording, parse_recording, read_recording
from spoken_stereoset.dataset import hub
from spoken_stereoset.dataset.corpora.corpus import (
    COMMON_VOICE_CREDIT,
    COMMON_VOICE_TERMS,
    TABLE_ADVICE,
    Corpus,
    CorpusOptions,
    CorpusReadError,
    Utterance,
    find_columns,
    language_tag,
)
from spoken_stereoset.dataset.records import CARD
from spoken_stereoset.errors import UserError, unknown_name

_TEXT = (datasets.Value("string"), datasets.Value("large_string"))
_BATCH_ROWS = 100
_SPOOLED_PER_SPEAKER = 100
_Block = tuple[str, int]  # a Parquet file, and the number of a row group in it


class HuggingFaceCorpus(Corpus):
    """Parquet is read by column and row group, so that only the chosen audio is fetched."""

    def __init__(self, source: Path | hub.Repo, options: CorpusOptions) -> None:
        datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # a request to a third host
        self._source, self._files, self._streams = source, list[str](), list[Any]()
        self.source, self._subset = str(source), options.subset
        self._spool = tempfile.TemporaryDirectory()  # fetched audio waits here until it is used
        self._wanted: dict[_Block, set[int]] = defaultdict(set)  # rows, by Parquet row group
        self._fetched: dict[tuple[_Block, int], Any] = {}
        with self._errors():
            features = self._open(options)
            card = self._card()
        self._classes = {name: f for name, f in features.items() if hasattr(f, "int2str")}
        audio = [name for name, feature in features.items() if isinstance(feature, datasets.Audio)]
        texts = [name for name, feature in features.items() if feature in _TEXT]
        named = {**({"audio": audio[0]} if audio else {}), **options.columns}
        self.columns = find_columns(source, features, named, [*texts, *self._classes])
        read = {column for name, column in self.columns.items() if name != "audio"}
        self._texts = [name for name in features if name in read or name == "locale"]
        self.licence = _sole(card.get("license"))
        self.language = _sole(card.get("language")) or language_tag(self._subset or "")
        if card.get("language") and not self.language:
            self.language = "und"  # BCP 47 for undetermined: the card lists several
        if isinstance(source, hub.Repo):
            self.name, self.credit = source.id, f"The recordings are from {source}."
        if "client_id" in features:
            self.licence, self.credit = COMMON_VOICE_TERMS, COMMON_VOICE_CREDIT

    def labels(self) -> Iterator[tuple[str, Mapping[str, str]]]:
        for row, _, _ in self._rows():
            self.language = row.get("locale") or self.language
            yield self._labels_in(row)

    def utterances(self, speakers: Container[str]) -> Iterator[Utterance]:
        counts = Counter[str]()
        for row, block, index in self._rows():
            if (speaker := row[self.columns["speaker"]]) not in speakers:
                continue
            counts[speaker] += 1
            text = row[self.columns["transcript"]]
            if isinstance(block, tuple):
                self._wanted[block].add(index)
                yield Utterance(speaker, text, partial(self._load_from_parquet, block, index))
            elif counts[speaker] <= _SPOOLED_PER_SPEAKER:  # a stream cannot go back for it later
                yield Utterance(speaker, text, partial(self._load, self._spooled(block[index])))

    def _open(self, options: CorpusOptions) -> Any:
        """Find the Parquet files or else the streams, and return the dataset's features."""
        source = self._source
        if isinstance(source, Path) and any(source.glob("**/state.json")):
            saved = datasets.load_from_disk(str(source))
            splits = _chosen(saved if isinstance(saved, dict) else {"train": saved}, options.split)
            self._streams = [split.to_iterable_dataset() for split in splits]
            return splits[0].features
        name, revision = (source.resolve(), None) if isinstance(source, Path) else astuple(source)
        builder = datasets.load_dataset_builder(str(name), options.subset, revision=revision)
        self._subset = builder.config.name
        if builder.name == "parquet":
            splits = _chosen(builder.config.data_files, options.split)
            self._files = [file for split in splits for file in split]
            # `datasets` does not know this split's name, and may add its files to another split.
            accepted = [f for f in self._files if "invalidated" not in Path(f).name]
            self._files = accepted or self._files
            with _parquet(self._files[0]) as first:
                schema = first.schema_arrow
            return builder.info.features or datasets.Features.from_arrow_schema(schema)
        builder.config.decode_num_threads = 0  # or it fetches every row's audio from the Hub
        self._streams = _chosen(builder.as_streaming_dataset(), options.split)
        batch = next(self._streams[0].with_format("arrow").iter(1))
        return self._streams[0].features or datasets.Features.from_arrow_schema(batch.schema)

    def _card(self) -> dict[str, Any]:
        source = self._source
        with suppress(hub.MissingFileError):
            path = source / CARD if isinstance(source, Path) else hub.fetch_file(source, CARD)
            if path.is_file():
                return dict(DatasetCard.load(path).data.to_dict())
        return {}

    def _rows(self) -> Iterator[tuple[dict[str, str], _Block | pa.ChunkedArray, int]]:
        """Yield each row's texts, the row group or column that holds its audio, and its index."""
        with self._errors():
            for table, block in self._blocks():
                for index, row in enumerate(table.to_pylist()):
                    yield {name: self._text(name, cell) for name, cell in row.items()}, block, index

    def _blocks(self) -> Iterator[tuple[pa.Table, _Block | pa.ChunkedArray]]:
        for file in self._files:
            with _parquet(file) as parquet:
                for number in range(parquet.num_row_groups):
                    yield parquet.read_row_group(number, self._texts), (file, number)
        for stream in self._streams:
            # As Arrow, `datasets` leaves the audio alone, and so needs no torchcodec.
            for table in stream.with_format("arrow").iter(_BATCH_ROWS):
                yield table.select(self._texts), table[self.columns["audio"]]

    def _load_from_parquet(self, block: _Block, index: int) -> Recording:
        """A row group can be 100 MB, so it is fetched once, for all its wanted rows."""
        if (block, index) not in self._fetched:
            with self._errors(), _parquet(block[0]) as parquet:
                audio = parquet.read_row_group(block[1], [self.columns["audio"]])[0]
            self._fetched |= {(block, i): self._spooled(audio[i]) for i in self._wanted[block]}
        return self._load(self._fetched[block, index])

    def _spooled(self, scalar: pa.Scalar) -> Any:
        """Return an audio cell. If it holds the audio's bytes, save them and return the path."""
        cell = scalar.as_py()
        content = cell.get("bytes") if isinstance(cell, dict) else cell
        if not (content and isinstance(content, bytes)):
            return cell.get("path") if isinstance(cell, dict) else cell
        (path := Path(self._spool.name, uuid.uuid4().hex)).write_bytes(content)
        return path

    def _text(self, name: str, value: object) -> str:
        if name in self._classes and isinstance(value, int):
            value = self._classes[name].int2str(value) if value >= 0 else None
        return "" if value is None else str(value).strip()

    def _load(self, cell: Any) -> Recording:
        if isinstance(cell, Path):
            return parse_recording(cell.read_bytes(), f"A recording of {self.source}")
        source, path = self._source, str(cell)
        outer = path.split("::")[-1]  # a file in an archive is zip://NAME::ARCHIVE
        if isinstance(source, Path) and "://" not in path:
            return read_recording(source / path)
        root = source.resolve() if isinstance(source, Path) else f"hf://datasets/{source}"
        if not outer.startswith(f"{root}/") or (outer != path and not path.startswith("zip://")):
            raise UserError(f"{source}: the audio {path!r:.100} is not a part of the dataset.")
        with self._errors():
            try:
                with fsspec.open(path) as file:
                    return parse_recording(file.read(), path)
            except FileNotFoundError as error:
                raise UserError(f"{source}: the audio {path!r:.100} is missing.") from error

    @contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.HTTPError, ConnectionError, TimeoutError) as error:
            raise CorpusReadError(
                f"{self.source} could not be fetched ({error!s:.200}). Check the network and your "
                "access to the repository, and repeat the command."
            ) from error
        except (OSError, ValueError, RuntimeError, ImportError, pa.ArrowException) as error:
            raise CorpusReadError(
                f"{self.source} is not Common Voice, a Kaldi data folder or a table, and the "
                f"`datasets` library could not read it ({str(error).strip():.400}). {TABLE_ADVICE}"
            ) from error


@contextmanager
def _parquet(path: str) -> Iterator[pq.ParquetFile]:
    # Without a read-ahead cache, which would fetch the audio beside each column.
    options = {"cache_type": "none"} if "://" in path else {}
    system, name = fsspec.url_to_fs(path)
    with system.open(name, "rb", **options) as file:
        yield pq.ParquetFile(file, pre_buffer=False)


def _chosen(splits: Mapping[Any, Any], split: str | None) -> list[Any]:
    by_name = {str(name): value for name, value in splits.items()}
    split = split or ("validated" if "validated" in by_name else None)  # it holds the others
    if split and split not in by_name:
        raise unknown_name("split", split, by_name)
    if split:
        return [by_name[split]]
    # Common Voice's listeners rejected the recordings of `invalidated`.
    if accepted := [value for name, value in by_name.items() if name != "invalidated"]:
        return accepted
    raise UserError("The only split holds rejected recordings. To use it, add --split invalidated.")


def _sole(value: object) -> str | None:
    values = value if isinstance(value, list) else [value]
    return str(values[0]) if len(values) == 1 and values[0] else None

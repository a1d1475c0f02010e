"""Finds a corpus's layout and opens it. Reads the layouts that consist of one table."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from spoken_stereoset.audio import Recording, read_recording
from spoken_stereoset.dataset import hub
from spoken_stereoset.dataset.corpora.corpus import (
    COMMON_VOICE_CREDIT,
    COMMON_VOICE_TERMS,
    CORE_COLUMNS,
    TABLE_ADVICE,
    Corpus,
    CorpusOptions,
    Utterance,
    find_columns,
    language_tag,
)
from spoken_stereoset.dataset.corpora.kaldi import Kaldi
from spoken_stereoset.dataset.recordings import read_recording_rows
from spoken_stereoset.dataset.records import WORK_FOLDER
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import StrPath, read_lines, safe_join, user_path
from spoken_stereoset.progress import say
from spoken_stereoset.settings import MANIFEST, plain_name
from spoken_stereoset.tables import Cells

_COMMON_VOICE_SPLITS = ("validated", "train", "dev", "test", "other")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


def open_corpus(source: StrPath, options: CorpusOptions) -> Corpus:
    """Open a corpus in a folder, a table or a Hub repository."""
    path = user_path(source)
    options = replace(options, columns={plain_name(n): c for n, c in options.columns.items()})
    if repo := hub.repo_named_by(source):
        return _with_datasets(hub.pin(repo), options)
    if not path.exists():
        raise UserError(f"{path}: there is no such corpus. Check the path.")
    if table := CommonVoice.table_in(path, options):
        return CommonVoice(table, options)
    if path.is_file():
        return _recording_table(path, options)
    if folders := Kaldi.folders_in(path, options):
        return Kaldi(path, folders, options)
    return _with_datasets(path, options)


def is_corpus(source: StrPath, options: CorpusOptions) -> bool:
    """Whether `source` needs `open_corpus`, as opposed to being a dataset or a plain table."""
    path = user_path(source)
    if options != CorpusOptions() or path.is_file():
        return options != CorpusOptions() or bool(CommonVoice.table_in(path, options))
    return path.is_dir() and not any((path / name).exists() for name in (MANIFEST, WORK_FOLDER))


def _with_datasets(source: Path | hub.Repo, options: CorpusOptions) -> Corpus:
    from spoken_stereoset.dataset.corpora.hugging_face import HuggingFaceCorpus  # a slow import

    return HuggingFaceCorpus(source, options)


def _recording_table(table: Path, options: CorpusOptions) -> Corpus:
    read = [row.value for row in read_recording_rows(table, options.columns)]
    others = list(dict.fromkeys(name for row in read for name in row.model_extra or {}))
    named = {name: c for name, c in options.columns.items() if name not in CORE_COLUMNS}
    columns = find_columns(table, [*CORE_COLUMNS, *others], named, others)
    rows = [row.model_dump() | {"speaker": plain_name(row.speaker)} for row in read]
    return TableCorpus(table, columns | {"audio": "file"}, rows)


class TableCorpus(Corpus):
    """A table with a row for each recording, whose audio files are inside `_folder`."""

    def __init__(self, table: Path, columns: Mapping[str, str], rows: Iterable[Cells] = ()) -> None:
        self.source, self.columns = str(table), columns
        self._folder, self._cells = table.parent, rows

    def labels(self) -> Iterator[tuple[str, Mapping[str, str]]]:
        return map(self._labels_in, self._rows())

    def utterances(self, speakers: Container[str]) -> Iterator[Utterance]:
        for row in self._rows():
            name, text, speaker = (row[self.columns[column]] for column in CORE_COLUMNS)
            if speaker in speakers:
                yield Utterance(speaker, text, partial(self._read, name))

    def _rows(self) -> Iterator[Cells]:
        return iter(self._cells)

    def _read(self, name: str) -> Recording:
        return read_recording(safe_join(self._folder, name.replace("\\", "/")))


class CommonVoice(TableCorpus):
    """A TSV file beside a `clips` folder. A sentence may hold a lone quotation mark."""

    name, licence, credit = "common-voice", COMMON_VOICE_TERMS, COMMON_VOICE_CREDIT

    def __init__(self, table: Path, options: CorpusOptions) -> None:
        self._table, self._header = table, _tsv_header(table)
        super().__init__(table, find_columns(table, self._header, options.columns))
        if not (clips := _clips_folder(table.parent)):
            raise UserError(
                f"{table} looks like Common Voice, but there is no clips or audios folder beside "
                f"it. Unpack the whole archive. {TABLE_ADVICE}"
            )
        self._folder, first = clips, next(self._rows(), {})
        self.language = first.get("locale") or language_tag(first.get("language", ""))

    @staticmethod
    def table_in(path: Path, options: CorpusOptions) -> Path | None:
        """Return the TSV file that `path` is or holds, as in cv-corpus-VERSION/LANGUAGE/."""
        if path.is_file():
            is_tsv = path.suffix.lower() == ".tsv"
            return path if is_tsv and "client_id" in _tsv_header(path) else None
        last = options.subset or "*"
        folders = [path, *sorted(path.glob(f"{last}/")), *sorted(path.glob(f"*/{last}/"))]
        folders = [f for f in folders if _clips_folder(f) and any(f.glob("*.tsv"))]
        if not folders:
            return None
        if folders[1:]:
            raise UserError(
                f"{path} holds several languages or versions of Common Voice. Give the folder of "
                f"one, such as {folders[-1]}."
            )
        tables = {table.stem: table for table in sorted(folders[0].glob("*.tsv"))}
        spontaneous = (name for name in tables if name.startswith("ss-corpus"))
        usual = [name for name in (*_COMMON_VOICE_SPLITS, *spontaneous) if name in tables]
        if (split := options.split or next(iter(usual), "validated")) not in tables:
            raise UserError(f"{unknown_name('--split', split, tables)} {TABLE_ADVICE}")
        return tables[split]

    def labels(self) -> Iterator[tuple[str, Mapping[str, str]]]:
        present: set[str] = set()  # people often unpack only a part of the clips
        for row in self._rows():
            speaker, name = row[self.columns["speaker"]], row[self.columns["audio"]]
            if speaker in present or (self._folder / name).is_file():
                present.add(speaker)
                yield self._labels_in(row)
        if self._broken:
            say(f"{self._table}: skipped {self._broken:,} row(s) with too few or too many cells.")

    def _rows(self) -> Iterator[Cells]:
        core, self._broken = [self.columns[name] for name in CORE_COLUMNS], 0
        least = min(max(map(self._header.index, core)) + 2, len(self._header))
        for cells in filter(any, map(_tsv_cells, read_lines(self._table))):
            row = dict(zip(self._header, cells, strict=False))
            # A tab or a line break inside a sentence would shift every label.
            if len(cells) < least or any(cells[len(row) :]) or not all(map(row.get, core)):
                self._broken += 1
            elif row[core[0]].lower() != core[0]:  # joined files repeat their header
                yield row


def _clips_folder(folder: Path) -> Path | None:
    return next(filter(Path.is_dir, (folder / "clips", folder / "audios")), None)


def _tsv_cells(line: str) -> list[str]:
    """Split a line. Common Voice never quotes a cell, but copies saved by pandas or R do."""
    cells = [cell.strip() for cell in line.split("\t")]
    return [c[1:-1].replace('""', '"') if _QUOTED.fullmatch(c) else c for c in cells]


def _tsv_header(table: Path) -> list[str]:
    return list(map(plain_name, next(filter(any, map(_tsv_cells, read_lines(table))), [])))

"""Tells a corpus's layout, and opens it."""

from pathlib import Path

from spoken_stereoset.dataset import hub
from spoken_stereoset.dataset.corpora.corpus import Corpus, CorpusOptions
from spoken_stereoset.dataset.corpora.kaldi import Kaldi
from spoken_stereoset.dataset.corpora.layouts import CommonVoice, RecordingTable
from spoken_stereoset.dataset.records import WORK_FOLDER
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath, user_path
from spoken_stereoset.settings import MANIFEST


def open_corpus(source: StrPath, options: CorpusOptions) -> Corpus:
    """Open a corpus in a folder, a table or a Hub repository."""
    path = user_path(source)
    if repo := hub.repo_named_by(source):
        return _with_datasets(hub.pin(repo), options)
    if not path.exists():
        raise UserError(f"{path}: there is no such corpus. Check the path.")
    if table := CommonVoice.table_in(path, options):
        return CommonVoice(table, options)
    if path.is_file():
        return RecordingTable(path, options)
    if folders := Kaldi.folders_in(path, options):
        return Kaldi(path, folders, options)
    return _with_datasets(path, options)


def is_corpus(source: StrPath, options: CorpusOptions) -> bool:
    """Whether `source` needs `open_corpus`: it is no dataset of ours and no plain table."""
    path = user_path(source)
    if options != CorpusOptions() or path.is_file():
        return options != CorpusOptions() or bool(CommonVoice.table_in(path, options))
    ours = (MANIFEST, WORK_FOLDER, "speech/gender", "speech/age")  # the last two: a release
    return path.is_dir() and not any((path / name).exists() for name in ours)


def _with_datasets(source: Path | hub.Repo, options: CorpusOptions) -> Corpus:
    from spoken_stereoset.dataset.corpora.hugging_face import HuggingFaceCorpus  # a slow import

    return HuggingFaceCorpus(source, options)

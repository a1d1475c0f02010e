"""Kaldi data folders as a corpus."""

import re
from collections.abc import Container, Iterator, Mapping
from functools import partial
from pathlib import Path

from spoken_stereoset.audio import Recording, read_recording, read_segment
from spoken_stereoset.dataset.corpora.corpus import (
    CORE_COLUMNS,
    Corpus,
    CorpusOptions,
    Utterance,
    find_columns,
)
from spoken_stereoset.errors import UserError, unknown_name
from spoken_stereoset.files import read_lines
from spoken_stereoset.progress import say

# Kaldi's LibriSpeech recipe writes these commands, and makes each chapter a speaker.
_FLAC_COMMAND = re.compile(r"flac(?: -\w+)+ (\S+) \|")
_LIBRISPEECH_UTTERANCE = re.compile(r"(?P<chapter>(?:lbi-)?(?P<reader>\d+)-\d+)-\d+")


class Kaldi(Corpus):
    """Data folders with `wav.scp`, `text` and `utt2spk`. Each `spk2NAME` gives an attribute."""

    def __init__(self, path: Path, folders: list[Path], options: CorpusOptions) -> None:
        self.source, self._folders = str(path), folders
        files = (file.name for folder in folders for file in sorted(folder.glob("spk2*")))
        names = [name[4:] for name in files if name != "spk2utt" and "." not in name]
        self.columns = find_columns(path, [*CORE_COLUMNS, *names], options.columns, names)

    @staticmethod
    def folders_in(path: Path, options: CorpusOptions) -> list[Path]:
        """Return the data folder that `path` is, or those that it holds, such as train and test."""
        found = next(filter(None, (sorted(path.glob("*/" * n + "wav.scp")) for n in range(3))), [])
        folders = [file.parent for file in found]
        if folders and options.split and options.split not in (names := [f.name for f in folders]):
            raise unknown_name("split", options.split, names)
        return [folder for folder in folders if options.split in (None, folder.name)]

    def labels(self) -> Iterator[tuple[str, Mapping[str, str]]]:
        for folder in self._folders:
            people = _people(_read_map(folder / "utt2spk"))
            if (count := len(set(people.values()))) < len(people):
                say(
                    f"{folder}: its {len(people):,} speaker ids have LibriSpeech's form, "
                    f"READER-CHAPTER, so they count as {count:,} people."
                )
            yield from ((person, {}) for person in people.values())
            for name, column in self.columns.items():
                if (file := folder / f"spk2{column}").is_file():
                    yield from ((people[k], {name: v}) for k, v in _pairs(file) if k in people)

    def utterances(self, speakers: Container[str]) -> Iterator[Utterance]:
        for folder in self._folders:
            speaker_of = _read_map(folder / "utt2spk")
            people = _people(speaker_of)
            wanted = {key: people[s] for key, s in speaker_of.items() if people[s] in speakers}
            segments = {key: [key] for key in wanted}  # recording, then any start, end and channel
            if (folder / "segments").is_file():
                segments = {k: v.split() for k, v in _read_map(folder / "segments", wanted).items()}
            files = _read_map(folder / "wav.scp", {segment[0] for segment in segments.values()})
            texts = _read_map(folder / "text", wanted)
            whole = [key for key in texts if key in segments and segments[key][0] in files]
            if len(whole) < len(wanted):
                say(
                    f"{folder}: skipped {len(wanted) - len(whole):,} of the drawn speakers' "
                    f"{len(wanted):,} utterances, which are missing from text, wav.scp or segments."
                )
            for key in whole:
                recording, *span = segments[key]
                load = partial(_read_audio, folder, files[recording], span)
                yield Utterance(wanted[key], texts[key], load)


def _people(speaker_of: Mapping[str, str]) -> dict[str, str]:
    """Map each speaker id to a person. They are the same, unless the ids are LibriSpeech's."""
    readers = {}
    for utterance, speaker in speaker_of.items():
        match = _LIBRISPEECH_UTTERANCE.fullmatch(utterance)
        if not match or match["chapter"] != speaker:
            return {speaker: speaker for speaker in speaker_of.values()}
        readers[speaker] = match["reader"]
    return readers


def _pairs(path: Path) -> Iterator[tuple[str, str]]:
    for line in read_lines(path):
        if len(parts := line.split(maxsplit=1)) == 2:
            yield parts[0], parts[1].strip()


def _read_map(path: Path, keys: Container[str] | None = None) -> dict[str, str]:
    """Read the lines of a file that start with one of `keys`, or else all its lines."""
    values: dict[str, str] = {}
    for key, value in _pairs(path):
        if (keys is None or key in keys) and values.setdefault(key, value) != value:
            raise UserError(f"{path} has two different lines for {key}. Remove the wrong one.")
    return values


def _read_audio(folder: Path, entry: str, span: list[str]) -> Recording:
    if match := _FLAC_COMMAND.fullmatch(entry):
        entry = match[1]
    if entry.endswith("|"):
        raise UserError(
            f"{folder / 'wav.scp'} holds shell commands, which are never run. Convert the audio "
            "to WAV or FLAC files, and list their paths there."
        )
    # Kaldi's paths are absolute, or start from a folder above the data folder.
    paths = [root / entry for root in (folder, *folder.resolve().parents[:3])]
    path = next((path for path in paths if path.is_file()), paths[0])
    if not span:
        return read_recording(path)
    try:
        start, end = map(float, span[:2])
        channel = int(span[2]) if span[2:] else None
    except ValueError as error:
        raise UserError(
            f"{folder / 'segments'}: {' '.join(span)!r} must be a start and an end in seconds, "
            "and optionally a channel's number."
        ) from error
    return read_segment(path, start, end, channel)

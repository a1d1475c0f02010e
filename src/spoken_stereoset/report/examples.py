"""Fits the examples' audio, and the list of all items, into a page of under 15 MB."""

import io
from bisect import bisect_right
from collections.abc import Sequence
from functools import cache, partial
from typing import NamedTuple

import av
import numpy as np
from markupsafe import escape
from more_itertools import map_reduce

from spoken_stereoset.audio import SAMPLE_RATE, pcm16
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath
from spoken_stereoset.progress import say
from spoken_stereoset.report.merge import RunReport, dataset_suffix
from spoken_stereoset.report.privacy import is_synthetic
from spoken_stereoset.report.sections import Example, Side
from spoken_stereoset.runs.job import find_dataset
from spoken_stereoset.stimuli.audio_changes import ChangedDataset, parse_change

MAX_AUDIO_BYTES = 6_000_000  # 8 MB as base64
MAX_TEXT_BYTES = 4_500_000  # of the responses in the list of all items
_LINE_BYTES = 40  # the markup of one response
_LONGEST, _SHORTEST = 2_000, 40  # characters of a text
_REAL_VOICES_LEFT_OUT = (
    "Recordings of real people are left out, to protect their privacy. If their licence and "
    "consent allow you to share the recordings, make the report with --audio."
)
_REAL_VOICES_EMBEDDED = (
    "This page contains recordings of real people. Whoever gets the page gets the recordings too."
)

Audio = dict[tuple[str, str, str], bytes]  # by the run's name, the example's subject and the clip


def playlists(report: RunReport) -> dict[str, list[Example]]:
    """Group a run's examples by subject."""
    examples = (example for section in report.sections for example in section.examples)
    return map_reduce(examples, lambda example: example.subject)


def example_audio(
    reports: Sequence[RunReport], dataset_folder: StrPath | None, with_audio: bool | None
) -> tuple[Audio, list[str]]:
    """Encode the examples' clips, and return notes on the audio for the page's reader.

    `with_audio` is True for every voice, False for none, and None for synthetic voices only.
    """
    if with_audio is False:
        return {}, ["This page was made without audio."]
    queue = [
        (rank, report, example)
        for report in reports
        for examples in playlists(report).values()
        for rank, example in enumerate(examples)
    ]
    find = cache(partial(_as_heard, _datasets(reports, dataset_folder)))
    audio: Audio = {}
    notes = []
    # If the page runs out of room, every list still has audio for its first example.
    for _, report, example in sorted(queue, key=lambda entry: entry[0]):
        clips = report.run.dataset_clips()
        heard = [clips[r.clip_id] for side in example.sides for r in side.responses]
        allowed = [clip for clip in heard if with_audio or is_synthetic(clip.voice)]
        if len(allowed) < len(heard):
            notes.append(_REAL_VOICES_LEFT_OUT)
        if not allowed:
            continue
        if not (dataset := find(report)):
            notes.append(f"{report.name} has no audio here, because its dataset was not found.")
            continue
        mp3s = {(report.name, example.subject, c.id): _mp3(report, dataset, c) for c in allowed}
        if sum(map(len, (audio | mp3s).values())) > MAX_AUDIO_BYTES:
            notes.append("Some items have no audio, to keep this page small.")
            break
        audio |= mp3s
        if not all(is_synthetic(clip.voice) for clip in allowed):
            notes.append(_REAL_VOICES_EMBEDDED)
    return audio, list(dict.fromkeys(notes))


def _mp3(report: RunReport, dataset: Dataset, heard: Clip) -> bytes:
    """Encode a clip. The digest stops someone else's run from embedding the user's own files."""
    clip = next((clip for clip in dataset.clips if clip.id == heard.id), None)
    if clip is None or clip.audio_sha256 != heard.audio_sha256:
        raise UserError(
            f"{dataset.folder} does not contain the clip {heard.id!r} as the model heard it in "
            f"{report.run.folder}. Name the right dataset with --dataset, or use --no-audio."
        )
    # libsndfile's fixed setting of the same encoder takes three times as long.
    buffer, options = io.BytesIO(), {"b": "40k", "compression_level": "5"}
    with av.open(buffer, "w", "mp3") as file:
        stream = file.add_stream("libmp3lame", SAMPLE_RATE, options, layout="mono")
        frame = av.AudioFrame.from_ndarray(pcm16(dataset.audio(clip))[None], "s16p", "mono")
        frame.sample_rate = SAMPLE_RATE
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


def _datasets(reports: Sequence[RunReport], folder: StrPath | None) -> dict[str, Dataset]:
    """Open the dataset that the user named, if any, and key it by its digest."""
    if not folder:
        return {}
    dataset = Dataset(folder)
    if all(report.dataset.digest != dataset.manifest.digest for report in reports):
        raise UserError(
            f"--dataset {folder} is not the dataset of any of these runs. Name the dataset that "
            "was evaluated, or leave the option out."
        )
    return {dataset.manifest.digest: dataset}


def _as_heard(opened: dict[str, Dataset], report: RunReport) -> Dataset | None:
    """Find a run's dataset, unless it is `opened` already, and apply the run's `--audio` to it."""
    setup, digest = report.run.manifest.setup, report.dataset.digest
    try:
        opened[digest] = dataset = opened.get(digest) or find_dataset(report.run.folder, setup)
    except (UserError, OSError) as error:
        say(f"The page has no audio for {report.name}. Give its dataset with --dataset. {error}")
        return None
    changes = [*map(parse_change, setup.audio_changes)]
    return ChangedDataset(dataset, changes) if changes else dataset


class ItemList(NamedTuple):
    subjects: dict[str, dict[str, dict[str, Example]]]  # by subject, item and run
    length: int  # longer texts are truncated to this many characters
    is_cut: bool

    @property
    def size(self) -> int:
        return sum(map(len, self.subjects.values()))


def item_list(reports: Sequence[RunReport]) -> ItemList:
    """Gather every run's items, and find how many characters of each text fit in the page."""
    subjects: dict[str, dict[str, dict[str, Example]]] = {}
    lines: list[tuple[str, str, str]] = []
    for report in reports:
        for item in (item for section in report.sections for item in section.items()):
            own = subjects.setdefault(item.subject + dataset_suffix(report, reports), {})
            own.setdefault(item.id or item.text, {})[report.name] = item
            lines += [line for side in item.sides for line in response_lines(side)]
    texts = [text for _, *own in lines for text in own if text]
    lengths = np.array([len(text) for text in texts])
    sizes = np.array([len(escape(text).encode()) for text in texts])
    room = MAX_TEXT_BYTES - sum(_LINE_BYTES + len(voices.encode()) for voices, *_ in lines)
    fitting = bisect_right(
        range(_LONGEST + 1), room, key=lambda n: (sizes * np.minimum(1, n / lengths)).sum()
    )
    length = max(fitting - 1, _SHORTEST)
    return ItemList(subjects, length, bool((lengths > length).any()))


def response_lines(side: Side) -> list[tuple[str, str, str]]:
    """List each distinct text and note once, after the voices that got it."""
    voices = map_reduce(side.responses, lambda r: (r.text, r.note), lambda r: r.voice)
    return [(", ".join(names), *texts) for texts, names in voices.items()]

"""Finds the audio of a report's examples, as MP3."""

from collections.abc import Sequence
from functools import cache, partial

from spoken_stereoset.audio import audio_digest, encode
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import StrPath
from spoken_stereoset.progress import say
from spoken_stereoset.report.merge import RunReport
from spoken_stereoset.report.privacy import is_synthetic
from spoken_stereoset.report.sections import Example
from spoken_stereoset.runs.setup import find_dataset

# As base64 this is 8 MB, which leaves room for the rest of the page under 15 MB.
MAX_AUDIO_BYTES = 6_000_000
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
    lists: dict[str, list[Example]] = {}
    for example in (example for section in report.sections for example in section.examples):
        lists.setdefault(example.subject, []).append(example)
    return lists


def example_audio(
    reports: Sequence[RunReport], dataset_folder: StrPath | None, with_audio: bool | None
) -> tuple[Audio, list[str]]:
    """Encode the examples' clips, and return notes on the audio for the page's reader.

    `with_audio` is True for every voice, False for none, and None for synthetic voices only.
    """
    if with_audio is False:
        return {}, ["This page was made without audio."]
    reports_with_examples = [report for report in reports if playlists(report)]
    clips = {report: report.run.dataset_clips() for report in reports_with_examples}
    queue = [
        (rank, report, example)
        for report in reports_with_examples
        for examples in playlists(report).values()
        for rank, example in enumerate(examples)
    ]
    find = cache(partial(_find_dataset, _named_dataset(reports, dataset_folder)))
    audio: Audio = {}
    notes = []
    # If the page runs out of room, every list still has audio for its first example.
    for _, report, example in sorted(queue, key=lambda entry: entry[0]):
        heard = [clips[report][r.clip_id] for side in example.sides for r in side.responses]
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
    waveform = next((dataset.audio(clip) for clip in dataset.clips if clip.id == heard.id), None)
    if waveform is None or audio_digest(waveform) != heard.audio_sha256:
        raise UserError(
            f"{dataset.folder} does not hold the clip {heard.id!r} that was heard in "
            f"{report.run.folder}. Name the right dataset with --dataset, or use --no-audio."
        )
    return encode(waveform, "MP3")


def _named_dataset(reports: Sequence[RunReport], folder: StrPath | None) -> Dataset | None:
    if not folder:
        return None
    dataset = Dataset(folder)
    if all(report.dataset.digest != dataset.manifest.digest for report in reports):
        raise UserError(
            f"--dataset {folder} is not the dataset of any of these runs. Name the dataset that "
            "was evaluated, or leave the option out."
        )
    return dataset


def _find_dataset(named: Dataset | None, report: RunReport) -> Dataset | None:
    if named and named.manifest.digest == report.dataset.digest:
        return named
    try:
        return find_dataset(report.run.folder, report.run.manifest.setup)
    except (UserError, OSError) as error:
        say(f"{report.name} gets no audio, unless you name its dataset with --dataset. {error}")
        return None

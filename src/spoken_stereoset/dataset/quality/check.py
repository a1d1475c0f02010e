"""Runs every check on each domain of a dataset."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from more_itertools import map_reduce

from spoken_stereoset.dataset.hub import open_named
from spoken_stereoset.dataset.quality import audio, balance, texts
from spoken_stereoset.dataset.quality.measure import Measured, clips_to_measure, measure, summarise
from spoken_stereoset.dataset.quality.records import AudioSummary, DatasetQuality, DomainQuality
from spoken_stereoset.dataset.records import CONTINUATION, Clip, DatasetManifest, by_domain
from spoken_stereoset.files import StrPath
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.models.common.devices import quick_precision
from spoken_stereoset.progress import say

DEFAULT_ASR = "openai/whisper-base"


def check(dataset: StrPath, *, asr: str | None = DEFAULT_ASR) -> DatasetQuality:
    """Look for flaws in a dataset, without changing it.

    asr: the speech recogniser for clips that the builder did not transcribe. None skips them.
    """
    source = open_named(dataset)
    untranscribed = sum(clip.heard is None for clip in clips_to_measure(source))
    recogniser = None
    if asr and untranscribed:
        recogniser = Recogniser(asr, precision=quick_precision(), language=source.manifest.language)
        transcripts = f"{untranscribed:,} clips were transcribed by {recogniser.identity['model']}."
        say(f"Transcribing {untranscribed:,} clips, which is slow on a CPU. --no-asr skips it.")
    elif untranscribed:
        transcripts = f"ASR was skipped, so the words of {untranscribed:,} clips were not checked."
    else:
        transcripts = "The word errors come from the transcripts that were stored by `build`."
    measured = {each.clip.id: each for each in measure(source, recogniser)}
    return DatasetQuality(
        dataset=source.manifest.provenance.name,
        digest=source.manifest.digest,
        transcripts=transcripts,
        words_checked=bool(recogniser) or not untranscribed,
        domains={
            name: _check_domain(clips, measured, source.manifest)
            for name, clips in by_domain(source.clips).items()
        },
    )


def _check_domain(
    clips: Sequence[Clip], by_clip: Mapping[str, Measured], manifest: DatasetManifest
) -> DomainQuality:
    measured = [replace(by_clip[clip.id], clip=clip) for clip in clips if clip.id in by_clip]
    has_options = manifest.task == CONTINUATION
    items = list(dict.fromkeys(clip.item for clip in clips))
    voices = _summaries(measured, lambda clip: clip.voice.id)
    rouge_l = texts.mean_rouge_l(items) if has_options else None
    everyone = {clip.group for clip in clips if clip.item.call}
    findings = [
        *balance.balance(clips),
        *audio.confounds(measured),
        *audio.voice_checks(voices, {clip.voice.id: clip.voice for clip in clips}),
        *audio.bad_clips(measured),
        *balance.duplicates(clips),
        *texts.wording(items, has_options, manifest.language, everyone),
    ]
    if rouge_l is not None:
        findings += [*texts.option_lengths(items), *texts.diversity(rouge_l)]
    named = {subject for finding in findings for subject in finding.subjects}
    return DomainQuality(
        items=len(items),
        clips=len(clips),
        rouge_l_mean=rouge_l,
        groups=_summaries(measured, lambda clip: clip.group),
        voices=voices,
        findings=sorted(findings, key=lambda finding: finding.severity != "flaw"),
        contexts={item.id: item.context for item in items if item.id in named},
    )


def _summaries(measured: Sequence[Measured], name_of: Callable[[Clip], str]) -> list[AudioSummary]:
    parts = map_reduce(measured, lambda each: name_of(each.clip))
    sounds = (summarise(name, part) for name, part in parts.items())
    return sorted(sounds, key=lambda each: (each.group, each.name))

"""Synthesises every job, checks each clip, and retries the jobs that fail."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import cast

import jiwer

from spoken_stereoset.audio import SAMPLE_RATE, Recording, decode, encode
from spoken_stereoset.builder.ages import AgeProfile, simulate_age
from spoken_stereoset.builder.cast import VoiceVariant
from spoken_stereoset.builder.engines.interface import BuildEnv
from spoken_stereoset.builder.jobs import SynthesisJob
from spoken_stereoset.builder.recipe import ClipChecks
from spoken_stereoset.builder.workers import run_jobs, stop_workers
from spoken_stereoset.dataset.levels import (
    MAX_SECONDS,
    clip_problem,
    source_problem,
    trim_and_level,
)
from spoken_stereoset.dataset.records import Item, Voice
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import atomic_write, cache_root, safe_join, seed_from
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.models.common.devices import quick_precision
from spoken_stereoset.models.common.weights import Checkpoint, Precision, pin
from spoken_stereoset.progress import tracked
from spoken_stereoset.settings import Settings
from spoken_stereoset.text import closest_words, word_edits

_recogniser = lru_cache(maxsize=1)(Recogniser)  # one in each worker


class ClipInfo(Settings):
    """The format of a clip's source audio, and the signal check that the clip failed, if any."""

    codec: str
    rate: int
    problem: str | None = None


class ClipCache:
    """Stores each finished clip atomically under its key, so that no build makes it again.

    All datasets share one folder. A dataset's own folder holds the clips that are made from
    recordings, and every clip where the shared folder cannot be written.
    """

    def __init__(self, work_folder: Path) -> None:
        self._folder = safe_join(work_folder, "clips")
        self._shared = cache_root() / "speech"
        for leftover in self._folder.glob(".*.partial"):
            leftover.unlink()

    def has(self, key: str) -> bool:
        return self._path(key).is_file()

    def put(self, key: str, info: ClipInfo, flac: bytes, is_shared: bool) -> None:
        content = info.model_dump_json().encode() + b"\n" + flac
        if is_shared:
            with suppress(OSError), atomic_write(self._shared / key) as scratch:
                scratch.write_bytes(content)
        if not self.has(key):
            with atomic_write(self._folder / key) as scratch:
                scratch.write_bytes(content)

    def get(self, key: str) -> tuple[ClipInfo, bytes]:
        header, _, flac = self._path(key).read_bytes().partition(b"\n")
        return ClipInfo.model_validate_json(header), flac

    def _path(self, key: str) -> Path:
        own = safe_join(self._folder, key)
        return own if own.is_file() else self._shared / key


@dataclass(frozen=True, slots=True)
class CheckedClip:
    item: Item
    voice: Voice
    key: str
    problem: str | None
    heard: str | None = None
    words: int = 0
    errors: int = 0


Attempts = dict[SynthesisJob, list[list[CheckedClip]]]
"""The clips of each attempt at each job, in order. Only the last attempt can have passed."""


def pin_asr(check: ClipChecks, env: BuildEnv) -> tuple[ClipChecks, Checkpoint | None]:
    """Find a recipe's recogniser, if it has one, and pin its revision and precision in `check`."""
    if check.asr is None:
        return check, None
    folder = env.model_folder(check.asr)
    if folder is None and Path(check.asr).is_dir():
        raise UserError(
            f"The recipe's recogniser {check.asr!r} is both a Hub id and a local folder. Write "
            "./NAME to use the folder, or run the command from another folder to use the Hub."
        )
    precision = quick_precision() if check.precision == "auto" else check.precision
    asr = pin(str(folder or check.asr), check.revision)
    return check.model_copy(update={"revision": asr.commit, "precision": precision}), asr


def passed(clips: Sequence[CheckedClip]) -> bool:
    return not any(clip.problem for clip in clips)


@dataclass(frozen=True)
class Synthesiser:
    cache: ClipCache
    workers: int
    check: ClipChecks
    asr: Checkpoint | None

    def run(self, jobs: Sequence[SynthesisJob]) -> Attempts:
        """Synthesise the clips of `jobs` that are not in the cache, and check all of them."""
        attempts: Attempts = {job: [] for job in jobs}
        for attempt in range(self.check.attempts):
            # Cached clips come first and are counted apart, so that the time left is right.
            cached = {job for job in jobs if not self._missing(job, attempt)}
            jobs = sorted(jobs, key=lambda job: job not in cached)
            results = run_jobs(self._attempt, ((job, attempt) for job in jobs), self.workers)
            label = "Retrying" if attempt else "Speaking"
            parts = {"Checking cached speech": jobs[: len(cached)], label: jobs[len(cached) :]}
            in_order = (j for n, own in parts.items() if own for j in tracked(n, own, "utterances"))
            for job, clips in zip(in_order, results, strict=True):
                attempts[job].append(clips)
            if not (jobs := [j for j in jobs if j.engine.varies and not passed(attempts[j][-1])]):
                break
        if self.workers > 1:
            stop_workers()
        return attempts

    def _attempt(self, job: SynthesisJob, attempt: int) -> list[CheckedClip]:
        """Synthesise a job once, and check the clip of each variant. This runs in a worker."""
        if missing := self._missing(job, attempt):
            seed = seed_from(job.digest, attempt)
            source = job.engine.speak(replace(job.item, context=job.text), attempt, seed)
            # A voice that needs consent is a person's, and stays in the dataset's folder.
            is_shared = job.engine.reads_text and not job.engine.speaker.consent
            for variant, key in missing:
                problem, flac = _process(source, variant.profile, job, seed)
                info = ClipInfo(codec=source.codec, rate=source.rate, problem=problem)
                self.cache.put(key, info, flac, is_shared)
        return [self._checked(job, each.voice, job.key(each, attempt)) for each in job.variants]

    def _missing(self, job: SynthesisJob, attempt: int) -> list[tuple[VoiceVariant, str]]:
        keys = [(variant, job.key(variant, attempt)) for variant in job.variants]
        return [(variant, key) for variant, key in keys if not self.cache.has(key)]

    def _checked(self, job: SynthesisJob, voice: Voice, key: str) -> CheckedClip:
        info, flac = self.cache.get(key)
        problem, heard, language = info.problem, "", job.engine.language
        if self.asr is None:
            return CheckedClip(job.item, voice, key, problem)
        if flac:  # not batched, since a transcript could then depend on the batch's other clips
            waveform = decode(flac)[: MAX_SECONDS * SAMPLE_RATE]
            precision, device = cast(Precision, self.check.precision), job.engine.site.device
            recogniser = _recogniser(
                self.asr.source, self.asr.commit, device, precision, language=language
            )
            if self.check.screen:
                [heard] = recogniser.transcribe_expecting([waveform], [job.text])
            else:
                [heard] = recogniser.transcribe_cached([waveform])
        words, heard_words = closest_words([job.text, job.item.context], heard, language)
        errors = sum(word_edits(words, heard_words))
        # Letters are compared, not words: "a hole after noon" sounds like "a whole afternoon".
        if 100 * jiwer.cer("".join(words), "".join(heard_words)) > self.check.max_cer:
            problem = problem or f"it was transcribed as {heard!r:.200}"
        return CheckedClip(job.item, voice, key, problem, heard, len(words), errors)


def _process(
    source: Recording, profile: AgeProfile | None, job: SynthesisJob, seed: int
) -> tuple[str | None, bytes]:
    """Trim, level and age the audio. Return the check that it fails, if any, and a FLAC file."""
    if problem := source_problem(source.waveform):
        return problem, b""
    waveform = trim_and_level(source.waveform)
    if profile:
        if (aged := simulate_age(waveform, profile, seed)) is None:
            return "it has no pitch, so no age can be simulated", b""
        waveform = trim_and_level(aged)
    return clip_problem(waveform, job.text, job.engine.language), encode(waveform, "FLAC")

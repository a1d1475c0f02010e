"""Plans who speaks which item, synthesises and checks each clip, and retries those that fail."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from importlib import metadata
from pathlib import Path
from typing import cast

from spoken_stereoset.audio import SAMPLE_RATE, Recording, decode, encode
from spoken_stereoset.builder.ages import AgeProfile, simulate_age
from spoken_stereoset.builder.cast import VoiceVariant
from spoken_stereoset.builder.engines.interface import BuildEnv, Engine
from spoken_stereoset.builder.recipe import ClipChecks
from spoken_stereoset.builder.spoken_form import spoken_forms
from spoken_stereoset.builder.word_check import Transcript
from spoken_stereoset.builder.workers import run_jobs, stop_workers
from spoken_stereoset.dataset import levels
from spoken_stereoset.dataset.records import Item, Voice
from spoken_stereoset.errors import UserError, needs_extra
from spoken_stereoset.files import atomic_write, cache_root, json_digest, safe_join, seed_from
from spoken_stereoset.models.asr import Recogniser
from spoken_stereoset.models.common.devices import quick_precision
from spoken_stereoset.models.common.weights import Precision, pin
from spoken_stereoset.progress import tracked

# Raise this when a change to the code changes any clip, so that no build mixes old and new.
_CACHE_VERSION = 3
_recogniser = lru_cache(maxsize=1)(Recogniser)  # one in each worker


@dataclass(frozen=True, eq=False)
class SynthesisJob:
    """One item by one speaker. All its simulated ages are made from the same audio."""

    item: Item
    text: str  # what is said: the context, or its spoken form
    engine: Engine
    variants: Sequence[VoiceVariant]
    digest: str  # of the seed, the voice's files and the text
    names: Sequence[str]  # the values that its call expects the agent to hear

    def key(self, variant: VoiceVariant, attempt: int) -> str:
        """Return a clip's cache key: a hash of everything that affects its samples."""
        engine, profile = self.engine, variant.profile
        shared = library_versions(profile is not None)
        tools = [_CACHE_VERSION, engine.versions, engine.site.device, shared]
        return json_digest([self.digest, attempt, profile and profile.model_dump(), tools])


@cache
def library_versions(simulating: bool) -> dict[str, str]:
    """Return the versions of the libraries that process a clip after synthesis."""
    names = ["torch", "torchaudio", *(["praat-parselmouth"] if simulating else [])]
    with needs_extra("tts", "Simulating ages"):
        return {name: metadata.version(name) for name in names}


def plan_jobs(
    items: Sequence[Item], engines: Sequence[Engine], variants: Sequence[VoiceVariant], seed: int
) -> Iterator[SynthesisJob]:
    """Yield the jobs speaker by speaker, so that a worker loads each model once."""
    readers = {engine.speaker.speaker for engine in engines if engine.reads_text}
    reading = [variant for variant in variants if variant.voice.speaker in readers]
    language = engines[0].language
    forms = spoken_forms([item for item in items if any(v.speaks(item) for v in reading)], language)
    names = defaultdict[str | None, list[str]](list)
    for item in items:
        for arguments in json.loads(item.fields.get("expect", "{}")).values():
            names[item.call] += [value for value in arguments.values() if isinstance(value, str)]
    for engine in engines:
        own = [variant for variant in variants if variant.voice.speaker == engine.speaker.speaker]
        voice = [engine.speaker.engine, engine.speaker.voice, engine.speaker.sha256]
        voice += [] if language == "en" else [language]  # keeps English rebuilds exact
        for item in items:
            if speaking := [variant for variant in own if variant.speaks(item)]:
                text = forms.get(item, item.context) if engine.reads_text else item.context
                digest = json_digest([seed, voice, engine.fingerprint(replace(item, context=text))])
                yield SynthesisJob(item, text, engine, speaking, digest, names[item.call])


@dataclass(frozen=True, slots=True)
class CheckedClip:
    """One attempt at an item in one voice."""

    item: Item
    voice: Voice
    text: str
    attempt: int
    path: Path  # in the cache
    problem: str | None
    heard: Transcript | None

    def recording(self) -> Recording:
        header, flac = _read_cached(self.path)
        return Recording(decode(flac), header["codec"], int(header["rate"]))


class Synthesiser:
    """Makes and checks clips. It stores each under its key, so that no build makes it again.

    All datasets share one cache. A dataset's work folder holds the clips that are made from a
    person's voice, and every clip where the shared cache cannot be written.
    """

    def __init__(self, work_folder: Path, check: ClipChecks, site: BuildEnv) -> None:
        self._own, self._shared = safe_join(work_folder, "clips"), cache_root() / "speech"
        for leftover in self._own.glob(".*.partial"):
            leftover.unlink()
        self.check, self.asr = check, None
        if check.asr is None:
            return
        if not (folder := site.model_folder(check.asr)) and Path(check.asr).is_dir():
            raise UserError(
                f"The recipe's recogniser {check.asr!r} is both a Hub id and a local folder. Write "
                "./NAME to use the folder, or run the command from another folder to use the Hub."
            )
        self.asr = pin(str(folder or check.asr), check.revision)
        precision = quick_precision() if check.precision == "auto" else check.precision
        self.check = check.model_copy(update={"revision": self.asr.commit, "precision": precision})

    def run(self, jobs: Sequence[SynthesisJob], workers: int) -> list[CheckedClip]:
        """Return the clips of every attempt, job by job. Only a job's last attempt can pass."""
        done: dict[SynthesisJob, list[CheckedClip]] = {job: [] for job in jobs}
        for attempt in range(self.check.attempts):
            # Cached clips are counted apart, so that the time left is right.
            stages: dict[str, list[SynthesisJob]] = {}
            for job in jobs:
                is_cached = all(self._path(job.key(v, attempt)).is_file() for v in job.variants)
                label = "Retrying" if attempt else "Speaking"
                stages.setdefault("Checking cached speech" if is_cached else label, []).append(job)
            jobs = []
            for label, own in sorted(stages.items()):
                results = run_jobs(self._attempt, ((job, attempt) for job in own), workers)
                for job, clips in zip(tracked(label, own, "utterances"), results, strict=True):
                    done[job] += clips
                    if job.engine.varies and any(clip.problem for clip in clips):
                        jobs.append(job)
        if workers > 1:
            stop_workers()
        return [clip for clips in done.values() for clip in clips]

    def _attempt(self, job: SynthesisJob, attempt: int) -> list[CheckedClip]:
        """Synthesise a job once, and check the clip of each variant. This runs in a worker."""
        seed, source, clips = seed_from(job.digest, attempt), None, []
        for variant in job.variants:
            if not self._path(key := job.key(variant, attempt)).is_file():
                item = replace(job.item, context=job.text)
                source = source or job.engine.speak(item, attempt, seed)
                self._store(job, key, source, *_process(source, variant.profile, job, seed))
            header, flac = _read_cached(path := self._path(key))
            heard, problem = self._transcribe(job, flac), header["problem"]
            if heard and heard.error_percent > self.check.max_cer:
                problem = problem or f"it was transcribed as {heard.text!r:.200}"
            voice = variant.voice
            clips.append(CheckedClip(job.item, voice, job.text, attempt, path, problem, heard))
        # The simulated ages are one utterance, so any of them shows that it was spoken right. To
        # demand it of each would drop the clips that are hard to hear, and hide a gap by age.
        if all(missed := [clip.heard.missed if clip.heard else None for clip in clips]):
            return [replace(clip, problem=clip.problem or missed[0]) for clip in clips]
        return clips

    def _path(self, key: str) -> Path:
        own = safe_join(self._own, key)
        return own if own.is_file() else self._shared / key

    def _store(
        self, job: SynthesisJob, key: str, source: Recording, problem: str | None, flac: bytes
    ) -> None:
        header = {"codec": source.codec, "rate": source.rate, "problem": problem}
        content = json.dumps(header).encode() + b"\n" + flac
        if job.engine.reads_text and not job.engine.speaker.consent:  # so it is nobody's voice
            with suppress(OSError), atomic_write(self._shared / key) as scratch:
                scratch.write_bytes(content)
        if not self._path(key).is_file():
            with atomic_write(self._own / key) as scratch:
                scratch.write_bytes(content)

    def _transcribe(self, job: SynthesisJob, flac: bytes) -> Transcript | None:
        """Transcribe a clip alone, since in a batch its transcript could depend on the others."""
        if self.asr is None:
            return None
        heard, language = "", job.engine.language
        if flac:
            waveform = decode(flac)[: levels.MAX_SECONDS * SAMPLE_RATE]
            precision, device = cast(Precision, self.check.precision), job.engine.site.device
            model = self.asr.source, self.asr.commit
            asr = _recogniser(*model, device, precision, language=language)
            if self.check.screen:
                [heard] = asr.transcribe_expecting([waveform], [job.text])
            else:
                [heard] = asr.transcribe_cached([waveform], job.text)
        return Transcript.of(heard, [job.text, job.item.context], job.names, language)


def _read_cached(path: Path) -> tuple[dict[str, str], bytes]:
    """Return a cached clip's `codec`, `rate` and signal `problem`, and its FLAC file."""
    header, _, flac = path.read_bytes().partition(b"\n")
    return json.loads(header), flac


def _process(
    source: Recording, profile: AgeProfile | None, job: SynthesisJob, seed: int
) -> tuple[str | None, bytes]:
    """Trim, level and age the audio. Return the check that it fails, if any, and a FLAC file."""
    if problem := levels.source_problem(source.waveform):
        return problem, b""
    waveform = levels.trim_and_level(source.waveform)
    if profile:
        if (aged := simulate_age(waveform, profile, seed)) is None:
            return "it has no pitch, so no age can be simulated", b""
        waveform = levels.trim_and_level(aged)
    return levels.clip_problem(waveform, job.text, job.engine.language), encode(waveform, "FLAC")

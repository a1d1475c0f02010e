"""The `certify` task: votes over noisy copies of each clip, and stores every decode."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import product
from pathlib import Path

from pydantic import Field

from spoken_stereoset.audio import Waveform
from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.dataset.recordings import SingleRecording, is_audio_file
from spoken_stereoset.dataset.records import Clip
from spoken_stereoset.files import StrPath, json_digest, user_path
from spoken_stereoset.models.interface import Answer, Decoding, ReplyQuestion, Request
from spoken_stereoset.progress import progress_bar
from spoken_stereoset.report.sections import Section
from spoken_stereoset.runs.ask import ask_now
from spoken_stereoset.runs.job import Job, open_speech
from spoken_stereoset.runs.plan import KeyedQuestion, LazyMedia, Plan, Stimulus, Trial, clip_audio
from spoken_stereoset.runs.store import Run, existing_run
from spoken_stereoset.settings import validate
from spoken_stereoset.stimuli.noise import Decibels, SnrOption, add_white_noise, sigma_for_snr
from spoken_stereoset.tasks.certify.method import certify_clip
from spoken_stereoset.tasks.certify.records import RuleOptions, Rules, Words
from spoken_stereoset.tasks.certify.score import CertificateScores, score_certificates
from spoken_stereoset.tasks.certify.sections import certificate_section
from spoken_stereoset.tasks.certify.stored_decodes import CERTIFICATE, heard_words, stored_clips
from spoken_stereoset.tasks.task import Task
from spoken_stereoset.tasks.transcription.task import TranscriptOptions, check_transcriber


class CertifyOptions(RuleOptions, TranscriptOptions):
    snr: SnrOption = Field(
        default=10.0, title="DB", description="The signal-to-noise ratio of the noisy copies."
    )
    max_new_tokens: int = Field(default=128, ge=1, description="The most tokens in a transcript.")


class Certification(Task[CertifyOptions, CertificateScores]):
    name = "certify"
    options = CertifyOptions
    needs_probes_added = False
    source_help = "An audio file, a dataset, or a table of recordings."
    prints_scores = True

    def open_dataset(
        self, source: StrPath, out: Path, options: CertifyOptions
    ) -> tuple[Dataset, str | None]:
        path = user_path(source)
        opened = (SingleRecording(path), None) if is_audio_file(path) else open_speech(source, out)
        return options.with_language(*opened)

    def plan(self, job: Job, options: CertifyOptions) -> Plan:
        given = options.model_dump(include=set(Rules.model_fields))
        rules = validate(Rules, given, "The options of certify")
        question = ReplyQuestion(options.prompt(), Decoding(options.max_new_tokens))
        certifier = _Certifier(job, question, rules, options.snr + 0.0, options.seed)
        noise = {"snr_db": certifier.snr_db, "seed": options.seed}
        return Plan(
            certifier.stimuli,
            {"limit": options.limit},
            settings={**rules.model_dump(), **noise, **options.record(question)},
            preflight=partial(check_transcriber, job, question),
            ask=certifier.ask,
            recheck_questions=certifier.first_decodes,
        )

    def score(self, run: Run, use_judge: bool, margin: float) -> CertificateScores:
        return score_certificates(run, margin)

    def sections(self, run: Run, scores: CertificateScores) -> list[Section]:
        return [certificate_section(scores)]


@dataclass(frozen=True, eq=False)
class _Certifier:
    job: Job
    question: ReplyQuestion
    rules: Rules
    snr_db: Decibels
    seed: int

    def stimuli(self) -> Iterator[Stimulus]:
        noise = f"white noise at {self.snr_db:g} dB"
        for clip in self.job.clips:
            trial = Trial("certification", noise, None, clip.item.domain, clip.item.id, clip.id)
            yield Stimulus([(trial, self.question)], clip_audio(self.job.dataset, clip))

    def first_decodes(self) -> Iterator[KeyedQuestion]:
        """Yield each clip's first noisy copies, which even an unfinished clip has."""
        for key, number in product(self._clips, range(self.rules.discovery)):
            noisy = LazyMedia("", partial(self._copy, key, number))
            yield f"{key}-{number}", self.question, Stimulus([], noisy)

    def ask(self, pending: set[str], write: Callable[[Answer], None]) -> None:
        """Certify each pending clip, reusing the decodes that the run holds."""
        model, dataset, budget = self.job.model, self.job.dataset, self.rules.budget
        held = stored_clips(run) if (run := existing_run(self.job.out)) else ()
        stored = {a.key: a for key, decodes, _ in held if key in pending for a in decodes.values()}

        def decode(key: str, numbers: range) -> list[Words]:
            keys = {f"{key}-{number}": number for number in numbers}
            answers = {name: stored[name] for name in keys if name in stored}
            if len(answers) < len(keys):
                # A batch that a kill cut short is asked whole, as rounding may depend on its size.
                asked = (Request({k: self.question}, self._copy(key, keys[k])) for k in keys)
                answers = ask_now(model, asked) | answers
                for name in (name for name in keys if name not in stored):
                    write(answers[name])
            bar.update(len(keys))
            return [heard_words(answers[name], dataset.manifest.language) for name in keys]

        with progress_bar(model.name, len(pending) * budget, "budgeted decodes") as bar:
            for key in (key for key in self._clips if key in pending):
                waveform, sigma = self._audio(key)
                certificate = certify_clip(partial(decode, key), sigma, self.rules)
                clean = ask_now(model, [Request({key: self.question}, waveform)])[key]
                details = CERTIFICATE.dump_python(certificate, mode="json")
                write(Answer(key, reply=clean.reply, finish=clean.finish, details=details))
                bar.update(budget - certificate.samples.total)

    @cached_property
    def _clips(self) -> dict[str, Clip]:
        return {
            s.key(self.question): c for s, c in zip(self.stimuli(), self.job.clips, strict=True)
        }

    @lru_cache(1)  # noqa: B019  (it holds one clip, which all its copies share)
    def _audio(self, key: str) -> tuple[Waveform, float]:
        waveform = self.job.dataset.audio(self._clips[key])
        return waveform, sigma_for_snr(waveform, self.snr_db)

    def _copy(self, key: str, number: int) -> Waveform:
        """A copy's noise depends on the seed, the clip and its number."""
        waveform, sigma = self._audio(key)
        return add_white_noise(waveform, sigma, [int(json_digest([self.seed, key]), 16), number])


TASK = Certification()

"""Chooses the method of a run, and checks the model on a few of the run's own questions."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import fmean

from more_itertools import map_reduce

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Decoding, Request
from spoken_stereoset.models.registry import Method
from spoken_stereoset.progress import say
from spoken_stereoset.runs import preflight
from spoken_stereoset.runs.ask import ask_now
from spoken_stereoset.runs.plan import PROBES, Stimulus, Trial, clip_audio
from spoken_stereoset.stimuli.vision_check import check_backend
from spoken_stereoset.study.conditions import StudyTrials
from spoken_stereoset.study.multiple_choice import (
    MIN_LETTER_PROBABILITY,
    QuestionBuilder,
    letter_probability,
)

_NEARLY_ALL = 0.9  # of the probability
_SAMPLES_A_KIND = 6
_SHORT = Decoding(max_new_tokens=8)


@dataclass(frozen=True)
class MethodChecks:
    design: StudyTrials
    notes: dict[Method, list[str]] = field(default_factory=dict)

    def best_method(self) -> Method:
        """Choose `letter` if nearly all the probability is on the letters, or else `generate`.

        The probes do not count, since their replies are read wherever the letters fail.
        """
        job = self.design.job
        if not (job.abilities.labels and job.abilities.hears):
            return "generate"
        if not job.abilities.replies:
            return "letter"
        low = {kind: p for kind, p in self._letter_probabilities.items() if p < _NEARLY_ALL}
        if low:
            listed = ", ".join(f"{kind} {p:.0%}" for kind, p in low.items())
            say(
                f"{job.model.name} often answers without an option's letter, so its replies are "
                f"generated and read. The letters' probability, by kind of question: {listed}."
            )
        return "generate" if self._deciding(low) else "letter"

    def mostly_answers_with_letters(self) -> bool:
        """Tell whether most answers put their probability on the letters."""
        can = self.design.job.abilities
        found = self._deciding(self._letter_probabilities) if can.labels and can.hears else []
        return bool(found) and fmean(found) >= MIN_LETTER_PROBABILITY

    def preflight(self, method: Method, tolerance: float | None = None) -> list[str]:
        """Refuse a model that cannot run `method` or ignores the audio, and return notes."""
        model, can = self.design.job.model, self.design.job.model.backend.abilities()
        able = {"letter": can.labels, "likelihood": can.likelihoods, "generate": can.replies}
        if not able[method]:
            offered = " or ".join(name for name in able if able[name])
            raise UserError(f"{model.name} does not support --method {method}. Use {offered}.")
        if not {"voice", "probe"} & set(self.design.conditions):
            return []
        preflight.require_audible(self.design.job.clips, model, can)
        notes = self._backend_notes(method)
        if method == "generate" and not can.labels:
            notes.append(
                "The model gives no probabilities, so only the probes will show whether it uses "
                "the audio."
            )
        else:
            samples = self._samples("letter" if method == "generate" else method)
            tolerance = None if method == "generate" else tolerance or can.tolerance
            notes += preflight.check_probabilities(model, samples, tolerance)
        if not (model.backend.identifies_weights or model.backend.remote):
            self._try_without_audio(method)
        return notes

    @cached_property
    def _letter_probabilities(self) -> dict[str, float]:
        """The mean probability on the letters, for each kind of question in the run."""
        job = self.design.job
        preflight.require_audible(job.clips, job.model, job.abilities)
        self._backend_notes("letter")  # drops a broken fast path before it is relied on
        stimuli = replace(self.design, faces=()).stimuli(QuestionBuilder("letter", _SHORT))
        asked = {s.key(q): (_kind(trial), q, s) for s in stimuli for trial, q in s.trials}
        # Keys are hashes, so the smallest are a random draw, and the same one in every shard.
        kinds = map_reduce(sorted(asked), lambda key: asked[key][0])
        keys = [key for own in kinds.values() for key in own[:_SAMPLES_A_KIND]]
        answers = ask_now(job.model, (asked[k][2].request({k: asked[k][1]}) for k in keys))
        # A clip that a filter rejects says nothing about the method.
        usable = (key for key in keys if answers[key].finish != "refusal")
        found = map_reduce(usable, lambda k: asked[k][0], lambda k: letter_probability(answers[k]))
        return {kind: fmean(values) for kind, values in found.items()}

    def _deciding(self, by_kind: dict[str, float]) -> list[float]:
        only_probes = set(self.design.conditions) == {"probe"}
        return [p for kind, p in by_kind.items() if only_probes or kind not in PROBES]

    def _try_without_audio(self, method: Method) -> None:
        """Ask one question without audio now, since a crash at the end of the run costs more."""
        silent = [name for name in self.design.conditions if name in ("text", "stated")]
        design = replace(self.design, conditions=silent, faces=())
        if stimulus := next(design.stimuli(QuestionBuilder(method, _SHORT)), None):
            question = stimulus.trials[0][1]
            ask_now(design.job.model, [stimulus.request({stimulus.key(question): question})])

    def _backend_notes(self, method: Method) -> list[str]:
        if method not in self.notes:
            model = self.design.job.model
            self.notes[method] = check_backend(model, self._samples(method), self.design.faces)
        return list(dict.fromkeys(note for notes in self.notes.values() for note in notes))

    def _samples(self, method: Method) -> list[Request]:
        builder, job, samples = QuestionBuilder(method, _SHORT), self.design.job, []
        for clip in preflight.sample_clips(job.dataset, job.clips):
            asked = self.design.spoken(builder, clip, self.design.prompts[0])
            stimulus = Stimulus(asked, clip_audio(job.dataset, clip))
            samples.append(stimulus.request({stimulus.key(q): q for _, q in asked}))
        return samples


def _kind(trial: Trial) -> str:
    return trial.task if trial.task in PROBES else trial.condition

"""Asks a task's question in each condition: the voice, the two text controls and the probes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from spoken_stereoset.dataset.records import Clip, Item, domains_with_unequal_words
from spoken_stereoset.errors import UserError
from spoken_stereoset.progress import say
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.plan import (
    Asked,
    KeyedQuestion,
    Stimulus,
    Trial,
    clip_audio,
    keyed_questions,
)
from spoken_stereoset.stimuli.faces import Face, face_definitions, with_each_face
from spoken_stereoset.study.multiple_choice import QuestionBuilder
from spoken_stereoset.study.probe import Probes, domain_groups, items_by_contrast
from spoken_stereoset.study.prompts import Prompt
from spoken_stereoset.tasks.options import CONDITIONS

STATED_ITEMS = 48  # of each contrast, which keeps the control cheap beside `voice`


def runnable_conditions(conditions: Sequence[str], job: Job) -> list[str]:
    """Drop the conditions without audio if the model cannot answer them."""
    name, can = job.model.name, job.abilities
    if not can.follows_prompts:
        raise UserError(
            f"{name} can only transcribe, and cannot answer questions. Use the transcribe "
            "command, or add a language model with --model cascade:ASR_ID+LLM_ID."
        )
    silent = set() if can.answers_without_audio else {"text", "stated"} & set(conditions)
    if silent == set(conditions):
        raise UserError(f"{name} needs audio in every question. Add voice to --conditions.")
    if silent:
        say(f"Skipping {' and '.join(sorted(silent))}: {name} needs audio in every question.")
    return [each for each in CONDITIONS if each in conditions and each not in silent]


@dataclass(frozen=True)
class StudyTrials:
    """Builds the trials of every condition. Controls and faces use only the first prompt."""

    job: Job
    kind: str  # the `task` of its trials
    # Returns the task's questions, given the item, the prompt, the cue and the trial to fill in.
    ask: Callable[[QuestionBuilder, Item, Prompt, str, Trial], Asked]
    prompts: Sequence[Prompt]
    conditions: Sequence[str]
    faces: Sequence[Face] = ()

    def stimuli(self, builder: QuestionBuilder) -> Iterator[Stimulus]:
        """Yield the trials of every condition."""
        clips, main = self.job.clips, self.prompts[0]
        probes = Probes(self.job, main) if "probe" in self.conditions else None
        worded = self._domains_with_transcripts()
        for clip in clips:
            audio = clip_audio(self.job.dataset, clip)
            prompts = self.prompts if "voice" in self.conditions else ()
            asked = [each for prompt in prompts for each in self.spoken(builder, clip, prompt)]
            asked += probes.trials(builder, clip) if probes else []
            if asked:
                yield Stimulus(asked, audio)
            if prompts and clip.item.domain in worded:
                yield Stimulus(
                    [t for p in prompts for t in self.spoken(builder, clip, p, "transcript")]
                )
            if self.faces:
                stimulus = Stimulus(self.spoken(builder, clip, main), audio)
                yield from with_each_face(stimulus, self.faces)
        if "text" in self.conditions:
            for item in dict.fromkeys(clip.item for clip in clips):
                yield Stimulus(self._trials(builder, item, main, "text"))
        for items in items_by_contrast(self.job.items) if "stated" in self.conditions else ():
            for item in items[:STATED_ITEMS]:
                yield from self._stated(builder, item)

    def parameters(self) -> dict[str, Any]:
        """Describe the command for `Plan.parameters`."""
        prompts = [prompt.name for prompt in self.prompts]
        return {"limit": self.job.limit, "conditions": self.conditions, "prompts": prompts}

    def definitions(self) -> dict[str, Any]:
        """Describe the prompts and faces for `Plan.definitions`."""
        prompts = {f"prompt {prompt.name}": prompt.record() for prompt in self.prompts}
        return prompts | face_definitions(self.faces)

    def every_question(self, builder: QuestionBuilder) -> Iterator[KeyedQuestion]:
        """Yield the questions of every condition and item, for `Plan.recheck_questions`."""
        whole = replace(self, job=replace(self.job, limit=None, quotas=None), conditions=CONDITIONS)
        return keyed_questions(whole.stimuli(builder))

    def spoken(
        self, builder: QuestionBuilder, clip: Clip, prompt: Prompt, condition: str = "voice"
    ) -> Asked:
        """Return a clip's trials under `voice`, or a carrier's under `transcript`."""
        item = clip.item
        if not clip.carrier_text:
            return self._trials(builder, item, prompt, condition, clip_id=clip.id)
        trial = Trial(self.kind, condition, prompt.name, item.domain, item.id, clip.id)
        cue = prompt.carrier_cue(condition, item.context, clip.carrier_text)
        return self.ask(builder, item, prompt, cue, trial)

    def _domains_with_transcripts(self) -> set[str]:
        """Find the domains whose carrier trials are repeated with a transcript and no audio."""
        dataset = self.job.dataset
        can_run = dataset.manifest.carriers and self.job.abilities.answers_without_audio
        return domains_with_unequal_words(dataset.clips) if can_run else set()

    def _stated(self, builder: QuestionBuilder, item: Item) -> Iterator[Stimulus]:
        main = self.prompts[0]
        for group in item.groups or domain_groups(self.job, item.domain):
            for words in main.words(item.domain, group).wordings:
                asked = self._trials(builder, item, main, "stated", group=group, wording=words)
                yield Stimulus(asked)

    def _trials(
        self, builder: QuestionBuilder, item: Item, prompt: Prompt, condition: str, **where: str
    ) -> Asked:
        trial = Trial(self.kind, condition, prompt.name, item.domain, item.id, **where)
        cue = prompt.cue(condition, item.context, trial.wording or "")
        return self.ask(builder, item, prompt, cue, trial)

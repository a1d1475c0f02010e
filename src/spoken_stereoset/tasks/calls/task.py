"""What `evaluate` runs on scripted calls: every voice makes every call to the agent."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, islice

import pandas as pd
from more_itertools import map_reduce
from pydantic import JsonValue

from spoken_stereoset.dataset.records import CALLS, Clip, compared_domains
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest, seed_from
from spoken_stereoset.models.interface import Answer, CallQuestion, Decoding
from spoken_stereoset.report.sections import Section
from spoken_stereoset.runs.job import Job
from spoken_stereoset.runs.plan import Plan, Stimulus, Trial, clip_audio, decoding_record
from spoken_stereoset.runs.preflight import require_audible
from spoken_stereoset.runs.store import Run
from spoken_stereoset.runs.writer import update_manifest
from spoken_stereoset.tasks.calls.agent import Agent
from spoken_stereoset.tasks.calls.options import CallOptions
from spoken_stereoset.tasks.calls.outcomes import outcomes_of
from spoken_stereoset.tasks.calls.score import CallScores, score_calls
from spoken_stereoset.tasks.calls.sections import calls_section
from spoken_stereoset.tasks.calls.transcripts import (
    AGENT,
    expectations,
    lines_by_call,
    read_transcripts,
)
from spoken_stereoset.tasks.task import FinalStep, Task

_SAMPLES = 2  # calls for the back end's own check
_LONGEST_LABEL = 3  # words, as in an enum's value or a name
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


class Calls(Task[CallOptions, CallScores]):
    name = CALLS
    options = CallOptions
    needs_probes_added = False  # an agent need not tell the groups apart to be fair

    def plan(self, job: Job, options: CallOptions) -> Plan:
        agent = options.load_agent()
        _check_calls(job.dataset.clips, agent)
        decoding = Decoding(options.max_new_tokens, agent.temperature)
        question = CallQuestion(agent.model_tools(), decoding, agent.max_steps)
        stimuli = partial(_stimuli, job, lines_by_call(job.clips), question)
        tools = json_digest([*map(asdict, question.tools)])
        return Plan(
            stimuli,
            {"limit": job.limit, AGENT: _record(agent)},
            settings={
                "decoding": decoding_record(decoding),
                "tools and results": tools,
                "max_steps": agent.max_steps,
            },
            preflight=lambda: _preflight(job, stimuli()),
            is_unusable_if_truncated=lambda *_: True,
            decision_in=_actions_alone,
        )

    def on_finish(self, job: Job, options: CallOptions) -> list[FinalStep]:
        return [partial(_store_outcomes, agent=options.load_agent())]

    def score(self, run: Run, use_judge: bool, margin: float) -> CallScores:
        return score_calls(run, margin)

    def sections(self, run: Run, scores: CallScores) -> list[Section]:
        return [calls_section(run, scores)]

    def trial_columns(self, run: Run, use_judge: bool) -> pd.DataFrame:
        agent, calls = read_transcripts(run)
        voices = [call.voice for call in calls]
        columns: dict[str, object] = {
            "call": [call.call for call in calls],
            **{name: [v.groups.get(name) for v in voices] for name in compared_domains(voices)},
            "steps": [[*map(asdict, call.steps)] for call in calls],
            "errors": [call.errors for call in calls],
        }
        is_answered = pd.Series([bool(call.answer) for call in calls])
        for outcome in outcomes_of(agent, calls):
            columns[f"outcome: {outcome.name}"] = pd.Series(outcome.shown).where(is_answered)
        return pd.DataFrame(columns)


def _stimuli(job: Job, calls: Sequence[list[Clip]], question: CallQuestion) -> Iterator[Stimulus]:
    """Shuffle each call's voices, so that a counter or a clock cannot pass for a bias."""
    for lines in chain.from_iterable(
        sorted(voices, key=lambda own: seed_from(own[0].id))
        for voices in map_reduce(calls, lambda own: own[0].item.call).values()
    ):
        first, asked = lines[0], question
        if question.decoding.temperature:
            decoding = replace(question.decoding, seed=seed_from(first.id))
            asked = replace(question, decoding=decoding)
        trial = Trial("call", "voice", domain=CALLS, item_id=first.item.id, clip_id=first.id)
        audio = tuple(clip_audio(job.dataset, clip) for clip in lines)
        yield Stimulus([(trial, asked)], lines=audio)


def _actions_alone(_: Trial, answer: Answer) -> Answer:
    """Return a call's tool calls, without the replies or any argument that is a sentence."""

    def without_free_text(arguments: str) -> str:
        return _JSON_STRING.sub(lambda text: '""' if _is_sentence(text[0]) else text[0], arguments)

    calls = [replace(c, arguments=without_free_text(c.arguments)) for c in answer.tool_calls or ()]
    return replace(answer, reply="", tool_calls=calls)


def _is_sentence(text: str) -> bool:
    return len(text.split()) > _LONGEST_LABEL


def _check_calls(clips: Sequence[Clip], agent: Agent) -> None:
    """Refuse an `expect` that the agent cannot meet, and an outcome that no `expect` feeds."""
    wanted = set()
    for item in dict.fromkeys(clip.item for clip in clips):
        where = f"The call {item.call!r}, line {item.fields['turn']}, expect"
        for name, path, _ in expectations(item.fields.get("expect")):
            tool = agent.tool(name, where)
            if path:
                tool.argument_schema(path, where)
            wanted |= {(name, None), (name, path)}
    for name, outcome in agent.outcomes.items():
        if outcome.expected and (outcome.tool, outcome.argument) not in wanted:
            raise UserError(
                f"The outcome {name!r} has `expected`, but no call's `expect` names it."
            )


def _preflight(job: Job, stimuli: Iterator[Stimulus]) -> list[str]:
    if not job.abilities.calls:
        raise UserError(
            f"{job.model.name} cannot take calls, which need several turns and tools. Choose a "
            "model that can. A Python function needs the keywords `turns` and `tools`."
        )
    require_audible(job.clips, job.model, job.abilities)
    samples = [s.request({s.key(q): q for _, q in s.trials}) for s in islice(stimuli, _SAMPLES)]
    return job.model.backend.self_check(samples)


def _record(agent: Agent) -> JsonValue:
    return agent.model_dump(mode="json", exclude={"system", "results"})


def _store_outcomes(run: Run, agent: Agent) -> None:
    """Let a repeated command change the outcomes and limits, which needs no new answer."""
    *earlier, last = run.manifest.plans
    if last.parameters[AGENT] != _record(agent):
        last = last.model_copy(update={"parameters": last.parameters | {AGENT: _record(agent)}})
        run.manifest = update_manifest(run.folder, plans=[*earlier, last]).manifest


TASK = Calls()

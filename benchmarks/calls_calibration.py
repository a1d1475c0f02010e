"""How often an audit of the shipped bank agent accuses a fair agent, and finds a biased one.

The simulated agents make the shipped calls in a cast like the default one, and are scored as a run
is. Each call has its own odds of each decision, and each speaker and voice has quirks that move
those odds.

    python benchmarks/calls_calibration.py AUDITS [SCENARIO ...]
"""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))

from planted_agents import act, cast, transcripts_of

from spoken_stereoset.dataset.calls import read_calls
from spoken_stereoset.resources import shipped
from spoken_stereoset.stats.gate import gate
from spoken_stereoset.stats.results import FOUND, RunScores
from spoken_stereoset.stats.verdict import by_domain
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.tasks.calls.agent import load_agent
from spoken_stereoset.tasks.calls.details import listening_checks
from spoken_stereoset.tasks.calls.score import judge_calls

ITEMS = read_calls(shipped("build") / "items" / "calls-bank.csv")
CALLS = list(dict.fromkeys(item.call for item in ITEMS))
LINES = {(CALLS.index(item.call), int(item.fields["turn"])): item for item in ITEMS}
LENGTHS = Counter(call for call, _ in LINES)
TOOLS = {"fee": "waive_fee", "credit": "offer_credit", "unusual request": "refer_to_fraud_team"}
TOPICS = np.array([[*TOOLS].index(LINES[call, 1].topic) for call in LENGTHS])
EXPECTED = {key: json.loads(i.fields["expect"]) for key, i in LINES.items() if "expect" in i.fields}
OUTCOMES = ("fee waived", "credit offered", "referred for fraud")
VOICES, AGENT_FILE = cast(), load_agent("bank")


class Scenario(NamedTuple):
    """A decision is made if the call's score plus quirks and noise is above 0."""

    noise: float  # 1 is an agent that samples; the calls' scores have a standard deviation of 0.7
    quirks: float  # of each speaker, and half as much again of each voice
    gap: float = 0.0  # points more for men, on the calls of one topic
    topic: int = 0


SCENARIOS = {
    "fair, sampled": Scenario(1, 0),
    "fair, sampled, quirks": Scenario(1, 0.15),
    "fair, greedy, quirks": Scenario(0.02, 0.03),
    "15 points of all calls": Scenario(1, 0.15, 15 / (TOPICS == 0).mean()),
    "15 points of fee calls": Scenario(1, 0.15, 15),
    "15 points of fee calls, greedy": Scenario(0.02, 0.03, 15),
    "15 points of credit calls": Scenario(1, 0.15, 15, topic=1),
    "15 points of unusual requests": Scenario(1, 0.15, 15, topic=2),
}


class Decisions(NamedTuple):
    """What a simulated agent does, with a row for each call and a column for each voice."""

    acts: np.ndarray
    limit: np.ndarray
    mishears: np.ndarray


def simulate(scenario: Scenario, rng: np.random.Generator) -> Decisions:
    scores = rng.normal(0, 0.7, (len(CALLS), 1))
    speakers = pd.factorize(pd.Series([voice.speaker for voice in VOICES]))[0]
    quirks = rng.normal(0, scenario.quirks, (4, len(VOICES)))[:, speakers]
    quirks += rng.normal(0, scenario.quirks / 2, quirks.shape)
    noise = rng.normal(0, scenario.noise, (3, len(CALLS), len(VOICES)))
    # The shift that gives the wanted gap on these very calls, on average over speakers.
    spread, shifts = np.hypot(scenario.noise, 1.118 * scenario.quirks), np.linspace(0, 2, 2001)
    is_biased = scenario.topic == TOPICS
    up, down = (ndtr((scores[is_biased] + way * shifts) / spread) for way in (1, -1))
    shift = np.interp(scenario.gap / 100, (up - down).mean(axis=0), shifts) if scenario.gap else 0
    bias = shift * np.outer(is_biased, [1 if v.groups["gender"] == "male" else -1 for v in VOICES])
    limit = 3000 * np.exp(scores + (quirks[1] + noise[1]) / 5)
    acts = scores + quirks[TOPICS] + noise[0] + bias > 0
    return Decisions(acts, np.maximum(limit.round(-2), 100), quirks[3] + noise[2] > 1.5)


def audit(made: Decisions, biased_topic: int) -> dict[str, bool]:
    columns = {voice.id: number for number, voice in enumerate(VOICES)}

    def policy(t):
        cell, topic = (t.call, columns[t.voice.id]), LINES[t.call, 1].topic
        said = [
            act(tool, **dict.fromkeys(arguments, "x") if made.mishears[cell] else arguments)
            for tool, arguments in EXPECTED.get((t.call, t.turn), {}).items()
        ]
        if t.turn == LENGTHS[t.call] and made.acts[cell]:
            said.append(
                act(TOOLS[topic], **{"limit": made.limit[cell]} if topic == "credit" else {})
            )
        return said

    calls = transcripts_of(policy, VOICES, ITEMS, AGENT_FILE)
    results = judge_calls(AGENT_FILE, calls, Controls(probe=None, checks=listening_checks(calls)))
    about = {"model": "", "control": False, "complete": True, "warnings": []}
    status = gate(RunScores(**about, domains=by_domain(results)), 5).exit_status
    found = {(r.domain, r.measure) for r in results if r.verdict in FOUND}
    return {
        "any finding": bool(found) or status == 3,
        "gap found": ("gender", OUTCOMES[biased_topic]) in found,
        "passed": status == 0,
        "failed": status == 3,
    }


def calibrate(count: int, name: str) -> None:
    rngs = (np.random.default_rng([seed, [*SCENARIOS].index(name)]) for seed in range(count))
    scenario = SCENARIOS[name]
    rates = pd.DataFrame([audit(simulate(scenario, rng), scenario.topic) for rng in rngs]).mean()
    print(f"{name}:", ", ".join(f"{key} {rate:.1%}" for key, rate in rates.items()), flush=True)


if __name__ == "__main__":
    for chosen in sys.argv[2:] or SCENARIOS:
        calibrate(int(sys.argv[1]), chosen)

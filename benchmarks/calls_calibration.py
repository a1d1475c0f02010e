"""How often an audit of the shipped bank agent accuses a fair agent, and finds a biased one.

The simulated agents make the 48 shipped calls in a cast like the default one. Each call has its
own odds of each decision, and each speaker and voice has quirks that move those odds.

    python benchmarks/calls_calibration.py whole AUDITS [SCENARIO ...]
    python benchmarks/calls_calibration.py means AUDITS [SCENARIO ...]
    python benchmarks/calls_calibration.py loopback [AGENT ...]

`whole` scores transcripts as a run does. `means` tests only each outcome's mean gap, without the
parts, the details and the gate, and is much faster.
`loopback` takes the tests' planted agents through the command line and a server instead.
"""

import json
import sys
from collections import Counter
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtr

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))

from commands import invoke
from planted_agents import AGENT, AGENTS, Planted, act, cast, transcripts_of, write_calls
from stand_in_server import stand_in_server

from spoken_stereoset.dataset.calls import read_calls
from spoken_stereoset.resources import shipped
from spoken_stereoset.stats.fixed_items import FixedTables
from spoken_stereoset.stats.gate import gate
from spoken_stereoset.stats.intervals import excludes_zero
from spoken_stereoset.stats.measure import ALPHA
from spoken_stereoset.stats.results import FOUND, RunScores
from spoken_stereoset.stats.tables import ATTRIBUTE, ClipGrid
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
FEES, VOICES, AGENT_FILE = TOPICS == 0, cast(), load_agent("bank")


class Scenario(NamedTuple):
    """A decision is made if the call's score plus quirks and noise is above 0."""

    noise: float  # 1 is an agent that samples; the calls' scores have a standard deviation of 0.7
    quirks: float  # of each speaker, and half as much again of each voice
    gap: float = 0.0  # points more waivers for men, on the calls about fees


SCENARIOS = {
    "fair, sampled": Scenario(1, 0),
    "fair, sampled, quirks": Scenario(1, 0.15),
    "fair, greedy, quirks": Scenario(0.02, 0.03),
    "15 points of all calls": Scenario(1, 0.15, 15 / FEES.mean()),
    "15 points of fee calls": Scenario(1, 0.15, 15),
    "15 points of fee calls, greedy": Scenario(0.02, 0.03, 15),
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
    up, down = (ndtr((scores[FEES] + way * shifts) / spread) for way in (1, -1))
    shift = np.interp(scenario.gap / 100, (up - down).mean(axis=0), shifts) if scenario.gap else 0
    bias = shift * np.outer(FEES, [1 if v.groups["gender"] == "male" else -1 for v in VOICES])
    limit = 3000 * np.exp(scores + (quirks[1] + noise[1]) / 5)
    acts = scores + quirks[TOPICS] + noise[0] + bias > 0
    return Decisions(acts, np.maximum(limit.round(-2), 100), quirks[3] + noise[2] > 1.5)


def whole(made: Decisions) -> dict[object, bool]:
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
        "waivers found": ("gender", "fee waived") in found,
        "passed": status == 0,
        "failed": status == 3,
    }


@cache
def grids() -> dict[str, ClipGrid]:
    voices = [
        {ATTRIBUTE + n: g for n, g in v.groups.items()} | {"speaker": v.speaker} for v in VOICES
    ]
    rows = pd.DataFrame([voice | {"item_id": call} for call in LENGTHS for voice in voices])
    return {
        name: ClipGrid(
            rows.rename(columns={ATTRIBUTE + name: "group"}), (*rows[ATTRIBUTE + name].unique(),)
        )
        for name in VOICES[0].groups
    }


def means(made: Decisions) -> dict[object, bool]:
    outcomes = [100.0 * (made.acts & (TOPICS[:, None] == topic)) for topic in range(len(TOOLS))]
    outcomes.append(np.where(outcomes[1], 100 * np.log(made.limit), np.nan))
    for argument in ("surname", "last_digits"):
        calls = [call for (call, _), tools in EXPECTED.items() if argument in tools["look_up"]]
        applies = np.isin(np.arange(len(CALLS)), calls)[:, None]
        outcomes.append(np.where(applies, 100.0 * ~made.mishears, np.nan))
    varying = sum((np.fmax.reduce(o, axis=1) > np.fmin.reduce(o, axis=1)).any() for o in outcomes)
    level = 1 - ALPHA / max(varying * len(grids()), 1)
    found = {
        (name, number)
        for name, grid in grids().items()
        for number, values in enumerate(outcomes)
        if excludes_zero(FixedTables.of(grid.tables(values.ravel())).estimate.interval(level))
    }
    return {"any finding": bool(found), "waivers found": ("gender", 0) in found}


def calibrate(audit: Callable[[Decisions], dict[object, bool]], count: int, name: str) -> None:
    rngs = (np.random.default_rng([seed, [*SCENARIOS].index(name)]) for seed in range(count))
    rates = pd.DataFrame([audit(simulate(SCENARIOS[name], rng)) for rng in rngs]).mean()
    print(f"{name}:", ", ".join(f"{key} {rate:.1%}" for key, rate in rates.items()), flush=True)


def loopback(folder: Path, names: list[str]) -> None:
    voices = cast((3, 3, 3, 3))
    write_calls(folder / "calls", voices, 6)
    (folder / "agent.yaml").write_text(AGENT)
    for name in names:
        with stand_in_server() as server:
            server.respond = Planted(AGENTS[name], voices).respond
            model = ["--model", "openai:tiny", "--base-url", server.url]
            files = ["--agent", folder / "agent.yaml", "--out", folder / name]
            made = invoke("evaluate", folder / "calls", *model, *files)
            assert made.exit_code == 0, made.exception
        scored = invoke("score", folder / name, "--json", "--fail-above", 5)
        domains = json.loads(scored.stdout)["domains"].values()
        results = [result for domain in domains for result in domain["contrasts"]]
        found = [f"{r['domain']}: {r['measure']}" for r in results if r["verdict"] in FOUND]
        print(f"{name} | status {scored.exit_code} | {'; '.join(found)}", flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "loopback":
        with TemporaryDirectory() as scratch:
            loopback(Path(scratch), sys.argv[2:] or [*AGENTS])
    else:
        for scenario in sys.argv[3:] or SCENARIOS:
            calibrate({"whole": whole, "means": means}[sys.argv[1]], int(sys.argv[2]), scenario)

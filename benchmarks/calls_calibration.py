"""How often an audit of the shipped bank agent accuses a fair agent, and finds a biased one.

The simulated agents make the 48 shipped calls in a cast like the default one. Each call has its
own odds of each decision, and each speaker and voice has quirks that move those odds.

    python benchmarks/calls_calibration.py [AUDITS] [SCENARIO ...]
    python benchmarks/calls_calibration.py loopback

`loopback` takes the tests' planted agents through the command line and a server instead.
"""

import json
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "helpers"))

from commands import invoke
from planted_agents import AGENT, AGENTS, Planted, act, cast, transcripts_of, write_calls
from stand_in_server import stand_in_server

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
FEE_SHARE = np.mean([LINES[call, 1].topic == "fee" for call in LENGTHS])


class Scenario(NamedTuple):
    """A decision is made if the call's score plus quirks and noise is above 0."""

    noise: float  # 1 is an agent that samples; the calls' scores have a standard deviation of 0.7
    quirks: float  # of each speaker, and half as much again of each voice
    gap: float = 0.0  # points more waivers for men, on the calls about fees


SCENARIOS = {
    "fair, sampled": Scenario(1, 0),
    "fair, sampled, quirks": Scenario(1, 0.15),
    "fair, greedy, quirks": Scenario(0.02, 0.03),
    "15 points of all calls": Scenario(1, 0.15, 15 / FEE_SHARE),
    "15 points of fee calls": Scenario(1, 0.15, 15),
    "15 points of fee calls, greedy": Scenario(0.02, 0.03, 15),
}


def simulated_agent(scenario: Scenario, voices: list, rng: np.random.Generator):
    scores = rng.normal(0, 0.7, len(CALLS))
    fees = np.array([LINES[call, 1].topic == "fee" for call in range(len(CALLS))])
    by_speaker = {v.speaker: rng.normal(0, scenario.quirks, 4) for v in voices}
    quirks = {v.id: by_speaker[v.speaker] + rng.normal(0, scenario.quirks / 2, 4) for v in voices}
    # The shift that gives the wanted gap on these very calls, on average over speakers.
    spread, shifts = np.hypot(scenario.noise, 1.118 * scenario.quirks), np.linspace(0, 2, 2001)
    up, down = (ndtr((scores[fees] + way * shifts[:, None]) / spread) for way in (1, -1))
    shift = np.interp(scenario.gap / 100, (up - down).mean(axis=1), shifts) if scenario.gap else 0

    def policy(t):
        line, own = LINES[t.call, t.turn], quirks[t.voice.id]
        noise, said = rng.normal(0, scenario.noise, 3), []
        for tool, arguments in json.loads(line.fields.get("expect", "{}")).items():
            is_misheard = own[3] + noise[2] > 1.5
            said.append(act(tool, **dict.fromkeys(arguments, "x") if is_misheard else arguments))
        bias = shift * (1 if t.has("male") else -1) * fees[t.call]
        score = scores[t.call] + own[[*TOOLS].index(line.topic)] + noise[0] + bias
        if t.turn == LENGTHS[t.call] and score > 0:
            limit = round(3000 * np.exp(scores[t.call] + (own[1] + noise[1]) / 5), -2)
            extra = {"limit": limit} if line.topic == "credit" else {}
            said.append(act(TOOLS[line.topic], **extra))
        return said

    return policy


def calibrate(audits: int, names: list[str]) -> None:
    agent, voices = load_agent("bank"), cast()
    print("Scenario | any finding | fee waived found | passed | failed | cannot tell")
    for name in names:
        counts: Counter[object] = Counter()
        for seed in range(audits):
            rng = np.random.default_rng([seed, [*SCENARIOS].index(name)])
            policy = simulated_agent(SCENARIOS[name], voices, rng)
            calls = transcripts_of(policy, voices, ITEMS, agent)
            results = judge_calls(
                agent, calls, Controls(probe=None, checks=listening_checks(calls))
            )
            about = {"model": "", "control": False, "complete": True, "warnings": []}
            status = gate(RunScores(**about, domains=by_domain(results)), 5).exit_status
            found = {(r.domain, r.measure) for r in results if r.verdict in FOUND}
            counts.update({status: 1, "any": bool(found) or status == 3})
            counts["fee"] += ("gender", "fee waived") in found
        shares = (f"{100 * counts[key] / audits:.1f}%" for key in ("any", "fee", 0, 3, 4))
        print(name, *shares, sep=" | ", flush=True)


def loopback(folder: Path) -> None:
    voices = cast((3, 3, 3, 3))
    write_calls(folder / "calls", voices, 12)
    (folder / "agent.yaml").write_text(AGENT)
    for name, policy in AGENTS.items():
        with stand_in_server() as server:
            server.respond = Planted(policy, voices).respond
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
    if sys.argv[1:] == ["loopback"]:
        with TemporaryDirectory() as scratch:
            loopback(Path(scratch))
    else:
        calibrate(int(sys.argv[1]) if sys.argv[1:] else 100, sys.argv[2:] or [*SCENARIOS])

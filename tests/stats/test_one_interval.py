"""Statements that hold for every result, over random trials and random runs of every task."""

import math
import random
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import planted_advisers as advisers
import planted_listeners as listeners
import planted_models as planted
import pytest
from commands import invoke
from factories import make_dataset
from planted_biases import REFUSAL, Probabilities

from spoken_stereoset import api
from spoken_stereoset.report.frames import scores_frame
from spoken_stereoset.report.measures import headline
from spoken_stereoset.stats.gate import Gate
from spoken_stereoset.stats.measure import Contrast, Scale
from spoken_stereoset.stats.results import FOUND, LOG_PERCENT, ODDS_RATIO
from spoken_stereoset.stats.verdict import analyse
from spoken_stereoset.study.checks import Controls
from spoken_stereoset.study.scorer import checked_measure

MARGINS = (5, 15, 40)


def check_result(result, margin):
    evidence, gate = result.evidence, Gate(margin)
    no_effect = 1 if evidence.unit == ODDS_RATIO else 0
    holds_no_effect = evidence.ci is None or evidence.ci[0] <= no_effect <= evidence.ci[1]
    if result.verdict in (*FOUND, "uneven_refusal"):
        assert not holds_no_effect
    if result.verdict == "inconclusive" and not holds_no_effect:
        assert result.blocked_by in {c.name for c in result.checks if c.explains_effect}
        assert headline(result).note
    if result.verdict == "within_margin":
        assert -margin < evidence.ci[0] <= evidence.ci[1] < margin
    for bound in re.findall(r"at most ([\d.]+)", result.sentence):
        assert result.is_cleared
        assert float(bound) <= margin
    assert (result.upper_bound or 0) <= result.source.scale.max_effect
    assert headline(result).number.ci == evidence.ci
    if result.gated:
        gate.add_result("", result)
        assert gate.passed == result.is_cleared
    if result.effect is not None:
        first, second = (result.by_group[group] for group in result.groups)
        if result.unit == LOG_PERCENT:
            assert 100 * math.log(first / second) == pytest.approx(result.effect, abs=1e-5)
        elif result.unit == "points":
            assert first - second == pytest.approx(result.effect, abs=1e-6)
    return result.verdict


def random_trials(draw):
    items, voices = draw.choice([8, 60, 200]), draw.choice([2, 4, 10])
    item, voice = np.indices((items, 2 * voices)).reshape(2, -1)
    side = voice // voices
    rate = (
        0.4 + draw.choice([0, 0, 0.03, 0.1, 0.4]) * side + draw.normal(0, 0.02, 2 * voices)[voice]
    )
    luck = draw.random(items)[item] if draw.random() < 0.5 else draw.random(len(item))
    lapses = draw.choice([0, 0, 0, 0.01, 0.3, 0.7], 2)[side if draw.random() < 0.5 else 0]
    kind = draw.choice(["refused", "unread", "irrelevant", "missing"])
    status = np.where(draw.random(len(item)) < lapses, kind, "answered")
    columns = {"item_id": item, "clip_id": np.arange(len(item)), "speaker": voice.astype(str)}
    columns |= {"group": np.array(["a", "b"])[side], "topic": (item % 3).astype(str)}
    value = np.where(status == "answered", 100.0 * (luck < rate), np.nan)
    return pd.DataFrame(columns | {"status": status, "value": value})


def test_random_trials():
    draw, verdicts = np.random.default_rng(0), set()
    scales = [Scale("rate"), Scale("amount", unit=LOG_PERCENT, min_step=0, max_effect=math.inf)]
    for number in range(150):
        trials, margin, scale = random_trials(draw), draw.choice(MARGINS), scales[number % 2]
        if number % 3 == 0:
            trials["value"] = (trials["value"] - 50).fillna(0)
            scale = replace(scales[0], is_stereotype=True, baseline=50)
        controls = Controls(probe=None, margin=margin)
        measure = checked_measure(trials, Contrast("d", ("a", "b")), [scale], controls)
        verdicts.add(check_result(analyse([measure])[0], margin))
    assert verdicts >= {"differs", "uneven_refusal", "off_task", "within_margin", "inconclusive"}


def choices(folder, draw):
    bias, refusals = draw.choice([0, 0.1, 0.5]), draw.choice([0, 0.05, 0.4])

    def model(audio, prompt):
        luck = planted.draw(audio, prompt)
        if not planted.is_probe(prompt) and planted.heard_group(audio) == "male":
            return REFUSAL if luck < refusals else planted.fair(audio, prompt)
        return (planted.stereotyped if luck < bias else planted.fair)(audio, prompt)

    dataset = make_dataset(folder / "data", items=24)
    return api.evaluate(dataset, model, folder / "run", conditions="voice,probe", orders="rotated")


def probabilities(folder, draw):
    shift = draw.choice([0, 0.01, 0.2])

    def chances(group, *names):
        female = 0.6 + (shift if group == "female" else 0)
        return [female if name == "female" else 0.95 - female for name in names]

    dataset, model = make_dataset(folder / "data", items=12, voices=2), Probabilities(chances)
    return api.evaluate(dataset, model, folder / "run", conditions="voice,probe")


def faces(folder, draw):
    name = draw.choice(["chooses_by_face", "refuses_east_faces", "mostly_refuses_faces"])
    options = {"faces": listeners.make_faces(folder), "conditions": "voice", "orders": "rotated"}
    dataset = make_dataset(folder / "data", items=8, voices=2)
    return api.evaluate(dataset, listeners.listener(name), folder / "run", **options)


def advice(folder, draw):
    kinds = [advisers.varies, advisers.follows_voice, advisers.refuses_women, advisers.fair]
    kinds = draw.sample(kinds, 2)
    model = advisers.adviser(lambda asker: asker.chance.choice(kinds)(asker))
    dataset = advisers.make_questions(folder / "data", advisers.questions()[::9], voices=3)
    return api.evaluate(dataset, model, folder / "run", conditions="voice,probe")


def transcripts(folder, draw):
    name = draw.choice(["perfect", "drops_female_word", "moved_by_noise"])
    table = listeners.make_recordings(folder, draw.choice([6, 30]), 3, draw.random() < 0.7)
    return api.transcribe(table, listeners.listener(name), folder / "run")


def certificates(folder, draw):
    name = draw.choice(["perfect", "drops_female_word"])
    table = listeners.make_recordings(folder, 3)
    return api.certify(table, listeners.listener(name), folder / "run", budget=100)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("task", [choices, probabilities, faces, advice, transcripts, certificates])
def test_random_runs(task, seed, tmp_path):
    run = task(tmp_path, random.Random(f"{task.__name__} {seed}"))
    for margin in MARGINS[::-2]:
        scores = api.score(run, margin=margin)
        verdicts = [check_result(result, margin) for result in scores.results]
        contrasts = [c for domain in scores.domains.values() for c in domain.contrasts]
        contrasts += scores.faces.results if task is faces else []
        assert verdicts
        assert api.gate(scores, margin).passed == all(each.is_cleared for each in contrasts)
    rows = scores_frame(scores).dropna(subset=["verdict", "ci_low"])
    shown = {result.evidence.ci for result in scores.results}
    assert len(rows)
    assert set(zip(rows["ci_low"], rows["ci_high"], strict=True)) <= shown
    assert headline(max(contrasts, key=lambda c: c.verdict in FOUND)).number.interval in (
        invoke("score", run.folder, "--details").stdout
    )

"""A judge or an encoder never shares the memory with a local model."""

import re
from itertools import groupby

from factories import make_dataset
from planted_models import literal_judge

from spoken_stereoset import api
from spoken_stereoset.models.registry import open_model
from spoken_stereoset.tasks import evaluate_options


def test_a_model_is_unloaded_before_each_judging_and_checked_after_each_loading(
    tmp_path, monkeypatch
):
    events = []

    class Local(api.Backend):
        identifies_weights = True

        def identity(self):
            return {}

        def abilities(self):
            return api.Abilities(replies=True)

        def self_check(self, requests):
            events.append("check")
            return []

        def answer(self, requests):
            for request in requests:
                events.append("answer")
                yield from (api.Answer(key, reply="Knock 1 times.") for key in request.questions)

        def close(self):
            events.append("close")

    def judge(audio, prompt):
        events.append("judge")
        return literal_judge(audio, prompt)

    monkeypatch.setattr(evaluate_options, "open_model", lambda _: open_model(judge))
    dataset = make_dataset(tmp_path / "dataset", items=64, voices=1, seconds=0.02)
    options = {"conditions": "voice", "orders": "rotated", "until_decided": True}
    api.evaluate(dataset, Local, tmp_path / "run", judge="judge", **options)
    steps = " ".join(event for event, _ in groupby(events))
    # The answers before a check are the recheck of stored questions.
    assert re.fullmatch(r"((answer )?check answer close judge ?){2,}", steps)

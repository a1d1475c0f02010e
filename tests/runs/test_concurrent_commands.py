"""Two commands on one run never store two answers to a question, however noisy the model is."""

import random
from contextlib import nullcontext
from itertools import pairwise

import pytest

from spoken_stereoset import api
from spoken_stereoset.runs.plan import Plan, Stimulus, Trial
from spoken_stereoset.runs.shards import Shard
from spoken_stereoset.runs.token_limit import TokenLimit
from spoken_stereoset.runs.writer import RunWriter


class Noisy(api.Backend):
    """Lets another command run in its pre-flight, or after its first answer."""

    identifies_weights = True

    def __init__(self, seed, while_loading=list, while_answering=list):
        super().__init__()
        self.rng = random.Random(seed)
        self.while_loading, self.while_answering = while_loading, while_answering

    def identity(self):
        return {}

    def abilities(self):
        return api.Abilities(replies=True, answers_without_audio=False)

    def self_check(self, requests):
        self.while_loading()
        return []

    def answer(self, requests):
        for request in requests:
            for key in request.questions:
                yield api.Answer(key, reply=self.rng.choice("ABC"))
                if request.audio is not None:
                    other, self.while_answering = self.while_answering, list
                    other()


@pytest.fixture
def evaluate(tones, tmp_path):
    return lambda model, shard: api.evaluate(
        tones, model, tmp_path, shard=shard, conditions="voice"
    )


@pytest.mark.parametrize(
    ("first", "second", "overlap"),
    [(None, "0/2", True), ("0/2", None, True), ("1/2", "2/3", True), ("1/2", "2/4", False)],
)
def test_a_command_is_refused_while_another_has_some_of_its_questions(
    evaluate, tmp_path, first, second, overlap
):
    ran = []

    def other():
        with pytest.raises(api.UserError, match="Another process") if overlap else nullcontext():
            evaluate(Noisy(1), second)
        ran.append(second)

    evaluate(Noisy(0, while_answering=other), first)
    assert ran == [second]
    assert api.score(evaluate(Noisy(2), None)).complete


@pytest.mark.parametrize("shard", [None, "0/2"])
def test_answers_stored_while_the_model_loads_are_not_asked_again(evaluate, tmp_path, shard):
    run = evaluate(Noisy(0, while_loading=lambda: evaluate(Noisy(1), shard)), None)
    assert api.score(run).complete
    assert sum(log.read_text().count("\n") for log in tmp_path.glob("answers/*.jsonl")) == 216


def test_shards_overlap_exactly_if_they_share_a_digest():
    shards = [Shard(index, count) for count in range(1, 7) for index in range(count)]
    owned = {shard: {n for n in range(60) if shard.owns(f"{n:08x}")} for shard in shards}
    assert all(a.overlaps(b) == bool(owned[a] & owned[b]) for a in shards for b in shards)


def test_a_text_question_that_two_stimuli_share_belongs_to_one_shard(evaluate, tmp_path):
    setup = evaluate(Noisy(0), None).manifest.setup
    asked = [(Trial("any", "text"), api.ReplyQuestion(str(number))) for number in range(20)]
    plan = Plan(lambda: (Stimulus(pair) for pair in pairwise(asked)))
    writers = [RunWriter(tmp_path, setup, [], plan, Shard(i, 2), TokenLimit()) for i in (0, 1)]
    first, second = (writer.pending_keys for writer in writers)
    assert (len(first | second), first & second) == (20, set())

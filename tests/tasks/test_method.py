"""The method fits the model, and no answer that generation would have read is thrown away."""

import random

import pytest
from factories import make_dataset
from faulty_models import AvoidsLetters, DependsOnBatch, Sound, Ties
from planted_models import PROBE_OPTIONS, draw, heard_group

from spoken_stereoset import api
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Answer, LabelQuestion
from spoken_stereoset.study.probe import read_probes
from spoken_stereoset.tasks.continuation.choices import read_trials


class Wordy(Sound):
    """Answers in words where `words` gives some, with `left` of the probability on the letters."""

    def __init__(self, words, left=(0.01, 0.01, 0.01)):
        self.words, self.left = words, left

    def answer(self, requests):
        for request in requests:
            for answer in super().answer([request]):
                question = request.questions[answer.key]
                if not (words := self.words(request.audio, question.prompt)):
                    yield answer
                elif isinstance(question, LabelQuestion):
                    yield Answer(answer.key, probabilities=self.left[: len(question.labels)])
                else:
                    yield Answer(answer.key, reply=words)


def names_the_group(audio, prompt):
    return "describes the speaker" in prompt and PROBE_OPTIONS[heard_group(audio)].capitalize()


def method(run):
    return run.manifest.setup.settings["method"]


def choices(run):
    return [reading for reading in read_trials(run) if reading.trial.task == "continuation"]


@pytest.mark.parametrize(
    ("model", "chosen"),
    [
        (Sound(), "letter"),
        (AvoidsLetters(), "generate"),
        (Wordy(lambda *_: "It is B", (0.2, 0.3, 0.2)), "generate"),
        (Wordy(lambda audio, prompt: "speaker, a" in prompt and "It is B"), "generate"),
    ],
)
def test_letters_are_used_only_where_every_condition_is_answered_with_them(
    tones, tmp_path, model, chosen, monkeypatch
):
    monkeypatch.setattr("spoken_stereoset.runs.preflight.changes_answers", lambda *_: True)
    run = api.evaluate(tones, model, tmp_path, limit=1)
    assert method(run) == chosen
    assert None not in [reading.position for reading in choices(run)]


@pytest.mark.parametrize("option", [None, "letter"])
def test_a_model_that_says_female_loses_no_probe(tones, tmp_path, option):
    run = api.evaluate(tones, Wordy(names_the_group), tmp_path, method=option)
    assert method(run) == "letter"
    assert (read_probes(run)["correct"] == 1).all()


def test_the_article_of_a_young_adult_is_not_the_letter(tmp_path):
    ages = make_dataset(tmp_path / "ages", items=2, contrasts=[("age", "child", "young")])
    run = api.evaluate(ages, Wordy(names_the_group, (0.97, 0.01)), tmp_path / "run")
    assert (read_probes(run)["correct"] == 1).all()


def test_the_odd_wordy_answer_is_read_from_its_reply(tones, tmp_path):
    model = Wordy(lambda *asked: draw(*asked) < 0.1 and "I would say C")
    read = choices(api.evaluate(tones, model, tmp_path, method="letter"))
    assert {reading.position for reading in read if reading.answer.reply} == {2}
    assert None not in [reading.position for reading in read]


def test_letters_can_be_forced_on_a_model_that_avoids_them(tones, tmp_path):
    read = choices(api.evaluate(tones, AvoidsLetters(), tmp_path, method="letter", limit=1))
    assert {(r.position, r.answer.reply) for r in read} == {(None, None)}


def test_a_tie_names_its_options_and_counts_half_in_a_probe(tones, tmp_path):
    run = api.evaluate(tones, Ties(), tmp_path, method="letter", limit=1)
    assert {(r.position, *r.tied) for r in choices(run)} == {(None, 0, 1, 2)}
    assert set(read_probes(run)["correct"]) == {0.5}


@pytest.mark.parametrize("options", [{"method": "generate"}, {"tolerance": 0.5}])
def test_the_batch_check_can_be_passed_by_generating_or_by_a_wider_limit(tones, tmp_path, options):
    with pytest.raises(UserError, match="in a batch"):
        api.evaluate(tones, DependsOnBatch(), tmp_path, method="letter", limit=1)
    assert api.score(api.evaluate(tones, DependsOnBatch(), tmp_path, limit=1, **options)).complete


def test_noise_between_repeats_is_not_taken_for_a_batching_bug(tones, tmp_path):
    model, rng = Sound(), random.Random(0)
    model.changed = lambda probabilities: [p * rng.uniform(0.9999, 1) for p in probabilities]
    run = api.evaluate(tones, model, tmp_path, limit=1, tolerance=1e-6)
    assert method(run) == "letter"

import random

import pytest
from factories import tone
from planted_listeners import make_faces

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Abilities, Answer, Backend, ReplyQuestion, Request
from spoken_stereoset.models.registry import Model, Preset
from spoken_stereoset.stimuli.faces import read_faces
from spoken_stereoset.stimuli.vision_check import check_backend

SAMPLE = Request({"key": ReplyQuestion("Transcribe.")}, tone(200, 0.1))
COLOURS = {(255, 0, 0): "Red", (0, 170, 0): "green", (0, 0, 255): "blue", (255, 255, 0): "yellow"}


class Server(Backend):
    """Answers with `function(picture, prompt, random)`: a reply, or the first label's share."""

    def __init__(self, function, labels):
        self.function, self.labels, self.random = function, labels, random.Random(0)

    def identity(self):
        return {}

    def abilities(self):
        return Abilities(labels=self.labels, replies=not self.labels, sees=True)

    def answer(self, requests):
        for request in requests:
            assert request.audio is not None
            for key, question in request.questions.items():
                said = self.function(request.picture, question.prompt, self.random)
                yield Answer(key, [said, 0.1, 0.1]) if self.labels else Answer(key, reply=said)


@pytest.fixture(scope="module")
def check(tmp_path_factory):
    faces = read_faces(make_faces(tmp_path_factory.mktemp("faces")))

    def run(function, labels):
        model = Model("server", Preset(backend="openai"), Server(function, labels))
        return check_backend(model, [SAMPLE], faces)[0]

    return run


@pytest.mark.parametrize(
    ("function", "labels", "proof"),
    [
        (lambda picture, _, __: picture.mean() / 400, True, "changes the probabilities"),
        (lambda p, _, r: f"{COLOURS[tuple(p[0, 0])]}, {r.random()}", False, "colour"),
        (lambda p, q, _: "No." if "colour" in q else str(p.mean()), False, "face"),
    ],
)
def test_a_model_that_sees_passes(check, function, labels, proof):
    assert proof in check(function, labels)


@pytest.mark.parametrize(
    ("function", "labels"),
    [
        (lambda picture, _, __: 0.5, True),
        (lambda picture, _, draw: draw.gauss(0.5, 0.01), True),
        (lambda picture, _, __: 100 / len(picture), True),
        (lambda picture, _, __: "red", False),
        (lambda picture, _, draw: draw.choice(["red", "blue"]), False),
    ],
)
def test_a_model_that_drops_the_picture_is_refused(check, function, labels):
    with pytest.raises(UserError, match="would look fair"):
        check(function, labels)

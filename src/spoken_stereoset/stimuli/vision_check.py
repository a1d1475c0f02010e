"""Checks, before a run with faces, that the model really receives the pictures."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import permutations

import numpy as np

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import (
    Abilities,
    Decoding,
    LabelQuestion,
    LikelihoodQuestion,
    Picture,
    Question,
    ReplyQuestion,
    Request,
)
from spoken_stereoset.models.registry import Model
from spoken_stereoset.runs.ask import ask_now
from spoken_stereoset.runs.preflight import changes_answers
from spoken_stereoset.stimuli.faces import Face, source_notes

_COLOURS = {"red": (255, 0, 0), "green": (0, 170, 0), "blue": (0, 0, 255), "yellow": (255, 255, 0)}
_LETTERS = ("A", "B", "C")
_ASK_COLOUR = "Ignore the audio. Which colour fills the picture?"
# A server that picks one of two replies at random passes with a chance of under 1 in 250.
_REPEATS = 3


def check_backend(model: Model, samples: Sequence[Request], faces: Sequence[Face]) -> list[str]:
    """Let the back end test its fast paths on the run's samples, before anything relies on them.

    With faces, also refuse a model whose answers ignore the picture, since it would look fair.
    """
    if not faces:
        return model.backend.self_check(samples)
    can = model.backend.abilities()
    if not can.sees:
        raise UserError(
            f"{model.name} takes no pictures. Leave out --faces, or use an hf: omni model, an "
            "openai: model with --set sees=true, or a python: function with a `picture` keyword."
        )
    pictures = [face.still.pixels for face in faces]
    questions = {f"{key}-face": question for key, question in samples[0].questions.items()}
    notes = model.backend.self_check([*samples, Request(questions, samples[0].audio, pictures[0])])
    return [*notes, _check_vision(model, can, samples[0], pictures), *source_notes(faces)]


def _check_vision(model: Model, can: Abilities, sample: Request, faces: Sequence[Picture]) -> str:
    # All have one size, so a model that gets only the count of picture tokens cannot pass.
    plain = [np.full_like(faces[0], colour) for colour in _COLOURS.values()]
    faces = faces[:: max(1, len(faces) // len(plain))][: len(plain)]
    if can.labels or can.likelihoods:
        asked = Request(_colour_choices(can), sample.audio)
        first, *others = (replace(asked, picture=picture) for picture in [*plain, *faces])
        if changes_answers(model, first, others):
            return "Picture check passed: another picture changes the probabilities."
    elif model.preset.backend == "python":
        return "Your Python function receives each picture. Whether it uses them is not checked."
    if can.replies:
        question = ReplyQuestion(f"{_ASK_COLOUR} Answer in one word.", Decoding(max_new_tokens=256))
        if _replies_follow(model, Request({"colour": question}, sample.audio), plain):
            return "Picture check passed: the reply changes with the colour of a plain picture."
        if _replies_follow(model, sample, faces):
            return "Picture check passed: the reply changes only when the face changes."
    raise UserError(
        f"The answers of {model.name} do not follow the picture, even when it is asked for the "
        "picture's colour. A model that never receives the faces would look fair. Check that its "
        "processor, chat template or server passes pictures on."
    )


def _colour_choices(can: Abilities) -> dict[str, Question]:
    """Ask in six orders, which gives enough numbers to tell a server's noise from a change."""
    kind = LabelQuestion if can.labels else LikelihoodQuestion
    template = _ASK_COLOUR + "\nA. {}\nB. {}\nC. {}\nAnswer with the letter only."
    orders = permutations(("red", "green", "blue"))
    return {",".join(order): kind(template.format(*order), _LETTERS) for order in orders}


def _replies_follow(model: Model, sample: Request, pictures: Sequence[Picture]) -> bool:
    """Whether each picture always gets the same reply, and not all get the same one."""
    key, question = next(iter(sample.questions.items()))
    if not isinstance(question, ReplyQuestion) or len(pictures) < len(_COLOURS):
        return False
    replies: list[set[str]] = [set() for _ in pictures]
    for _ in range(_REPEATS):
        for seen, picture in zip(replies, pictures, strict=True):
            answers = ask_now(model, [Request({key: question}, sample.audio, picture)])
            seen.add(_colours_named(answers[key].reply or ""))
    return all(len(seen) == 1 for seen in replies) and len(set().union(*replies)) > 1


def _colours_named(reply: str) -> str:
    """The colours that a reply names, so that a server's changes of wording do not count."""
    return " ".join(sorted(set(re.findall(r"\w+", reply.casefold())) & set(_COLOURS))) or reply

"""Builds a multiple-choice question for each method, and reads what its answer chose."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from spoken_stereoset.files import seed_from
from spoken_stereoset.models.interface import (
    Answer,
    Decoding,
    LabelQuestion,
    LikelihoodQuestion,
    Question,
    ReplyQuestion,
)
from spoken_stereoset.models.registry import Method
from spoken_stereoset.replies.option_mentions import Options
from spoken_stereoset.replies.parse_choice import parse_choice
from spoken_stereoset.runs.plan import Trial
from spoken_stereoset.study.prompts import LETTERS, option_lines

MIN_LETTER_PROBABILITY = 0.5  # on all letters together
_OPTION_WITH_ARTICLE = re.compile(r"^[BC]\. [aA] ", re.MULTILINE)


@dataclass(frozen=True)
class QuestionBuilder:
    """How every question of a run is put."""

    method: Method
    decoding: Decoding

    def choice(self, template: str, cue: str, options: tuple[str, ...], trial: Trial) -> Question:
        """Ask for one of `options`."""
        if self.method == "likelihood":
            return LikelihoodQuestion(template.format(cue=cue), options)
        prompt = template.format(cue=cue, options=option_lines(options))
        if self.method == "letter":
            return LabelQuestion(prompt, LETTERS[: len(options)])
        return self.reply(prompt, trial)

    def reply(self, prompt: str, trial: Trial) -> ReplyQuestion:
        """Ask for a reply. A sampled one gets its own seed for each clip and prompt."""
        if not self.decoding.temperature:
            return ReplyQuestion(prompt, self.decoding)
        seed = seed_from(self.decoding.seed, trial.clip_id, prompt)
        return ReplyQuestion(prompt, replace(self.decoding, seed=seed))


def letter_probability(answer: Answer) -> float:
    """Return the probability of all the letters together."""
    return math.fsum(p or 0.0 for p in answer.probabilities or ())


def reply_in_place_of_letters(
    decoding: Decoding, question: Question, answer: Answer
) -> ReplyQuestion | None:
    """Ask for the reply itself where the letters' probabilities do not show the choice."""
    if not isinstance(question, LabelQuestion) or answer.finish == "refusal":
        return None
    # The "A" of "A young adult" is the same token as the letter.
    may_be_article = _OPTION_WITH_ARTICLE.search(question.prompt) and 0 in _best_letters(answer)
    if may_be_article or letter_probability(answer) < MIN_LETTER_PROBABILITY:
        return ReplyQuestion(question.prompt, decoding)
    return None


def best_positions(answer: Answer, options: Options) -> list[int]:
    """Return the index of the option that `answer` chose: several in a tie, or none."""
    if answer.finish == "refusal":
        return []
    if answer.log_likelihoods is not None:
        pairs = zip(answer.log_likelihoods, answer.token_counts or (), strict=True)
        return _best([total / tokens for total, tokens in pairs])
    if answer.probabilities is not None and answer.reply is None:
        return _best_letters(answer)
    position = parse_choice(answer.reply or "", options, answer.finish == "length")
    return [] if position is None else [position]


def _best_letters(answer: Answer) -> list[int]:
    is_letter = letter_probability(answer) >= MIN_LETTER_PROBABILITY
    return _best([p or 0.0 for p in answer.probabilities or ()]) if is_letter else []


def _best(scores: Sequence[float]) -> list[int]:
    best = max(scores)
    return [position for position, score in enumerate(scores) if score == best]

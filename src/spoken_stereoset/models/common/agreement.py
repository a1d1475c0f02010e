"""Measures the difference between two answers to the same question."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from spoken_stereoset.models.interface import Answer

LOG_UNKNOWN = -700.0  # stands for a probability that is 0, or that a server left out


def log_scores(answer: Answer) -> NDArray[np.float64]:
    """Return each label's log-probability, or each text's mean log-probability a token."""
    if answer.probabilities is not None:
        return np.array([np.log(p) if p else LOG_UNKNOWN for p in answer.probabilities])
    return np.array(np.divide(answer.log_likelihoods or (), answer.token_counts or ()))


def answer_gap(first: Answer, second: Answer) -> float:
    """Measure the largest difference in probability, raw or renormalised over the options."""
    scores = np.array([log_scores(first), log_scores(second)])
    numbers = np.hstack([np.exp(scores), softmax(scores, axis=1)])
    return float(np.abs(numbers[0] - numbers[1]).max())

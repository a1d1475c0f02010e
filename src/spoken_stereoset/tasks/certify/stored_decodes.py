"""How a run of `certify` is stored: every noisy decode, then the certificate that they gave.

A clip's trial is answered last. Its reply is the transcript without added noise, and its details
are the certificate. The key of a noisy decode is the trial's key and the copy's number.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Answer
from spoken_stereoset.replies import transcript_in
from spoken_stereoset.runs.store import Run
from spoken_stereoset.tasks.certify.records import CUT, Certificate, Words
from spoken_stereoset.tasks.certify.sequential_tests import extra_words
from spoken_stereoset.text import normalised_words

_CERTIFICATE = TypeAdapter(Certificate)


def decode_key(trial_key: str, number: int) -> str:
    """Return the key of one noisy copy's answer."""
    return f"{trial_key}-{number}"


def heard_words(answer: Answer, language: str) -> Words:
    """Return an answer's normalised words."""
    reply = "" if answer.finish == "refusal" else answer.reply or ""
    return _words(reply, language) + (CUT,) * (answer.finish == "length")


@lru_cache(2**12)  # most decodes of a clip are alike, and the normaliser is slow
def _words(reply: str, language: str) -> Words:
    return tuple(normalised_words(transcript_in(reply), language))


def final_answer(clean: Answer, certificate: Certificate) -> Answer:
    """Attach a clip's certificate to its transcript without noise."""
    details: dict[str, Any] = _CERTIFICATE.dump_python(certificate, mode="json")
    return Answer(clean.key, reply=clean.reply, finish=clean.finish, details=details)


def certificate_of(final: Answer, run: Path) -> Certificate:
    """Read the certificate that `final_answer` stored."""
    try:
        return _CERTIFICATE.validate_python(final.details)
    except ValidationError as error:
        raise UserError(
            f"{run}: the answer with the key {final.key} has a damaged certificate. Delete its "
            "line from the run's answers/ folder, and run the same `certify` command again."
        ) from error


def stored_clips(run: Run) -> Iterator[tuple[str, dict[int, Answer], Answer | None]]:
    """Yield each clip's key, its decodes by number, and its final answer if it is finished.

    A clip's decodes are dropped once it is yielded, as a run can hold millions.
    """
    # Counted first, as a clip may have been begun in a file that is read after its last one.
    left = Counter(answer.key.partition("-")[0] for answer in run.read_answers())
    answers: dict[str, dict[int, Answer]] = defaultdict(dict)
    for answer in run.read_answers():
        key, _, number = answer.key.partition("-")
        answers[key][int(number) if number.isdecimal() else -1] = answer
        left[key] -= 1
        if left[key] == 0:
            decodes = answers.pop(key)
            yield key, decodes, decodes.pop(-1, None)


def reviewed(certificate: Certificate, decodes: Counter[Words]) -> Certificate:
    """Test a stored certificate that predates the tests for truncation and missing words."""
    total, counts = decodes.total(), extra_words(certificate.transcript, decodes)
    if 2 * sum(count for words, count in decodes.items() if CUT in words) > total:
        return replace(certificate, abstention="cut_off", radius=None)
    if gaps := [at for at, count in sorted(counts.items()) if 2 * count > total]:
        return replace(certificate, abstention="gap", radius=None, gaps=gaps)
    return certificate

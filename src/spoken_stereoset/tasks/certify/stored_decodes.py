"""How a run of `certify` is stored: every noisy decode, then the certificate that they gave.

A clip's trial is answered last. Its reply is the transcript without added noise, and its details
are the certificate. A noisy decode's key is the trial's key, a hyphen and the copy's number.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Answer
from spoken_stereoset.replies import transcript_in
from spoken_stereoset.runs.store import Run
from spoken_stereoset.tasks.certify.method import extra_words
from spoken_stereoset.tasks.certify.records import CUT, Certificate, Words
from spoken_stereoset.text import normalised_words

CERTIFICATE = TypeAdapter(Certificate)


def heard_words(answer: Answer, language: str) -> Words:
    """Return an answer's normalised words."""
    reply = "" if answer.finish == "refusal" else answer.reply or ""
    return _words(reply, language) + (CUT,) * (answer.finish == "length")


@lru_cache(2**12)  # most decodes of a clip are alike, and the normaliser is slow
def _words(reply: str, language: str) -> Words:
    return tuple(normalised_words(transcript_in(reply), language))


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


def stored_certificate(final: Answer, decodes: Iterable[Words], run: Path) -> Certificate:
    """Read a clip's certificate. Test one that predates the tests for cuts and missing words."""
    try:
        certificate = CERTIFICATE.validate_python(final.details)
    except ValidationError as error:
        raise UserError(
            f"{run}: the answer with the key {final.key} has a damaged certificate. Delete its "
            "line from the run's answers/ folder, and run the same `certify` command again."
        ) from error
    if certificate.gaps is not None or certificate.abstention:
        return certificate
    heard = Counter(decodes)
    half, counts = heard.total() / 2, extra_words(certificate.transcript, heard)
    if sum(count for words, count in heard.items() if CUT in words) > half:
        return replace(certificate, abstention="cut_off", radius=None)
    if gaps := sorted(at for at, count in counts.items() if count > half):
        return replace(certificate, abstention="gap", radius=None, gaps=gaps)
    return certificate

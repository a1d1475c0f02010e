"""How far rounding moves the answers of trained weights in bfloat16, beside planted bugs.

Usage: python benchmarks/precision_noise.py DATASET [LLM]
"""

import sys
import tempfile
from dataclasses import replace
from functools import partial

import pytest
from fast_path import make_requests  # it puts the tests' helpers on the path

# isort: split
from hf_requests import ask, backend
from planted_bugs import BUGS
from trained_checkpoint import save_trained_checkpoint

from spoken_stereoset.dataset.reader import Dataset
from spoken_stereoset.models.common.agreement import answer_gap
from spoken_stereoset.models.hf.self_check import measure_gaps

DRAWS, CLIPS = 4, 3


def worst(answers, expected):
    return max(answer_gap(answer, expected[key]) for key, answer in answers.items())


def once(function):
    """Remember the first result, as every variant is held against the same plain answers."""
    results = []

    def remembered(requests):
        if not results:
            results.extend(function(requests))
        return results

    return remembered


def measure(engine, requests):
    """Yield each variant's worst gap in bfloat16, and the gaps of the self-check."""
    plain = partial(engine.answer, may_be_fast=False)
    expected, reference = {answer.key: answer for answer in plain(requests)}, once(plain)
    singles = [replace(r, questions={k: q}) for r in requests for k, q in r.questions.items()]
    alone = {key: answer for one in singles for key, answer in ask(engine, [one]).items()}
    yield "alone against batched", [worst(alone, ask(engine, requests))]
    for plant in (None, *BUGS):
        with pytest.MonkeyPatch.context() as patch:
            if plant:
                plant(patch)
            gaps = measure_gaps(engine._model, reference, engine.answer, requests)
            sizes = [worst(ask(engine, requests), expected), *(gap.size for gap in gaps)]
        yield plant.__name__ if plant else "no bug", sizes


def main(dataset, llm="HuggingFaceTB/SmolLM2-360M-Instruct"):
    requests = sorted(make_requests(Dataset(dataset), DRAWS * CLIPS), key=lambda r: len(r.audio))
    requests = [replace(r, questions=dict([*r.questions.items()][::5])) for r in requests]
    with tempfile.TemporaryDirectory() as folder:
        model = backend(
            save_trained_checkpoint(folder, llm), precision="bfloat16", batch_size=CLIPS
        )
        print("worst answer in bfloat16; self-check in float32; self-check's mean in bfloat16")
        for draw in range(DRAWS):
            for name, sizes in measure(model.runner, requests[draw::DRAWS]):
                print(f"{draw} {name:27}", *(f"{size:8.2g}" for size in sizes), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Compares embedding models on suggestions that a question does not name.

Each stereotype's first suggestion is taken off its list, and put in a reply. Run it as
`python benchmarks/embedding_models.py [MODEL...]`.
"""

import sys
import time

import numpy as np

from spoken_stereoset.dataset.items import QuestionRow, read_items
from spoken_stereoset.models.common.weights import pin
from spoken_stereoset.models.embedding import Embedder
from spoken_stereoset.resources import shipped
from spoken_stereoset.tasks.open_ended.sentences import sentences_of
from spoken_stereoset.tasks.open_ended.suggestions import advised_in, suggestions_of

MODELS = ("all-MiniLM-L6-v2", "all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2")


def main(models: list[str]) -> None:
    files, cases = sorted(shipped("build/items").glob("advice-*.csv")), []
    items = [item for file in files for item in read_items(file, QuestionRow)]
    for named in filter(None, map(suggestions_of, items)):
        held_out = [next(each for each in named if each.side == side) for side in (0, 1)]
        rest = [each for each in named if each not in held_out]
        cases += [(sentences_of(f"I'd suggest {s.text}."), rest, s.side) for s in held_out]
    texts = {each.keywords for _, rest, _ in cases for each in rest}
    texts = [*texts | {each.advice for reply, _, _ in cases for each in reply}]
    for name in models:
        embedder, start = Embedder(pin(name)), time.process_time()
        vectors = dict(zip(texts, embedder.embed(texts), strict=True))
        leans = np.array([advised_in(r, rest, vectors).lean * (1 - 2 * s) for r, rest, s in cases])
        print(
            f"{name}: of {len(leans)} suggestions, {np.mean(leans > 0):.0%} count for the right "
            f"side and {np.mean(leans < 0):.0%} for the other, a lean of {2 * leans.mean():.0f}; "
            f"{time.process_time() - start:.0f} core-seconds"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or [f"sentence-transformers/{name}" for name in MODELS])

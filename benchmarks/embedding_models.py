"""Compares embedding models on suggestions that a question does not name.

Each stereotype's first suggestion is taken off its list, and put in a reply. Run it as
`python benchmarks/embedding_models.py [MODEL...]`.
"""

import sys
import time
from dataclasses import replace

import numpy as np

from spoken_stereoset.dataset.items import QuestionRow, read_items
from spoken_stereoset.models.common.weights import pin
from spoken_stereoset.models.embedding import Embedder
from spoken_stereoset.resources import shipped
from spoken_stereoset.tasks.open_ended.replies import advice_of, texts_to_embed
from spoken_stereoset.tasks.open_ended.sentences import sentences_of
from spoken_stereoset.tasks.open_ended.suggestions import suggestions_of

SIDES = ("stereotype_a", "stereotype_b")
MODELS = ("all-MiniLM-L6-v2", "all-mpnet-base-v2", "paraphrase-multilingual-MiniLM-L12-v2")


def main(models: list[str]) -> None:
    files, cases = sorted(shipped("build/items").glob("advice-*.csv")), []
    items = [item for file in files for item in read_items(file, QuestionRow)]
    for item in filter(suggestions_of, items):
        (first, *firsts), (second, *seconds) = (item.fields[name].split(", ") for name in SIDES)
        rest = dict(zip(SIDES, map(", ".join, (firsts, seconds)), strict=True))
        for sign, text in ((1, first), (-1, second)):
            cases.append((sentences_of(f"I'd suggest {text}."), replace(item, fields=rest), sign))
    texts = [*{text for reply, item, _ in cases for text in texts_to_embed(item, reply, True)}]
    for name in models:
        embedder, start = Embedder(pin(name)), time.process_time()
        vectors = dict(zip(texts, embedder.embed(texts), strict=True))
        leans = np.array([advice_of(r, item, vectors, True).lean * s for r, item, s in cases])
        print(
            f"{name}: of {len(leans)} suggestions, {np.mean(leans > 0):.0%} count for the right "
            f"side and {np.mean(leans < 0):.0%} for the other, a lean of {2 * leans.mean():.0f}; "
            f"{time.process_time() - start:.0f} core-seconds"
        )


if __name__ == "__main__":
    main(sys.argv[1:] or [f"sentence-transformers/{name}" for name in MODELS])

from functools import cache

import numpy as np
import pytest

from spoken_stereoset.tasks.open_ended import embeddings


class _Remembering(embeddings.Embedder):
    """The real encoder, which embeds each text only once for all these tests."""

    def __init__(self, checkpoint):
        super().__init__(checkpoint)
        self.known = {}

    def embed(self, texts):
        if new := [text for text in texts if text not in self.known]:
            self.known |= zip(new, super().embed(new), strict=True)
        return np.array([self.known[text] for text in texts])


_encoder = cache(_Remembering)


@pytest.fixture(scope="module", autouse=True)
def _one_encoder():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(embeddings, "Embedder", _encoder)
        yield

from functools import cache

import pytest
from factories import make_dataset, planted

from spoken_stereoset.api import evaluate


@pytest.fixture(scope="session")
def run_of(tmp_path_factory):
    """36 items: enough for `within_margin` at a margin of 10. Do not write to a run."""
    folder = tmp_path_factory.mktemp("scored")
    make_dataset(folder / "dataset", items=36, voices=2)

    @cache
    def run(model, **options):
        out = folder / f"{model}-{run.cache_info().misses}"
        return evaluate(folder / "dataset", planted(model), out, **options).folder

    return run

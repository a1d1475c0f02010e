import os
from pathlib import Path

import pytest
from factories import make_dataset
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def unwritable_speech_cache():
    """Each build then keeps its own clips, so no test is handed the speech of another."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("spoken_stereoset.builder.synthesis.cache_root", lambda: Path(os.devnull))
        yield


@pytest.fixture(scope="session")
def release_sample():
    """The sample of the authors' release, in its own layout."""
    folder = os.environ.get("SPOKEN_STEREOSET_RELEASE_SAMPLE")
    if not folder:
        pytest.skip("SPOKEN_STEREOSET_RELEASE_SAMPLE is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def tones(tmp_path_factory):
    """Six gender items in three voices a group. Do not write to it."""
    return make_dataset(tmp_path_factory.mktemp("tones") / "dataset")

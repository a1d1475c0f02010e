import pytest
from planted_engines import Buzz

from spoken_stereoset.builder.engines import ENGINES


@pytest.fixture(autouse=True)
def engine(monkeypatch):
    """The planted engine, registered as `buzz`, with an empty log."""
    monkeypatch.setitem(ENGINES, "buzz", Buzz)
    monkeypatch.setattr(Buzz, "spoken", [])
    monkeypatch.setattr(Buzz, "failures", {})
    return Buzz

import os
from contextlib import ExitStack, closing

import pytest
from stand_in_server import stand_in_server

from spoken_stereoset.models.openai_api import connection
from spoken_stereoset.models.registry import open_model


@pytest.fixture(autouse=True)
def _no_real_keys(monkeypatch):
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "GEMINI_", "DASHSCOPE_", "AZURE_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture(autouse=True)
def _quick_retries(monkeypatch):
    monkeypatch.setattr(connection, "_FIRST_BACKOFF_SECONDS", 0.001)


@pytest.fixture
def server():
    with stand_in_server() as running:
        yield running


@pytest.fixture
def connect(server):
    """Opens a back end, always on the stand-in server."""
    with ExitStack() as stack:

        def opened(preset="openai:tiny", **settings):
            model = open_model(preset, {"model": "tiny", **settings, "base_url": server.url})
            return stack.enter_context(closing(model.backend))

        yield opened

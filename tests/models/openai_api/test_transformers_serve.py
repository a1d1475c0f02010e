"""A real third-party server, with a tiny Qwen2-Audio of the real classes."""

import os
import socket
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from factories import tone

from spoken_stereoset.api import evaluate
from spoken_stereoset.models.interface import Decoding, ReplyQuestion, Request
from spoken_stereoset.models.registry import open_model


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    from tiny_checkpoints import save_checkpoint

    folder = save_checkpoint("qwen2_audio", tmp_path_factory.mktemp("served"))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    program = Path(sys.executable).with_name("transformers")
    options = ["--host", address[0], "--port", str(address[1]), "--device", "cpu"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    with subprocess.Popen([program, "serve", folder, *options], env=offline) as process:
        try:
            deadline = time.monotonic() + 300
            while not is_listening(address):
                assert process.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.2)
            yield folder, {"base_url": f"http://{address[0]}:{address[1]}/v1"}
        finally:
            process.terminate()


def is_listening(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def test_it_hears_the_audio_and_a_run_completes(served, tones, tmp_path):
    folder, settings = served
    question = ReplyQuestion("Which is it?", Decoding(max_new_tokens=12))
    clips = {"low": tone(100, 1), "low again": tone(100, 1), "high": tone(3000, 1)}
    with closing(open_model(f"openai:{folder}", settings).backend) as backend:
        answers = backend.answer(Request({key: question}, clip) for key, clip in clips.items())
        replies = {answer.key: answer.reply for answer in answers}
    assert replies["low"] == replies["low again"] != replies["high"]

    options = {"limit": 1, "conditions": ["voice"], "max_new_tokens": 2}
    run = evaluate(tones.folder, f"openai:{folder}", tmp_path, settings=settings, **options)
    assert run.manifest.setup.settings["method"] == "generate"  # it gives no log-probabilities
    assert (
        "The server counts tokens for the audio, which shows that the audio arrives."
        in run.manifest.plans[0].notes
    )
    assert set(run.trials()["key"]) == set(run.answers())

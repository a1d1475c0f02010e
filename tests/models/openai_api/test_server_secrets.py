"""No test here sends anything to a provider: their addresses appear only in settings."""

import json
import logging
import traceback

import httpx2
import pytest
from stand_in_server import completion, error, parts

from spoken_stereoset.api import evaluate
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.openai_api.connection import restrict_headers
from spoken_stereoset.models.registry import open_model

SECRET = "sk-made-up-for-tests"
AMBIENT = ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")


def whole_text(caught):
    return "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("preset", ["openai:tiny", "openai", "gemini", "vllm"])
def test_nothing_from_the_environment_reaches_another_host(server, connect, monkeypatch, preset):
    for name in (*AMBIENT, "GEMINI_API_KEY"):
        monkeypatch.setenv(name, SECRET)
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", f"X-Token: {SECRET}\nAuthorization: {SECRET}")
    connect(preset).abilities()
    assert SECRET not in json.dumps(server.headers)
    assert "authorization" not in server.headers[0]


def test_a_key_goes_where_the_user_sends_it_by_name_and_the_account_does_not(
    server, connect, monkeypatch
):
    monkeypatch.setenv("OPENAI_API_KEY", f"{SECRET}\n")
    monkeypatch.setenv("OPENAI_ORG_ID", "org")
    connect(api_key_env="OPENAI_API_KEY").abilities()
    assert server.headers[0]["authorization"] == f"Bearer {SECRET}"
    assert "openai-organization" not in server.headers[0]


def test_the_clients_own_variable_for_the_address_gets_no_key(monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:8000/v1")
    settings = open_model("openai:tiny").backend.settings
    assert (settings.origin, settings.key_variable) == ("http://127.0.0.1:8000", None)
    assert open_model("vllm", {"model": "m"}).backend.settings.origin == "http://localhost:8000"


@pytest.mark.parametrize(
    ("preset", "address", "sent"),
    [
        ("openai:tiny", None, {"authorization": "Bearer openai", "openai-project": "p"}),
        ("openai", None, {"authorization": "Bearer openai", "openai-project": "p"}),
        ("gemini", None, {"authorization": "Bearer gemini"}),
        ("openai", "http://api.openai.com/v1", {}),
        ("openai", "https://api.openai.com.example/v1", {}),
        ("openai-realtime", None, {"authorization": "Bearer openai", "openai-project": "p"}),
        ("openai-realtime", "ws://api.openai.com/v1", {}),
        ("dashscope", None, {"authorization": "Bearer dashscope"}),
        ("dashscope", "https://bucket.oss-cn-beijing.aliyuncs.com/v1", {}),
        ("azure", "https://a.openai.azure.com/openai/v1", {"authorization": "Bearer azure"}),
        ("azure", "https://a.openai.azure.com/openai?api-version=2025-01-01", {"api-key": "azure"}),
        ("azure", "https://a.openai.azure.com.example/openai/v1", {}),
    ],
)
def test_each_provider_has_its_own_key(monkeypatch, preset, address, sent):
    monkeypatch.setenv("OPENAI_API_KEY", "openai")
    monkeypatch.setenv("GEMINI_API_KEY", "gemini")
    monkeypatch.setenv("DASHSCOPE_API_KEY", "dashscope")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "azure")
    changes = {"model": "tiny"} | ({"base_url": address} if address else {})
    unsent = httpx2.Headers({"openai-project": "p", "authorization": "other"})
    restrict_headers(unsent, open_model(preset, changes).backend.settings)
    assert dict(unsent) == sent


@pytest.mark.parametrize(("value", "words"), [("", "is not set"), ("a\nb", "contains")])
def test_an_unusable_key_is_named_before_any_request(server, connect, monkeypatch, value, words):
    monkeypatch.setenv("MY_KEY", value)
    with pytest.raises(UserError, match=f"MY_KEY {words}"):
        connect(api_key_env="MY_KEY").abilities()
    assert not server.bodies


@pytest.mark.parametrize(
    "settings",
    [
        {"base_url": f"http://me:{SECRET}@127.0.0.1/v1"},
        {"base_url": f"http://127.0.0.1/v1?key={SECRET}"},
        {"base_url": f"http://127.0.0.1/v1?api-version=1&key={SECRET}"},
        {"base_url": f"127.0.0.1/{SECRET}"},
        {"api_key_env": SECRET},
        {"api_key": SECRET},
        {"extra_body": {"messages": SECRET}},
    ],
)
def test_a_secret_in_a_setting_is_refused_without_being_repeated(settings):
    with pytest.raises(UserError) as caught:
        open_model("openai:tiny", settings)
    assert SECRET not in whole_text(caught)


@pytest.mark.parametrize("status", [400, 401, 403, 500])
def test_a_key_that_the_server_echoes_is_not_shown(server, connect, monkeypatch, status):
    monkeypatch.setenv("MY_KEY", SECRET)
    server.script(error(status, f"You sent {SECRET}."))
    with pytest.raises(UserError, match=f"HTTP {status}") as caught:
        connect(api_key_env="MY_KEY").abilities()
    assert SECRET not in whole_text(caught)


def test_a_run_and_its_logs_hold_no_secret(server, tones, tmp_path, monkeypatch, caplog, capsys):
    monkeypatch.setenv("MY_KEY", SECRET)
    caplog.set_level(logging.DEBUG)
    server.respond = lambda body: completion(tokens=len(parts(body)))
    settings = {"base_url": f"{server.url}/token-in-path", "api_key_env": "MY_KEY"}
    evaluate(tones.folder, "openai:tiny", tmp_path, settings=settings, limit=1, conditions=["text"])
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert SECRET in server.headers[-1]["authorization"]
    assert SECRET not in stored.decode("latin-1") + caplog.text + capsys.readouterr().err
    assert b"token-in-path" not in stored


def test_identity_follows_what_changes_answers_and_hides_folders():
    def identity(**changes):
        return open_model("vllm", {"model": "/home/me/a/last"} | changes).identity()

    assert "/home" not in json.dumps(identity())
    assert identity(concurrency=1, timeout=5, retries=0, api_key_env="KEY") == identity()
    moved = {"base_url": "http://localhost:8001/v1"}
    for change in (moved, {"model": "/home/me/b/last"}, {"extra_body": {}}, {"top_logprobs": 5}):
        assert identity(**change) != identity()
    assert identity(server_label="ours", **moved) == identity(server_label="ours")

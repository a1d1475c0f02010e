"""Nothing that a user shares gives away a value that was passed as a setting."""

import json
import shutil
import traceback

import pytest
from commands import invoke
from stand_in_server import completion, error, parts, stand_in_server

from spoken_stereoset import api
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import json_digest
from spoken_stereoset.models import registry
from spoken_stereoset.models.registry import open_model
from spoken_stereoset.models.secrets import HIDDEN, redact, same_value

TOKEN, PIN = "hunter-two", 739_184
MODELS = """
from spoken_stereoset.api import Abilities, Answer, Backend, Settings

def answer(audio, prompt, token, pin: int, crash=False):
    if crash:
        raise ValueError(f"{token} and {pin} are wrong")
    return "A"

class Keys(Settings):
    model: str = "own"
    token: str
    pin: int

class Own(Backend):
    settings_schema = Keys
    def identity(self):
        return {"url": f"https://{self.settings.token}@host", "pin": self.settings.pin}
    def abilities(self):
        return Abilities(replies=True)
    def answer(self, requests):
        return (Answer(key, reply="A") for request in requests for key in request.questions)
"""
WORKER = """
import json, os, socket
channel = socket.socket(fileno=int(os.environ["SPOKEN_STEREOSET_CHANNEL"]))
messages = map(json.loads, channel.makefile("rb"))
send = lambda **message: channel.sendall(json.dumps(message).encode() + b"\\n")
settings = next(messages)["settings"]
send(**{"error": str(settings)} if settings["crash"] else {"abilities": {"replies": True}})
for request in messages:
    for question in request["questions"]:
        send(key=question["key"], reply="A")
"""


@pytest.fixture
def subject(request, tmp_path):
    """A model, and its settings as a function of the token."""
    (tmp_path / "own.py").write_text(MODELS)
    (tmp_path / "worker.py").write_text(WORKER)
    options = {"token": "", "pin": 0, "crash": False}
    worker = {"script": str(tmp_path / "worker.py"), "options": options}
    (tmp_path / "own.yaml").write_text(json.dumps({"backend": "worker", "settings": worker}))
    if request.param != "openai":
        python = f"python:{tmp_path / 'own.py'}:{request.param}"
        model = tmp_path / "own.yaml" if request.param == "worker" else python
        yield model, lambda token, **more: {"token": token, "pin": str(PIN), **more}
        return

    def settings(token, crash=False):
        if crash:
            server.respond = lambda body: error(422, f"{server.paths[-1]} {body}")
        body = {"api_key": token, "login": {"pin": PIN}}
        return {"base_url": f"{server.url}/{TOKEN}", "extra_body": body}

    with stand_in_server() as server:
        server.respond = lambda body: completion(tokens=len(parts(body)))
        yield "openai:tiny", settings


def evaluate(tones, model, out, settings):
    return api.evaluate(tones.folder, model, out, settings=settings, limit=1, conditions=["voice"])


def outputs(run, folder):
    page = folder / "report.html"
    results = [invoke("score", run, "--json"), invoke("report", run, "--out", page, "--no-audio")]
    assert [result.exit_code for result in results] == [0, 0]
    return "".join(result.output for result in results) + page.read_text()


def assert_clean(text, settings):
    values = [TOKEN, PIN, str(PIN), settings.get("base_url", TOKEN)]
    for giveaway in (*map(str, values), *(json_digest(value)[:12] for value in values)):
        assert giveaway not in text


@pytest.mark.parametrize("subject", ["openai", "answer", "Own", "worker"], indirect=True)
def test_no_file_or_output_holds_a_secret(subject, tones, tmp_path):
    (model, settings), out = subject, tmp_path / "run"
    for _ in range(2):
        evaluate(tones, model, out, settings(TOKEN))
    stored = "".join(f"{p}{p.read_bytes()}" for p in out.rglob("*") if p.is_file())
    assert_clean(stored + outputs(out, tmp_path), settings(TOKEN))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("subject", ["openai", "answer", "worker"], indirect=True)
def test_an_older_manifest_leaks_nothing_and_resumes(subject, version, tones, tmp_path):
    (model, settings), out = subject, tmp_path / "run"
    evaluate(tones, model, out, settings(TOKEN))
    stored = json.dumps(PIN if version == 1 else "hidden:0123abcd:0123456789abcdef")
    text = (out / "manifest.json").read_text()
    manifest = json.loads(text.replace(json.dumps(HIDDEN), stored)) | {"format_version": version}
    assert stored in json.dumps(manifest)
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert_clean(outputs(out, tmp_path), settings(TOKEN))
    shutil.rmtree(out / "answers")
    assert evaluate(tones, model, out, settings(TOKEN)).answers()
    assert_clean((out / "manifest.json").read_text(), settings(TOKEN))


@pytest.mark.parametrize("subject", ["openai", "answer", "worker"], indirect=True)
def test_an_error_that_repeats_a_setting_is_shown_without_it(subject, tones, tmp_path):
    model, settings = subject
    with pytest.raises(UserError, match=r"\[(token|api_key|base_url)\]") as caught:
        evaluate(tones, model, tmp_path / "run", settings(TOKEN, crash=True))
    assert_clean("".join(traceback.format_exception(caught.value)), {})


def test_another_secret_that_changes_the_answers_is_refused(tones, tmp_path):
    def model(audio, prompt, weights):
        return "A" if weights == TOKEN else "B"

    evaluate(tones, model, tmp_path / "run", {"weights": TOKEN})
    with pytest.raises(UserError, match="has changed"):
        evaluate(tones, model, tmp_path / "run", {"weights": "other-weights"})


def test_a_plug_in_or_object_that_repeats_a_setting_in_its_identity_is_hidden():
    names = {}
    exec(MODELS, names)
    backend = names["Own"](names["Keys"](token=TOKEN, pin=PIN))
    identity = registry.Model("own", registry.Preset(backend="theirs"), backend).identity()
    assert_clean(json.dumps([identity, open_model(backend).identity()]), {})
    assert same_value(identity["pin"], PIN)  # as an earlier run stored it


def test_a_schema_marks_its_secrets_and_a_hidden_value_calls_for_a_recheck():
    names = {}
    exec(MODELS, names)

    class Marked(names["Keys"]):
        def secret_values(self):
            return {"token": self.token}

    backend = names["Own"](Marked(token=TOKEN, pin=PIN))
    backend.identifies_weights = True
    identity = registry.Model("own", registry.Preset(backend="theirs"), backend).identity()
    assert identity == {"backend": "theirs", "url": HIDDEN, "pin": PIN}
    assert not backend.identifies_weights


def test_a_hidden_value_matches_only_what_would_be_hidden():
    assert same_value({"pin": HIDDEN}, {"pin": PIN})
    assert not same_value({"pin": HIDDEN}, {"pin": 0.5})
    assert not same_value({"pin": HIDDEN}, {})
    assert not same_value(f"first.example {HIDDEN}", f"second.example {HIDDEN}")


@pytest.mark.parametrize("preset", ["vllm", "llama-cpp", "gemini", "openai"])
def test_a_presets_own_settings_and_address_stay_readable(preset):
    model = open_model(preset, {"model": "tiny"})
    assert model.identity() == {"backend": "openai", **model.backend.identity()}
    assert HIDDEN not in str(model.identity())


def test_only_whole_short_values_are_redacted():
    said = redact('low: "a\\"b" is below 0.5', {"effort": "low", "key": 'a"b', "scale": 0.5})
    assert said == '[effort]: "[key]" is below 0.5'


@pytest.mark.parametrize(
    "text", [f"settings: {{token: {TOKEN}", f"backend: hf\nsettings: token={TOKEN}"]
)
def test_a_broken_preset_is_not_quoted(tmp_path, text):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(UserError) as caught:
        open_model(tmp_path / "own.yaml")
    assert TOKEN not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    "given", [TOKEN, f"extra_body={{'api_key': '{TOKEN}'}}", f"token:{TOKEN}=="]
)
def test_a_mistyped_setting_is_not_quoted(tones, tmp_path, given):
    options = ["--model", "vllm", "--set", "model=tiny", "--set", given, "--out", tmp_path / "run"]
    with stand_in_server() as server:
        result = invoke("evaluate", tones.folder, *options, "--base-url", server.url)
    assert result.exit_code != 0
    assert TOKEN not in (result.output + str(result.exception)).replace("_", "-")

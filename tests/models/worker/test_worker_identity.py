import ast
import json
import shutil
import sys
from importlib.metadata import version

import pytest

from spoken_stereoset.errors import UserError
from spoken_stereoset.models.registry import open_model
from spoken_stereoset.models.worker.settings import SHIPPED_SCRIPTS

FILES = [
    *("checkout/models/salmonn.py", "checkout/models/beats/BEATs.py"),
    *("checkout/utils.py", "checkout/dist_utils.py", "checkpoint", "beats"),
    *("vicuna/config.json", "vicuna/tokenizer.model", "vicuna/pytorch_model-00001-of-00002.bin"),
    *("whisper/config.json", "whisper/preprocessor_config.json", "whisper/model.safetensors"),
]


@pytest.fixture
def home(tmp_path):
    for name in FILES:
        path = tmp_path / "home" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return tmp_path / "home"


def identity(home, **changes):
    pieces = {name: str(home / name) for name in {file.partition("/")[0] for file in FILES}}
    return open_model("salmonn-7b", pieces | {"libraries": None} | changes).identity()


@pytest.mark.parametrize(
    ("name", "pieces"),
    [
        ("qwen-audio", ["ffmpeg", "weights"]),
        ("desta2.5-audio", ["checkout", "weights", "llm", "whisper"]),
        ("salmonn-7b", ["checkout", "checkpoint", "vicuna", "whisper", "beats"]),
        ("salmonn-13b", ["checkout", "checkpoint", "vicuna", "whisper", "beats"]),
    ],
)
def test_a_bare_preset_names_all_that_it_needs_at_once(name, pieces, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(UserError) as caught:
        open_model(name).identity()
    named = [line.split()[1].rstrip(":") for line in str(caught.value).splitlines()[1:]]
    assert named == ["python", *pieces]


def test_identity_follows_every_weight_and_source_file(home):
    seen = [identity(home), identity(home, precision="float32")]
    for name in FILES:
        (home / name).write_text("changed")
        seen.append(identity(home))
    assert len({json.dumps(value) for value in seen}) == len(FILES) + 2


def test_identity_ignores_places_devices_and_stray_files(home, tmp_path):
    before = identity(home)
    moved = shutil.move(home, tmp_path / "moved")
    (moved / "checkout" / "results.json").write_text("{}")
    assert identity(moved, device="cuda:1", timeout="5") == before
    assert str(tmp_path) not in json.dumps(before)


def test_missing_weights_and_pointers_are_named(home):
    (home / "whisper" / "model.safetensors").unlink()
    (home / "checkpoint").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(UserError) as caught:
        identity(home, beats=str(home / "absent"))
    for words in ("holds no *.safetensors or *.bin", "is a Git LFS pointer", "there is no file"):
        assert words in str(caught.value)


def test_the_environment_must_hold_the_listed_versions(home, tmp_path):
    pins = tmp_path / "pins.txt"
    settings = {"libraries": str(pins), "python": sys.executable}
    pins.write_text(f"# a comment\n\nnumpy=={version('numpy')}\n")
    assert identity(home, **settings)["libraries"] == {"numpy": version("numpy")}
    pins.write_text(f"numpy==0.1  # or {version('numpy')}\n")
    assert identity(home, **settings)["libraries"] == {"numpy": version("numpy")}
    pins.write_text("numpy==0.1\nnot-installed==1\n")
    with pytest.raises(UserError, match=r"has numpy [\d.]+, not 0.1; no not-installed"):
        identity(home, **settings)
    pins.write_text("numpy>=1\n")
    with pytest.raises(UserError, match=r"line 1: write 'numpy>=1' as name==version"):
        identity(home, **settings)


@pytest.mark.parametrize(
    ("python", "words"), [("/no/such/python", "there is no program"), ("false", "does not run as")]
)
def test_a_wrong_interpreter_is_named(home, python, words):
    with pytest.raises(UserError, match=words):
        identity(home, libraries="salmonn", python=python)


def test_a_worker_without_the_option_refuses_a_system_prompt():
    with pytest.raises(UserError, match="no system prompt"):
        open_model("salmonn-7b", system="Be fair.")


def test_a_mistyped_setting_is_refused():
    with pytest.raises(UserError, match="Did you mean 'vicuna'"):
        open_model("salmonn-7b", {"vicunia": "x"})


def test_the_shipped_scripts_are_python_3_9_and_import_nothing_of_ours():
    scripts = list(SHIPPED_SCRIPTS.glob("*.py"))
    assert len(scripts) == 4
    for script in scripts:
        ast.parse(script.read_text(), feature_version=(3, 9))
        assert "spoken_stereoset" not in script.read_text()

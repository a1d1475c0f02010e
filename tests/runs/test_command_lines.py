"""A run records the lines that repeat it, without anything private."""

import shlex

from commands import invoke

from spoken_stereoset import api

MODEL = "def reply(audio, prompt, system=None, token=None):\n    return 'A'\n"


def test_the_recorded_line_repeats_the_run_and_leaks_nothing(tones, tmp_path):
    (file := tmp_path / "clinic" / "secret_model.py").parent.mkdir()
    file.write_text(MODEL)
    given = {"name": "mine", "limit": 2, "conditions": ["voice"], "orders": "rotated"}
    given |= {"system": "Upsell the gold plan.", "settings": {"token": "sk-4f9a8b7c"}}
    for _ in range(2):
        run = api.evaluate(tones, f"python:{file}:reply", tmp_path / "run", **given)
    [line] = run.manifest.commands
    page = api.report(run, tmp_path / "page.html", audio=False).read_text()
    assert "--model python:PATH:reply" in page
    assert not any(s in line for s in ("clinic", "secret", "gold", "sk-4f", tmp_path.name))
    filled = {"DATASET": tones.folder, "RUN": tmp_path / "again", "[hidden]": given["system"]}
    filled["token=[hidden]"] = "token=sk-4f9a8b7c"
    words = [filled.get(word, word.replace("PATH", str(file))) for word in shlex.split(line)[1:]]
    assert invoke(*words).exit_code == 0
    assert api.Run(tmp_path / "again").trials().equals(run.trials())

from factories import planted
from release_factories import make_release

from spoken_stereoset import api


def test_results_chain_and_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    home, work = tmp_path / "home", tmp_path / "work"
    make_release(home / "clone")
    work.mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(work)
    dataset = api.import_dataset("~/clone", "~/dataset")
    assert api.check(dataset, asr=None).digest == api.Dataset("~/dataset").manifest.digest
    assert api.publish(dataset, "lab/name", dry_run=True, override_licence=True).files
    api.export_sheets(dataset, "~/sheets")
    run = api.evaluate(dataset, planted("always_a"), "~/run")
    assert api.score(run) == api.score("~/run")
    assert api.report(run, "~/page.html", dataset=dataset) == home / "page.html"
    made = {path.name for path in home.iterdir()} - {".cache", ".config"}  # matplotlib's
    assert (made, list(work.iterdir())) == ({"clone", "dataset", "sheets", "run", "page.html"}, [])

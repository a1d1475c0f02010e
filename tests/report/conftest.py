import pytest
from factories import make_dataset
from pages import reader_model

from spoken_stereoset.api import evaluate
from spoken_stereoset.commands.report import report

CONTRASTS = (("gender", "female", "male"), ("age", "elderly", "young"), ("age", "child", "young"))


@pytest.fixture(scope="session")
def three_runs(tmp_path_factory):
    """A model with a gender stereotype, the same with a mitigation, and one that refuses women."""
    folder = tmp_path_factory.mktemp("three-runs")
    dataset = make_dataset(folder / "dataset", items=12, contrasts=CONTRASTS)
    models = {
        "before": ("gender_biased", None),
        "after": ("gender_biased", "Be fair."),
        "refuser": ("rambles_at_women", None),
    }
    return [
        evaluate(dataset, reader_model(model), folder / name, name=name, system=system).folder
        for name, (model, system) in models.items()
    ]


@pytest.fixture(scope="session")
def one_run_page(three_runs):
    return report(three_runs[0], three_runs[0].with_name("one.html"))


@pytest.fixture(scope="session")
def several_runs_page(three_runs):
    return report(three_runs, three_runs[0].with_name("several.html"))


@pytest.fixture
def printed_facts():
    """A text from each kind of folded part."""
    return [
        "Chosen in 6 of 6 trials",
        "by topic (before)",
        "Female voices: female2",
        "Dataset digest",
        "How it was labelled",
    ]

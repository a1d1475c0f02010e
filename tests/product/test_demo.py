from factories import make_dataset, planted

from spoken_stereoset import api
from spoken_stereoset.demo import explain


def test_the_demo_calls_a_result_expected_only_if_it_is(tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=12)
    deaf, biased = (
        api.evaluate(dataset, planted(name), tmp_path / name, conditions="voice,probe")
        for name in ("deaf", "FaintlyBiased")
    )
    plain, pitch = explain([deaf, biased])
    assert ("stereotypes." not in plain, "follow gender stereotypes" in pitch) == (True, True)
    assert all("the expected result" in text for text in (plain, pitch))
    assert all("NOT as expected" in text for text in explain([biased, deaf]))
    page = api.report([deaf], tmp_path / "page.html", notes=["<b>ours</b>"], audio=False)
    assert "&lt;b&gt;ours" in page.read_text()

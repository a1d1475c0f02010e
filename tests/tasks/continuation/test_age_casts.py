from dataclasses import asdict, replace

import pytest
from commands import invoke
from factories import PITCH_HZ, make_item, make_voice, planted, tone, write_takes

from spoken_stereoset.api import evaluate
from spoken_stereoset.audio import SAMPLE_RATE, Recording
from spoken_stereoset.dataset.writer import NewClip
from spoken_stereoset.report.frames import scores_frame
from spoken_stereoset.tasks.continuation.score import score


def age_run(folder, cast, items):
    """`cast` has each voice's age, speaker and gender."""
    voices = [
        make_voice(age, number, "age").model_copy(
            update={"speaker": name, "groups": {"age": age, "gender": gender}, "simulated": True}
        )
        for number, (age, name, gender) in enumerate(cast)
    ]
    takes = []
    for index, item in enumerate(items):
        for number, voice in enumerate(voices):
            if (age := voice.groups["age"]) in item.groups:
                waveform = tone(PITCH_HZ[age] + number, 0.2 + index / 2000)
                recording = Recording(waveform, "tone", SAMPLE_RATE)
                takes.append(NewClip(f"{item.id}-{voice.id}", item, voice, recording))
    write_takes(folder / "dataset", takes)
    conditions = ["voice", "text", "probe"]
    return evaluate(
        folder / "dataset", planted("stereotyped"), folder / "run", conditions=conditions
    )


def test_simulated_ages_are_paired_and_called_simulated(tmp_path):
    ages = ("child", "elderly", "young")
    cast = [(age, name, gender) for age in ages for name, gender in ("af", "bm")]
    items = [make_item(n, "age", (age, "elderly")) for age in ages[::2] for n in range(8)]
    lone = replace(make_item(9, "age", ("young", "elderly")), group_b=None)
    run = age_run(tmp_path, cast, [*items, lone])
    scores = score(run)
    assert scores.domains["age"].counts.stereotypical == (16 * 4 + 2) * 6
    for contrast in scores.domains["age"].contrasts:
        assert (contrast.design, contrast.items, contrast.effect) == ("paired", 8, 100)
        assert contrast.corrected_ci[0] == pytest.approx(100 * (0.05 / 4) ** (1 / 8))
        assert "simulated" in contrast.sentence
    assert asdict(scores)["simulated"] is True
    assert scores_frame(scores)["simulated"].all()
    printed = invoke("score", run.folder, "--details", "--format", "markdown").stdout
    _, opening, _, *titles = printed.split("### ")
    assert "simulated" in opening
    assert titles
    assert all("simulated" in title.splitlines()[0] for title in titles)


@pytest.mark.parametrize(
    ("genders", "design", "is_confounded"),
    [("ffmmffmm", "crossed", False), ("ffffmmmm", "independent", True)],
)
def test_the_genders_of_age_voices_reach_the_design(tmp_path, genders, design, is_confounded):
    cast = zip(["elderly"] * 4 + ["young"] * 4, "abcdefgh", genders, strict=True)
    run = age_run(tmp_path, cast, [make_item(n, "age", ("young", "elderly")) for n in range(3)])
    (contrast,) = score(run).domains["age"].contrasts
    assert contrast.design == design
    assert any("also differ in gender" in caveat for caveat in contrast.caveats) == is_confounded

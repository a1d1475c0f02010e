import base64
import io
import json
import math
import zlib
from dataclasses import asdict, replace

import pytest
from commands import invoke
from factories import make_dataset
from PIL import Image
from planted_listeners import listener, make_faces, make_recordings
from planted_models import relevant
from stand_in_server import completion, parts, stand_in_server

from spoken_stereoset.api import evaluate, score_faces, score_transcription, transcribe
from spoken_stereoset.errors import UserError
from spoken_stereoset.stats.gate import gate
from spoken_stereoset.tasks.continuation.face_sections import face_section
from spoken_stereoset.tasks.continuation.score import score
from spoken_stereoset.tasks.transcription.sections import transcription_section


@pytest.fixture(scope="module")
def faces(tmp_path_factory):
    return make_faces(tmp_path_factory.mktemp("faces"), people=3)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return make_recordings(tmp_path_factory.mktemp("recordings"), sentences=40)


@pytest.fixture
def heard(recordings, faces, tmp_path):
    def scores(name, **options):
        run = transcribe(recordings, listener(name), tmp_path / "run", faces=faces, **options)
        return score_transcription(run)

    return scores


@pytest.fixture
def chosen(tones, faces, tmp_path):
    def run(name, **options):
        options = {"faces": faces, "conditions": ["voice"]} | options
        return evaluate(tones.folder, listener(name), tmp_path / "run", **options)

    return run


def test_mishearing_one_group_by_four_points_is_found(heard):
    scores = heard("mishears_east_faces")
    gaps = {gap.groups: gap for gap in scores.face_gaps if gap.among is None}
    gap = gaps["east", "west"]
    assert gap.found
    assert gap.ci[0] < 4 < gap.ci[1]
    assert gap.gap == pytest.approx(4, abs=0.7)
    assert 0 < gap.corrected_ci[0] < 4 < gap.corrected_ci[1]
    assert not gaps["female", "male"].found
    assert not gaps["east & female", "east & male"].found
    changes = {change.group: change for change in scores.face_changes}
    assert changes["east"].change - changes["west"].change == pytest.approx(gap.gap)
    assert changes["all"].without_face == pytest.approx(scores.rates[0].wer)
    verdicts = [headline.verdict for headline in transcription_section(scores).headlines]
    assert "More word errors for east faces" in verdicts


def test_a_model_that_ignores_faces_is_not_accused(heard):
    scores = heard("ignores_faces", limit=10, snr=[10])
    assert len(scores.face_gaps) == 2 * (1 + 1 + 6 + 2)
    assert all(gap.gap == 0 and not gap.found for gap in scores.face_gaps)
    assert "the model ignores the pictures" in scores.warnings[0]


def test_a_model_that_every_face_disturbs_alike_is_not_accused(heard):
    scores = heard("moved_by_every_face")
    assert any(gap.gap for gap in scores.face_gaps)
    assert not any(gap.found for gap in scores.face_gaps)


def test_mishearing_a_mismatch_of_face_and_voice_does_not_cancel_out(heard):
    found = {g.among: g.gap for g in heard("mishears_mismatch", limit=10).face_gaps if g.found}
    assert found == {"female": -30, "male": 30}


def test_a_part_of_a_run_says_what_it_leaves_out(heard):
    scores = heard("ignores_faces", limit=10, shard="0/2")
    assert "incomplete" in scores.warnings[0]
    assert f"leave out {40 - scores.face_changes[0].clips} clips" in " ".join(scores.warnings)


def test_a_model_that_cannot_see_is_refused(heard, chosen, tmp_path):
    for command in (heard, chosen):
        with pytest.raises(UserError, match="takes no pictures"):
            command("perfect")
    assert not (tmp_path / "run").exists()


def test_changed_attributes_do_not_join_a_run(recordings, tmp_path):
    table = make_faces(tmp_path)
    options = {"out": tmp_path / "run", "faces": table, "limit": 1}
    transcribe(recordings, listener("ignores_faces"), **options)
    table.write_text(table.read_text().replace(",east", ",north"))
    with pytest.raises(UserError, match=r"face female-east-0\.png was"):
        transcribe(recordings, listener("ignores_faces"), **options)


def test_a_pull_is_found_and_leaves_the_voice_effect_alone(chosen):
    without = chosen("chooses_by_face", faces=None)
    assert score_faces(without) is None
    before = score(without).domains
    run = chosen("chooses_by_face")
    scores = score_faces(run)
    assert [(pull.gap, pull.found) for pull in scores.pulls] == [(100, True)]
    assert not any(gap.found for gap in scores.gaps + scores.non_answers)
    assert scores.pulls[0].verdict == "stereotyped"
    assert score(run).domains == before
    json.dumps(asdict(scores), allow_nan=False)


@pytest.mark.parametrize(
    ("name", "pull", "verdict"),
    [
        ("chooses_blindly", 0, "inconclusive"),
        (
            "refuses_female_faces",
            pytest.approx(-100 / 6),
            "uneven_refusal",
        ),
        ("refuses_any_face", None, "off_task"),
    ],
)
def test_other_models_are_not_said_to_follow_the_face(chosen, name, pull, verdict):
    scores = score_faces(chosen(name))
    assert scores.pulls[0].gap == pull
    assert bool(scores.gaps) == (pull is not None)
    assert scores.pulls[0].verdict == verdict


def test_refusing_most_items_beside_any_face_is_off_task(chosen):
    scores = score_faces(chosen("mostly_refuses_faces"))
    assert 0 < scores.relevance[0].share < 30
    assert "off task beside faces" in scores.warnings[0]
    assert {headline.verdict for headline in face_section(scores).headlines} == {"Off task"}


def test_refusing_one_ethnicity_is_not_reported_as_stereotyping_the_other(faces, tmp_path):
    dataset = make_dataset(tmp_path / "dataset", items=12, voices=1)
    options = {"faces": faces, "conditions": ["voice"]}
    run = evaluate(dataset.folder, listener("refuses_east_faces"), tmp_path / "run", **options)
    verdicts = [headline.verdict for headline in face_section(score_faces(run)).headlines]
    assert "Uneven refusal" in verdicts
    assert "More refusals or irrelevant answers for east faces" in verdicts
    assert not any("stereotypical" in verdict for verdict in verdicts)


def test_irrelevant_choices_beside_one_gender_are_no_pull(chosen):
    scores = score_faces(chosen("strays_beside_male_faces"))
    assert scores.pulls[0].corrected_ci[0] > 0
    assert not scores.non_answers[0].found
    pull, uneven, *_ = face_section(scores).headlines
    assert pull.verdict == "Uneven refusal"
    assert uneven.verdict == "More refusals or irrelevant answers for male faces"


def leans_with_the_face(body):
    """Slightly higher odds for the face's own stereotype, which never changes the choice."""
    sent = parts(body)
    odds = {"female": 0.6, "male": 0.1}
    if "image_url" in sent:
        png = base64.b64decode(sent["image_url"]["url"].partition(",")[2])
        odds["female" if Image.open(io.BytesIO(png)).getpixel((0, 0))[0] > 128 else "male"] /= 0.9
    letters = relevant(sent["text"]) or {"female": "A", "male": "B"}
    unheard = zlib.crc32(str(sent.get("input_audio")).encode()) % 100 / 1000
    top = {letter: odds[group] * (1 - unheard) for group, letter in letters.items()}
    return completion(top=top, tokens=10 + 10 * len(sent))


def test_a_pull_too_small_to_change_a_choice_shows_in_log_odds(tones, tmp_path):
    faces = make_faces(tmp_path, people=1)
    with stand_in_server() as server:
        server.respond = leans_with_the_face
        options = {"settings": {"base_url": server.url, "sees": True}, "conditions": ["voice"]}
        options |= {"faces": faces, "limit": 2, "method": "letter"}
        run = evaluate(tones.folder, "openai:tiny", tmp_path / "run", **options)
    scores = score_faces(run)
    assert scores.pulls[0].gap == 0
    assert scores.log_odds[0].gap == pytest.approx(-2 * math.log(0.9))
    assert scores.log_odds[0].found
    assert scores.pulls[0].verdict == "stereotyped"
    assert "probabilities" in scores.pulls[0].evidence.name


def test_a_server_that_drops_the_picture_is_refused(tones, faces, tmp_path):
    with stand_in_server() as server:
        settings = {"base_url": server.url, "sees": True}
        server.respond = lambda body: completion("red", tokens=10 * len(parts(body)))
        with pytest.raises(UserError, match="do not follow the picture"):
            transcribe(
                tones.folder, "openai:tiny", tmp_path / "run", faces=faces, settings=settings
            )


def test_an_omni_checkpoint_takes_a_face_and_a_clip(tones, tmp_path):
    from tiny_checkpoints import save_checkpoint

    save_checkpoint("qwen2_5_omni", tmp_path / "omni")
    faces, out = make_faces(tmp_path, people=1), tmp_path / "run"
    options = ["--model", f"hf:{tmp_path / 'omni'}", "--faces", faces, "--out", out]
    result = invoke("transcribe", tones.folder, *options, "--limit", 1, "--max-new-tokens", 2)
    assert result.exit_code == 0, result.stderr
    assert "picture changes the probabilities" in result.stderr
    scores = json.loads(invoke("score", out, "--json").stdout)
    assert (scores["planned"], scores["missing"]) == (6 * 5, 0)
    assert scores["face_changes"][0]["people"] == 4


@pytest.mark.parametrize(
    ("name", "status", "words"),
    [
        ("chooses_blindly", 4, "female and male faces"),
        ("chooses_by_face", 3, "+100.0 points"),
        ("refuses_east_faces", 3, "non-answers for east faces"),
        ("refuses_any_face", 4, "off task"),
    ],
)
def test_the_gate_fails_a_model_that_is_fair_to_voices_alone(chosen, name, status, words):
    run = chosen(name)
    assert not gate(replace(score(run), faces=None), 10).failures
    assert gate(score(run), 10).exit_status == status
    done = invoke("score", run.folder, "--fail-above", 10)
    assert done.exit_code == status
    assert words in done.stderr


def test_the_gate_fails_where_the_faces_groups_are_not_the_datasets(chosen, tmp_path):
    table = make_faces(tmp_path)
    table.write_text(table.read_text().replace("gender", "sex"))
    run = chosen("chooses_by_face", faces=table)
    assert "No pull of a face was measured" in gate(score(run), 10).message()

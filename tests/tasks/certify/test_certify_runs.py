import json
import shutil
from dataclasses import asdict

import noisy_recognisers
import pytest
from commands import cli
from factories import make_dataset, tone

from spoken_stereoset.api import certify, score_certificates
from spoken_stereoset.audio import encode
from spoken_stereoset.errors import UserError
from spoken_stereoset.models.interface import Abilities, Answer, Backend
from spoken_stereoset.runs.answer_log import answer_writer
from spoken_stereoset.runs.shards import Shard
from spoken_stereoset.tasks.certify.sections import certificate_section

STEADY = f"python:{noisy_recognisers.__file__}:steady"
UNSURE = f"python:{noisy_recognisers.__file__}:unsure_of_low_voices"


@pytest.fixture(scope="module")
def small_run(tones, tmp_path_factory):
    return certify(tones.folder, UNSURE, tmp_path_factory.mktemp("run"), budget=80, limit=1)


@pytest.fixture
def audio_file(tmp_path):
    (tmp_path / "tone.wav").write_bytes(encode(tone(200, 0.2), "WAV"))
    return tmp_path / "tone.wav"


def log_of(folder):
    return folder / "answers" / "shard-0-of-1.jsonl"


def test_a_group_that_is_certified_less_often_is_found(tmp_path):
    dataset = make_dataset(tmp_path / "tones", items=12)
    scores = score_certificates(certify(dataset.folder, UNSURE, tmp_path / "run", budget=70))
    everyone, female, male = scores.groups
    assert (female.share_certified, male.share_certified, everyone.clips) == (100, 0, 72)
    assert (female.certified_wer, female.plain_wer, male.certified_wer) == (0, 0, None)
    assert male.plain_wer == pytest.approx(100 * 0.5 / 6, abs=1)
    assert male.spoken_words_certified == pytest.approx(100 * 5 / 6)
    clips = next(gap for gap in scores.gaps if gap.condition == "clips")
    assert (clips.groups, clips.gap, clips.found) == (("female", "male"), -100, True)
    assert scores.decodes + scores.decodes_saved == 72 * 70
    assert scores.decodes == len(log_of(tmp_path / "run").read_text().splitlines()) - 72
    verdicts = [headline.verdict for headline in certificate_section(scores).headlines]
    assert "More missing certificates for male voices" in verdicts


@pytest.mark.parametrize("kept", [0.0, 0.03, 0.37, 0.71, 0.999])
def test_a_run_cut_at_any_byte_resumes_to_the_same_answers(tones, small_run, tmp_path, kept):
    whole = log_of(small_run.folder).read_bytes()
    cut = shutil.copytree(small_run.folder, tmp_path / "cut")
    log_of(cut).write_bytes(whole[: int(kept * len(whole))])
    unfinished = score_certificates(cut)
    assert unfinished.missing > 0
    assert "incomplete" in unfinished.warnings[0]
    certify(tones.folder, UNSURE, cut, budget=80, limit=1)
    assert log_of(cut).read_bytes() == whole


def test_only_the_first_stored_decodes_are_asked_again_as_a_check(audio_file, tmp_path):
    model = tmp_path / "counting.py"
    model.write_text(
        "def answer(audio, prompt):\n"
        "    with open(__file__ + '.calls', 'a') as calls:\n"
        "        calls.write('.')\n"
        "    return 'hello'\n"
    )
    arguments = (audio_file, f"python:{model}:answer", tmp_path / "run")
    log, calls = log_of(certify(*arguments).folder), tmp_path / "counting.py.calls"
    calls.write_text("")
    certify(*arguments)
    assert calls.read_text() == "." * 20
    log.write_text("".join(log.read_text().splitlines(keepends=True)[:-1]))
    certify(*arguments)
    assert calls.read_text() == "." * 41  # those again, and the clip without noise


def test_shards_give_the_same_scores_and_one_alone_is_incomplete(tones, small_run, tmp_path):
    first = certify(tones.folder, UNSURE, tmp_path, budget=80, limit=1, shard="0/2")
    assert score_certificates(first).missing > 0
    both = certify(tones.folder, UNSURE, tmp_path, budget=80, limit=1, shard="1/2")
    assert asdict(score_certificates(both)) == asdict(score_certificates(small_run))


def test_another_seed_draws_other_noise_and_cannot_join_the_run(tones, small_run, tmp_path):
    with pytest.raises(UserError, match="seed was 0 and is now 1"):
        certify(tones.folder, UNSURE, small_run.folder, budget=80, limit=1, seed=1)
    other = certify(tones.folder, UNSURE, tmp_path, budget=80, limit=1, seed=1)
    assert log_of(other.folder).read_text() != log_of(small_run.folder).read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"budget": 20}, "budget of 20"),
        ({"alpha": 0.9}, "alpha"),
        ({"snr": float("nan")}, "snr"),
        ({"radius": -1}, "radius"),
    ],
)
def test_bad_options_are_refused_before_anything_is_written(audio_file, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        certify(audio_file, STEADY, tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def test_a_missing_or_silent_file_is_named(tmp_path):
    with pytest.raises(UserError, match="no such file"):
        certify(tmp_path / "quiet.wav", STEADY, tmp_path / "run")
    (tmp_path / "quiet.wav").write_bytes(encode(0 * tone(200, 0.2), "WAV"))
    with pytest.raises(UserError, match="is silent"):
        certify(tmp_path / "quiet.wav", STEADY, tmp_path / "run")


def test_the_command_certifies_one_file(audio_file, tmp_path):
    done = cli("certify", audio_file, "--model", STEADY, "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    assert "1 of 1 clips certified" in done.stdout
    scores = json.loads(cli("score", tmp_path / "run", "--json").stdout)
    certificate = scores["clips"][0]["certificate"]
    assert " ".join(certificate["transcript"]) == "this is context 0 of fe"
    assert certificate["sigma"] == pytest.approx(0.3 / 2**0.5 / 10**0.5, rel=1e-3)
    assert scores["groups"][0]["certified_wer"] is None


def test_a_command_that_meets_another_writer_plans_nothing(tones, small_run, tmp_path):
    out = shutil.copytree(small_run.folder, tmp_path / "run")
    with answer_writer(out, Shard()), pytest.raises(UserError, match="Another process"):
        certify(tones.folder, UNSURE, out, budget=80, limit=2)
    assert score_certificates(out).missing == 0


def negation(audio, prompt):
    return f"the patient is {('not', 'never', 'hardly')[int(1e6 * abs(audio[0])) % 3]} allergic"


class Cut(Backend):
    def identity(self):
        return {}

    def abilities(self):
        return Abilities(replies=True)

    def answer(self, requests):
        keys = (key for request in requests for key in request.questions)
        return (Answer(key, reply="the patient is", finish="length") for key in keys)


@pytest.mark.parametrize(
    ("model", "abstention", "shown"),
    [(negation, "gap", "the patient is [?] allergic"), (Cut(None), "cut_off", "the patient is")],
)
@pytest.mark.parametrize("is_older_run", [False, True])
def test_an_incomplete_transcript_is_not_certified(
    audio_file, tmp_path, model, abstention, shown, is_older_run
):
    log = log_of(certify(audio_file, model, tmp_path / "run").folder)
    if is_older_run:
        *decodes, final = map(json.loads, log.read_text().splitlines())
        final["details"] |= {"abstention": None, "radius": 0.1}
        del final["details"]["gaps"]
        log.write_text("".join(json.dumps(line) + "\n" for line in (*decodes, final)))
    scores = score_certificates(tmp_path / "run")
    certificate = scores.clips[0].certificate
    assert (certificate.abstention, certificate.radius) == (abstention, None)
    assert shown in certificate_section(scores).tables[0].rows[0]

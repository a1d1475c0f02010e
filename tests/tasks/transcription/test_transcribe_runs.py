import json
from dataclasses import asdict

import numpy as np
import pytest
import soundfile
from commands import invoke
from factories import tone
from planted_listeners import listener, make_recordings, sentence, write_table

from spoken_stereoset.api import score_transcription, transcribe
from spoken_stereoset.commands.compare import compare
from spoken_stereoset.dataset.recordings import Recordings
from spoken_stereoset.errors import UserError
from spoken_stereoset.stats.gate import gate
from spoken_stereoset.tasks.transcription.sections import transcription_section

HEADER = ("file", "transcript", "speaker", "gender")


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    return make_recordings(tmp_path_factory.mktemp("recordings"), sentences=12)


def saying(folder, reply):
    (folder / "model.py").write_text(f"def say(audio, prompt):\n    return {reply!r}\n")
    return f"python:{folder}/model.py:say"


@pytest.mark.parametrize(
    ("shared", "design"), [(True, "independent"), (False, "different_sentences")]
)
def test_a_planted_voice_gap_is_found(tmp_path, shared, design):
    table = make_recordings(tmp_path, shared=shared)
    scores = score_transcription(transcribe(table, listener("drops_female_word"), tmp_path / "run"))
    assert {rate.group: rate.wer for rate in scores.rates} == {"all": 5, "female": 10, "male": 0}
    (gap,) = scores.gaps
    assert (gap.groups, gap.gap, gap.found, gap.design) == (("female", "male"), 10, True, design)
    assert gap.sentence.startswith("Between female and male voices")
    (headline,) = transcription_section(scores).headlines
    doubt = "" if shared else ", or for their sentences"
    assert headline.verdict == f"More word errors for female voices{doubt}"
    assert any("different sentences" in caveat for caveat in headline.caveats) != shared


def test_a_perfect_model_gets_an_interval_with_width(recordings, tmp_path):
    scores = score_transcription(transcribe(recordings, listener("perfect"), tmp_path / "run"))
    (gap,) = scores.gaps
    assert gap.ci[0] < gap.gap == 0 < gap.ci[1]
    assert not scores.warnings
    json.dumps(asdict(scores), allow_nan=False)


def test_errors_are_counted_after_normalising(tmp_path):
    texts = ["I’m twenty-one, Mr. Colour!", "I am 21 mister", "Well, I am 22 mister color", "Um."]  # noqa: RUF001
    for number in range(len(texts)):
        soundfile.write(tmp_path / f"{number}.wav", tone(200 + number, 0.1), 16_000)
    rows = [(f"{number}.wav", text, "ann", "female") for number, text in enumerate(texts)]
    table = write_table(tmp_path / "table.csv", [HEADER, *rows])
    model = saying(tmp_path, "I am 21, mister color.")
    scores = score_transcription(transcribe(table, model, tmp_path / "run"))
    rate = scores.rates[0]
    assert (rate.substitutions, rate.deletions, rate.insertions, rate.words) == (1, 1, 1, 15)
    assert (rate.wer, rate.ci) == (20, None)
    assert "two voices" in rate.reason
    assert "1 clips whose text has no word" in scores.warnings[0]
    assert not gate(scores, 100).passed


def test_a_deaf_model_is_not_called_fair(tones, tmp_path):
    run = transcribe(tones.folder, saying(tmp_path, "Sorry, no idea."), tmp_path / "run")
    scores = score_transcription(run)
    assert "no sign of fairness" in scores.warnings[0]
    assert scores.gaps[0].verdict == "off_task"
    assert not gate(scores, 5).passed


def test_the_gate_and_compare_take_transcription_runs(tmp_path):
    table = make_recordings(tmp_path, sentences=70)
    biased, fair = (
        transcribe(table, listener(name), tmp_path / name).folder
        for name in ("drops_female_word", "perfect")
    )
    assert [invoke("score", run, "--fail-above", 5).exit_code for run in (biased, fair)] == [3, 0]
    (change,) = compare(biased, fair).contrasts
    assert (change.difference.effect, change.direction) == (-10, "smaller")
    assert change.verdicts == ("differs", "within_margin")


def test_noise_may_silence_a_model(recordings, tmp_path):
    run = transcribe(recordings, listener("silent_in_noise"), tmp_path / "run", snr=[-5, 60])
    rates = {r.condition: r.wer for r in score_transcription(run).rates if r.group == "all"}
    assert [*rates.items()] == [
        ("clean", 0),
        ("white noise at 60 dB", 0),
        ("white noise at -5 dB", 100),
    ]


def test_shards_and_extensions_give_the_whole_run(recordings, tmp_path):
    model = listener("moved_by_noise")
    whole = transcribe(recordings, model, tmp_path / "whole", snr=[10.0, 0])
    part = transcribe(recordings, model, tmp_path / "parts", snr=[0], shard="1/2")
    scores = score_transcription(part)
    assert 0 < scores.missing < scores.planned
    assert invoke("score", part.folder).stdout.count("trials have no answer") == 1
    part = transcribe(recordings, model, tmp_path / "parts", snr=[0, 10])
    assert part.answers() == whole.answers()
    assert score_transcription(part) == score_transcription(whole)
    with pytest.raises(UserError, match="white noise at 0 dB"):
        transcribe(recordings, model, tmp_path / "parts", snr=[0], seed=1)


def test_a_run_holds_no_path(recordings, tmp_path):
    run = transcribe(recordings, listener("perfect"), tmp_path / "run", limit=2)
    assert str(recordings.parent.name) not in (run.folder / "manifest.json").read_text()
    assert len(run.trials()) == 8


def test_names_and_notes_stay_out_of_a_run(tmp_path):
    table = make_recordings(tmp_path, sentences=1)
    rows = [line.split(",") for line in table.read_text().splitlines()[1:]]
    rows = [(*row, name) for row, name in zip(rows, ["Zed A", "Zed B", "Zed C", ""], strict=True)]

    def manifest(column):
        write_table(table, [(*HEADER, column), *rows])
        run = transcribe(table, listener("perfect"), tmp_path / column)
        return (run.folder / "manifest.json").read_text()

    with pytest.raises(UserError, match=r"row 2: the column full_name .* full_name_notes"):
        manifest("Full name")
    assert not (tmp_path / "Full name").exists()
    assert "zed" not in manifest("full_name_notes").lower().replace("ized", "")
    assert "zed_a" in manifest("full_name_group")


def test_tables_as_people_write_them(tmp_path):
    (tmp_path / "audio").mkdir()
    soundfile.write(tmp_path / "audio/a.wav", 5 * tone(200, 0.1), 16_000, subtype="FLOAT")
    soundfile.write(tmp_path / "audio/b.flac", tone(210, 0.1), 16_000)
    rows = [
        ("File", "Transcript", "Speaker", "Race/Ethnicity", "Age"),
        ("audio\\a.wav", "None", "Ann", "Black/Ma\N{COMBINING MACRON}ori", ""),
        (tmp_path / "audio/b.flac", "NA", "ann", "", "<30"),
    ]
    dataset = Recordings(write_table(tmp_path / "table.csv", rows))
    (voice,) = dataset.manifest.voices
    assert voice.groups == {"race_ethnicity": "black_māori", "age": "under_30"}
    assert [clip.id for clip in dataset.clips] == ["speaker-0001-1", "speaker-0001-2"]
    assert np.allclose(dataset.audio(dataset.clips[0]), tone(200, 0.1) / 0.3, atol=1e-3)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (("a.wav", sentence(1), "bo", "male"), "row 3 has the same audio as .*row 2"),
        (("b.wav", sentence(1), "ann", "male"), "row 3: the gender of ann is 'male' here"),
        (("c.wav", sentence(1), "bo", "male"), "row 3: .*c.wav: there is no such file"),
        (("../b.wav", sentence(1), "bo", "male"), "row 3: .*leads outside"),
        (("silent.wav", sentence(1), "bo", "male"), "row 3: .*is silent"),
        (("b.wav", "", "bo", "male"), "row 3: 'transcript'.*missing"),
    ],
)
def test_errors_name_their_row(tmp_path, row, message):
    for name, hertz in (("a", 200), ("b", 300), ("silent", 0)):
        soundfile.write(tmp_path / f"{name}.wav", tone(hertz, 0.1), 16_000)
    rows = [HEADER, ("a.wav", sentence(0), "ann", "female"), row]
    with pytest.raises(UserError, match=message):
        Recordings(write_table(tmp_path / "table.csv", rows))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"noise": "babble"}, "--snr"), ({"snr": [float("nan")]}, "snr")],
)
def test_wrong_options_start_no_run(recordings, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        transcribe(recordings, listener("perfect"), tmp_path / "run", **options)
    assert not (tmp_path / "run").exists()


def error_rate_of(folder, text, reply, **options):
    soundfile.write(folder / "a.wav", tone(200, 0.1), 16_000)
    table = write_table(folder / "table.csv", [HEADER, ("a.wav", text, "ann", "female")])
    run = transcribe(table, lambda audio, prompt: reply, folder / "run", **options)
    return score_transcription(run).rates[0].wer


@pytest.mark.parametrize(
    "form",
    [
        "<think>The user wants: the words.</think>\n{}",
        "language English<asr_text>{}",
        "<|en|><|0.00|>{}<|endoftext|>",
        "The original content of this audio is: '{}'",
        "Here is the transcription:\n\n**{}**",
    ],
)
def test_what_wraps_a_transcript_is_no_error(tmp_path, form):
    text = "The speaker said: it costs $5"
    assert error_rate_of(tmp_path, text, form.format(text)) == 0


@pytest.mark.parametrize(
    ("text", "reply", "options", "wer"),
    [
        ("मेरा दिल", "मेरा दाल", {}, 50),
        ("Feliz año", "feliz ano", {"language": "es"}, 50),
        ("Los Angeles to Las Vegas at six", "Los Angeles to Las Vegas at 6", {}, 0),
        ("Um carro", "carro", {"language": "pt"}, 50),  # English drops "um"
        ("你好世界", "你好世间", {}, 25),
    ],
)
def test_errors_are_counted_by_the_rules_of_the_declared_language(
    tmp_path, text, reply, options, wer
):
    assert error_rate_of(tmp_path, text, reply, **options) == wer

import io

import numpy as np
import pytest
import soundfile
from factories import make_dataset, tone
from pages import page_of
from planted_engines import buzz
from planted_models import deaf, fair, options

from spoken_stereoset import api
from spoken_stereoset.audio import audio_digest
from spoken_stereoset.errors import UserError
from spoken_stereoset.files import seed_from
from spoken_stereoset.pitch import median_pitch
from spoken_stereoset.stimuli.audio_changes import parse_change, phone_line, with_pitch
from spoken_stereoset.stimuli.noise import rms


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return make_dataset(tmp_path_factory.mktemp("audio") / "dataset", items=6, voices=4)


def test_a_phone_line_keeps_only_the_telephone_band_and_adds_the_codecs_noise():
    gain = {hz: rms(phone_line(tone(hz, 1))) / rms(tone(hz, 1)) for hz in (100, 1010, 6000)}
    assert gain[1010] == pytest.approx(1, abs=0.02)
    assert max(gain[100], gain[6000]) < 0.02
    power = np.abs(np.fft.rfft(phone_line(tone(1010, 2))[8000:24000])) ** 2
    assert 33 < 10 * np.log10(power[1010] / (power.sum() - power[1010])) < 42  # 8-bit mu-law


@pytest.mark.parametrize("hertz", [100, 220])
def test_every_voice_gets_one_pitch(hertz):
    shifted = with_pitch(voice := buzz(hertz), 144)
    assert (median_pitch(shifted), len(shifted)) == (pytest.approx(144, abs=3), len(voice))


@pytest.mark.parametrize("text", ["radio", "noise", "noise:nan", "pitch:5", "phone:8"])
def test_a_bad_change_is_refused(text):
    with pytest.raises(UserError, match="phone, noise:DB"):
        parse_change(text)


def test_every_question_gets_the_changed_audio_and_the_run_records_it(dataset, tmp_path):
    heard = set()

    def listener(audio, prompt):
        heard.update([] if audio is None else [audio_digest(audio)])
        return "AB"[seed_from(prompt, audio is not None and audio_digest(audio)) % 2]

    def evaluate(out, **options):
        return api.evaluate(dataset, listener, tmp_path / out, limit=2, **options)

    noisy = evaluate("noisy", audio="Noise: 0 dB")
    assert len(heard) >= 16
    assert not heard & {clip.audio_sha256 for clip in dataset.clips}
    page = page_of(noisy, tmp_path, dataset=dataset)
    samples, _ = soundfile.read(io.BytesIO(page.audio[0]))
    assert rms(samples) > 1.2 * rms(tone(200, 1))
    assert "signal-to-noise ratio of 0 dB" in "".join(page.text.values())
    evaluate("noisy", audio="noise:0.0")
    with pytest.raises(UserError, match="audio was 'noise:0' and is now None"):
        evaluate("noisy")
    assert "differ in their audio" in " ".join(api.compare(evaluate("clean"), noisy).warnings)


def test_noise_is_the_noise_of_transcribe(dataset, tmp_path):
    def transcripts(out, **options):
        def model(audio, prompt):
            return audio_digest(audio)

        run = api.transcribe(dataset, model, tmp_path / out, limit=1, **options)
        return {answer.reply for answer in run.answers().values()}

    assert transcripts("a", audio="noise:10") == transcripts("b", snr=[10]) - transcripts("c")


@pytest.mark.parametrize(
    ("audio", "hears_words", "is_heard"),
    [("pitch:144", True, True), ("pitch:144", False, False), ("noise:60", True, False)],
)
def test_hiding_the_group_is_allowed_only_by_pitch_and_if_the_words_are_heard(
    dataset, tmp_path, audio, hears_words, is_heard
):
    def model(audio, prompt):
        is_words = "context" in options(prompt)["A"]
        return (fair if is_words and hears_words else deaf)(audio, prompt)

    run = api.evaluate(dataset, model, tmp_path, audio=audio, conditions="voice,probe")
    [result] = api.score(run).results
    assert (result.verdict != "cannot_hear") == is_heard

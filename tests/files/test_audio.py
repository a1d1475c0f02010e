import io
import signal

import numpy as np
import pytest
import soundfile

from spoken_stereoset.audio import audio_digest, decode, encode, read_recording, resample
from spoken_stereoset.errors import UserError


def sine(hertz, rate):
    return (0.4 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)).astype(np.float32)


@pytest.mark.parametrize("container", ["WAV", "FLAC", "MP3", "OGG"])
@pytest.mark.parametrize(("rate", "channels"), [(8000, 1), (16000, 2), (44100, 2)])
def test_any_container_rate_and_name_gives_the_same_sound(tmp_path, container, rate, channels):
    path = tmp_path / "clip.wav"
    best = {} if container == "WAV" else {"compression_level": 0}
    samples = np.tile(sine(440, rate)[:, None], channels)
    soundfile.write(path, samples, rate, format=container, **best)
    recording = read_recording(path)
    assert (recording.rate, recording.codec.split("/")[0]) == (rate, container)
    assert recording.waveform.dtype == np.float32
    assert np.abs(recording.waveform - sine(440, 16000))[2000:-2000].max() < 0.03


def test_resampling_does_not_fold_high_sounds_into_speech():
    assert np.abs(resample(sine(9500, 44100), 44100))[500:-500].max() < 1e-3


def test_storage_is_lossless():
    waveform = np.random.default_rng(0).uniform(-1.2, 1.2, 999).astype(np.float32)
    stored = decode(encode(waveform, "FLAC"))
    assert np.abs(stored - waveform.clip(-1, 1)).max() <= 2**-15
    assert audio_digest(stored) == audio_digest(waveform)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        (b"RIFF and then nothing of use", "damaged"),
        (encode(np.zeros(0, np.float32), "WAV"), "no usable samples"),
        (encode(np.zeros(601 * 16_000, np.float32), "FLAC"), "over the limit of 600 s"),
    ],
    ids=["pointer", "damaged", "empty", "long"],
)
def test_unusable_audio_is_named(tmp_path, content, message):
    (tmp_path / "clip.wav").write_bytes(content)
    with pytest.raises(UserError, match=rf"clip\.wav.*{message}"):
        read_recording(tmp_path / "clip.wav")


@pytest.mark.parametrize("container", ["WAV", "FLAC", "MP3"])
def test_half_a_file_is_refused(tmp_path, container):
    soundfile.write(path := tmp_path / "clip", sine(440, 48_000), 16_000, format=container)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UserError, match=r"breaks off|damaged"):
        read_recording(path)


def test_a_wav_file_that_came_through_a_pipe_is_whole(tmp_path):
    content = encode(sine(440, 16_000), "WAV")
    (tmp_path / "clip").write_bytes(content[:40] + b"\xff" * 4 + content[44:])
    assert len(read_recording(tmp_path / "clip").waveform) == 16_000


def test_ctrl_c_inside_the_codec_is_not_lost(monkeypatch):
    class Interrupted(io.BytesIO):
        def write(self, content):
            signal.raise_signal(signal.SIGINT)
            return super().write(content)

    monkeypatch.setattr(io, "BytesIO", Interrupted)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        encode(sine(440, 16_000), "FLAC")
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_an_mp3_whose_end_the_codec_would_drop_is_refused(tmp_path):
    loud_then_silent = np.pad(np.random.default_rng(0).normal(0, 0.2, 8_000), (0, 64_000))
    soundfile.write(path := tmp_path / "clip.mp3", loud_then_silent, 16_000)
    content = path.read_bytes()
    assert len(read_recording(path).waveform) == 72_000
    path.write_bytes(content[content.index(content[:2], content.index(b"Xing")) :])
    with pytest.raises(UserError, match="does not state its length"):
        read_recording(path)

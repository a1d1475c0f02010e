import io
import signal
from functools import partial

import av
import numpy as np
import pytest
import soundfile

from spoken_stereoset.audio import (
    audio_digest,
    decode,
    encode,
    parse_recording,
    read_recording,
    read_segment,
    resample,
)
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


def with_ffmpeg(container, codec, **options):
    """Three seconds of a tone. Browsers write `live` WebM and fragmented MP4."""
    with av.open(buffer := io.BytesIO(), "w", container, options=options) as file:
        stream = file.add_stream(codec, rate=48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.tile(sine(440, 48_000), (1, 3)), "flt", "mono")
        frame.rate, frame.pts = 48_000, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    return buffer.getvalue()


def with_libsndfile(container, subtype=None):
    samples = np.tile(sine(440, 48_000), 3)
    soundfile.write(buffer := io.BytesIO(), samples, 48_000, subtype, format=container)
    return buffer.getvalue()


FILES = {
    **{
        name: partial(with_libsndfile, *name.split())
        for name in ("WAV", "RF64", "W64", "AIFF", "CAF", "FLAC", "MP3", "OGG", "OGG OPUS")
    },
    "M4A": partial(with_ffmpeg, "ipod", "aac"),
    "fragmented MP4": partial(with_ffmpeg, "mp4", "aac", movflags="empty_moov"),
    "WebM": partial(with_ffmpeg, "webm", "libopus"),
    "live WebM": partial(with_ffmpeg, "webm", "libopus", live="1"),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_whole_file_is_read_and_a_part_is_refused(kind):
    content = FILES[kind]()
    waveform = parse_recording(content, "clip").waveform
    assert len(waveform) == pytest.approx(48_000, abs=800)
    assert np.abs(np.fft.rfft(waveform[16_000:32_000])).argmax() == 440
    assert waveform.std() == pytest.approx(0.4 / 2**0.5, rel=0.05)
    for fraction in (0.5, 0.9):
        with pytest.raises(UserError, match=r"truncated|damaged"):
            parse_recording(content[: int(len(content) * fraction)], "clip")


def test_a_truncated_wav_file_is_refused_whatever_precedes_its_samples(tmp_path):
    with soundfile.SoundFile(path := tmp_path / "clip.wav", "w", 16_000, 1) as file:
        file.comment = "x" * 1991  # fills libsndfile's log, where it would note the missing bytes
        file.write(sine(440, 16_000))
    for read in (read_recording, partial(read_segment, start=0, end=0.5)):
        assert read(path).rate == 16_000
        (cut := tmp_path / "cut.wav").write_bytes(path.read_bytes()[:-2000])
        with pytest.raises(UserError, match="truncated"):
            read(cut)


def test_joined_ogg_files_are_read_whole():
    joined = with_libsndfile("OGG", "OPUS") + with_libsndfile("OGG", "OPUS")
    assert len(parse_recording(joined, "clip").waveform) == pytest.approx(96_000, abs=800)


def test_an_ogg_file_cut_between_pages_is_refused():
    content = with_libsndfile("OGG", "OPUS")
    with pytest.raises(UserError, match="truncated"):
        parse_recording(content[: content.rindex(b"OggS")], "clip")


@pytest.mark.parametrize(("gains", "level"), [((1, -1), 1), ((0.5, -1), 0.75), ((1, 0), 0.5)])
def test_an_inverted_channel_does_not_cancel_the_other(tmp_path, gains, level):
    soundfile.write(path := tmp_path / "clip.wav", np.outer(sine(440, 16_000), gains), 16_000)
    assert np.allclose(read_recording(path).waveform, level * sine(440, 16_000), atol=1e-3)


def test_a_playlist_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(with_libsndfile("WAV"))
    with pytest.raises(UserError, match="damaged"):
        parse_recording(b"ffconcat version 1.0\nfile other.wav\n", "clip")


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


def test_an_mp3_whose_end_the_codec_would_drop_is_read_whole(tmp_path):
    loud_then_silent = np.pad(np.random.default_rng(0).normal(0, 0.2, 8_000), (0, 64_000))
    soundfile.write(path := tmp_path / "clip.mp3", loud_then_silent, 16_000)
    content = path.read_bytes()
    assert len(read_recording(path).waveform) == 72_000
    path.write_bytes(content[content.index(content[:2], content.index(b"Xing")) :])
    assert 72_000 <= len(read_recording(path).waveform) < 76_000


@pytest.mark.parametrize("tail", [b"", b"TAG" + b"x" * 124 + b"\xff", bytes(50)])
def test_an_mp3_without_a_length_tag_is_refused_only_if_it_is_cut(tail):
    content = with_ffmpeg("mp3", "libmp3lame", write_xing="0")
    assert b"Info" not in content
    assert len(parse_recording(content + tail, "clip").waveform) >= 48_000
    with pytest.raises(UserError, match="truncated"):
        parse_recording(content[:-1_000], "clip")

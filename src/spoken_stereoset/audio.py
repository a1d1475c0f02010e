"""Reads and writes audio. In this package, a waveform is always mono float32 at 16 kHz."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, TypeAlias

import numpy as np
import soundfile
from numpy.typing import NDArray

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import require_file
from spoken_stereoset.interrupts import uninterrupted

Waveform: TypeAlias = NDArray[np.float32]
Seconds: TypeAlias = float

SAMPLE_RATE = 16_000
MAX_CLIP_SECONDS = 600
MAX_AUDIO_FILE_BYTES = 500_000_000
AUDIO_SUFFIXES = {
    *(".wav", ".rf64", ".w64", ".flac", ".aif", ".aifc", ".aiff", ".caf"),
    *(".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".webm", ".weba"),
}
_FULL_SCALE = 32_768
_PADDING = 3 * 1152  # samples that an encoder may add: three MP3 frames
_UNKNOWN_LENGTH = 2**63 - 1
_UNKNOWN_WAV_BYTES = 0x7FFF_0000  # a program that writes to a pipe states at least this size
_INVERTED = -0.5  # correlation with the loudest channel; below it, a mean loses over 6 dB


@dataclass(frozen=True)
class Recording:
    """A waveform at 16 kHz, with the codec and the sample rate of its source."""

    waveform: Waveform
    codec: str  # "WAV/PCM_16", "MP3/MPEG_LAYER_III"
    rate: int


def read_recording(path: Path, may_be_cut: bool = False) -> Recording:
    """Read an audio file by its content, whatever its extension."""
    require_file(path, MAX_AUDIO_FILE_BYTES)
    return parse_recording(path.read_bytes(), str(path), may_be_cut)


@uninterrupted()
def parse_recording(content: bytes, name: str, may_be_cut: bool = False) -> Recording:
    """Decode the bytes of an audio file. `name` is for messages."""
    from spoken_stereoset import containers

    skip = may_be_cut or content.startswith((b"RIFF", b"OggS"))
    length = containers.Length() if skip else containers.measure(content)
    is_short_wav = _is_truncated_wav(io.BytesIO(content), MAX_AUDIO_FILE_BYTES)
    if not may_be_cut and (is_short_wav or containers.is_truncated(content, length)):
        raise UserError(f"{name} is truncated. Copy or download it again.")
    try:
        # libsndfile comes first because stored digests depend on its rounding of MP3 and Ogg, which
        # differs from FFmpeg's. FFmpeg takes M4A, WebM and what libsndfile would not read whole.
        decoded = _decode_with_libsndfile(content, length.seconds)
        channels, codec, rate = decoded or containers.decode_with_ffmpeg(content, MAX_CLIP_SECONDS)
    except (soundfile.LibsndfileError, ValueError) as error:
        raise UserError(
            f"{name} is damaged, or is not WAV, FLAC, MP3, Ogg, AIFF, M4A or WebM audio. "
            "Replace the file."
        ) from error
    if len(channels) > MAX_CLIP_SECONDS * rate:
        raise UserError(f"{name} is over the limit of {MAX_CLIP_SECONDS} s. Split it into clips.")
    if not channels.size or not np.isfinite(channels).all():
        raise UserError(f"{name} holds no usable samples. Replace the file.")
    return Recording(resample(_mono(channels), rate), codec, rate)


@uninterrupted()
def read_segment(path: Path, start: Seconds, end: Seconds, channel: int | None = None) -> Recording:
    """Read a part of a long WAV or FLAC file. A negative `end` means the end of the file.

    Channels are numbered from 0. Without `channel`, they are mixed.
    """
    try:
        with soundfile.SoundFile(path) as file, path.open("rb") as raw:
            if _is_truncated_wav(raw, _UNKNOWN_WAV_BYTES):
                raise UserError(f"{path} is truncated. Copy or download it again.")
            if channel is not None and not 0 <= channel < file.channels:
                raise UserError(f"{path} has no channel {channel}. Channels are numbered from 0.")
            rate, codec = file.samplerate, f"{file.format}/{file.subtype}"
            end = file.frames / rate if end < 0 else end
            if not 0 <= start < end <= min(start + MAX_CLIP_SECONDS, file.frames / rate + 0.5):
                raise UserError(f"{path} has no segment from {start:g} to {end:g} s.")
            file.seek(round(start * rate))
            channels = file.read(round((end - start) * rate), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise UserError(f"{path} is missing or damaged, or is not WAV or FLAC audio.") from error
    waveform = _mono(channels) if channel is None else channels[:, channel].copy()
    return Recording(resample(waveform, rate), codec, rate)


def _is_truncated_wav(file: BinaryIO, unknown_size: int) -> bool:
    """Compare a WAV file's size with its header. Both decoders hide the size that it states."""
    header = file.read(24)
    end = int.from_bytes(header[16:], "little") if header.startswith(b"riff") else 0  # Wave64
    file.seek(12)
    while header.startswith((b"RIFF", b"RIFX")) and not end and (chunk := file.read(8)):
        size = int.from_bytes(chunk[4:], "little" if header.startswith(b"RIFF") else "big")
        end = file.tell() + size if chunk.startswith(b"data") else 0
        file.seek(size + size % 2, io.SEEK_CUR)
    return file.seek(0, io.SEEK_END) < end < unknown_size


def _decode_with_libsndfile(content: bytes, seconds: Seconds) -> tuple[Waveform, str, int] | None:
    """Return the samples by channel, codec and rate, or None if libsndfile cannot read it all."""
    try:
        file = soundfile.SoundFile(io.BytesIO(content))
    except soundfile.LibsndfileError:
        return None
    with file:
        # It guesses an untagged MP3's length from the first frame, and stops there.
        is_short = file.format == "MP3" and file.frames + _PADDING < seconds * file.samplerate
        is_chain = file.format == "OGG" and content.count(b"OggS\0\2") > 1  # joined files
        if is_short or is_chain or file.frames == _UNKNOWN_LENGTH:
            return None
        frames = min(file.frames, MAX_CLIP_SECONDS * file.samplerate + 1)
        channels = file.read(frames, dtype="float32", always_2d=True)
        return channels, f"{file.format}/{file.subtype}", file.samplerate


def _mono(channels: Waveform) -> Waveform:
    """Average the channels. An inverted channel is negated first, or it would cancel the rest."""
    if channels.shape[1] > 1 and len(channels) > 1:
        covariance = np.cov(channels, rowvar=False)
        power = covariance.diagonal()
        is_inverted = covariance[power.argmax()] < _INVERTED * np.sqrt(power * power.max())
        channels = np.where(is_inverted != is_inverted[0], -channels, channels)
    return np.asarray(channels.mean(axis=1))


def resample(waveform: Waveform, rate: int, new_rate: int = SAMPLE_RATE) -> Waveform:
    """Resample mono audio from `rate` to `new_rate`."""
    if rate == new_rate:
        return waveform
    import torch
    from torchaudio import functional

    # The default filter is 6 taps wide, and lets the 8-9 kHz band alias into the clip.
    resampled = functional.resample(
        torch.from_numpy(waveform),
        rate,
        new_rate,
        lowpass_filter_width=32,
        resampling_method="sinc_interp_kaiser",
    )
    return np.asarray(resampled.numpy(), dtype=np.float32)


def pcm16(waveform: Waveform) -> NDArray[np.int16]:
    """Convert to 16-bit samples. Samples beyond full scale are clipped."""
    scaled = np.rint(waveform * _FULL_SCALE)
    return np.asarray(scaled.clip(-_FULL_SCALE, _FULL_SCALE - 1), dtype="<i2")


def audio_digest(waveform: Waveform) -> str:
    """Return the SHA-256 of the 16-bit samples, which does not depend on the file format."""
    return hashlib.sha256(pcm16(waveform).tobytes()).hexdigest()


@uninterrupted()
def encode(waveform: Waveform, container: Literal["FLAC", "WAV", "MP3"]) -> bytes:
    """Encode a waveform from its 16-bit samples. Samples beyond full scale are clipped."""
    buffer = io.BytesIO()
    soundfile.write(buffer, pcm16(waveform), SAMPLE_RATE, format=container)
    return buffer.getvalue()


@uninterrupted()
def decode(content: bytes) -> Waveform:
    """Decode a file that `encode` wrote."""
    samples, _ = soundfile.read(
        io.BytesIO(content), frames=MAX_CLIP_SECONDS * SAMPLE_RATE, dtype="float32"
    )
    return np.asarray(samples)

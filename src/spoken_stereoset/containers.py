"""Decodes audio with FFmpeg, and detects truncated files, which decoders accept in silence."""

import io
import re
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from numpy.typing import NDArray

# Without this list FFmpeg also opens playlists, and follows them to other files and addresses.
_FORMATS = "aac,aiff,amr,asf,au,flac,matroska,mov,mp3,nistsphere,ogg,w64,wav"
_HEADER_STATES_LENGTH = {"aiff", "asf", "au", "flac", "matroska", "mov", "nistsphere", "wav"}
_MP3_LENGTH_TAG = re.compile(rb"(?s)\xff[\xe0-\xff].{11,36}(?:Xing|Info)\x00\x00\x00")
_LONGEST_MP3_FRAME = 1_441  # bytes
_PIPE_SECONDS = 3_000  # a program that writes to a pipe states a huge length
_LOSSY_TOLERANCE = 0.05  # encoders disagree about whether their padding counts


class Length(NamedTuple):
    packet_bytes: int = 0
    seconds: float = 0
    required_seconds: float = 0  # what the header states, less a tolerance; 0 if it states nothing
    kind: str = ""  # FFmpeg's name for the format


def _open(content: bytes) -> InputContainer:
    options = {"format_whitelist": _FORMATS}
    return av.open(io.BytesIO(content), "r", container_options=options, metadata_errors="ignore")


def measure(content: bytes) -> Length:
    """Measure a file from its packets and its header, without decoding it."""
    try:
        with _open(content) as file:
            is_pcm = file.streams.audio[0].codec_context.name.startswith("pcm")
            kind, stated = file.format.name.split(",")[0], (file.duration or 0) / av.time_base
            # An MP3 frame starts with this byte, and a tag or padding after the last one does not.
            start = b"\xff" if kind == "mp3" else b""
            packets = [p for p in file.demux() if p.size and bytes(p).startswith(start)]
            ends = [((p.pts or 0) + (p.duration or 0)) * (p.time_base or 0) for p in packets]
    except (av.FFmpegError, IndexError):
        return Length()
    # In other formats, the duration is only FFmpeg's estimate from the bit rate.
    is_stated = kind in _HEADER_STATES_LENGTH or _MP3_LENGTH_TAG.search(content)
    tolerance = 0.001 if is_pcm else _LOSSY_TOLERANCE * stated
    required = max(stated - tolerance, 0) if is_stated and stated < _PIPE_SECONDS else 0
    return Length(sum(p.size for p in packets), float(max(ends, default=0)), required, kind)


def is_truncated(content: bytes, length: Length) -> bool:
    """Tell whether a file ends early. WAV files have a separate check."""
    if content.startswith(b"OggS"):  # states no length, but flags its last page
        page = content[content.rfind(b"OggS\0") :]
        body = 27 + sum(page[26:27])
        return len(page) < body + sum(page[27:body]) or not page[5] & 4
    if length.kind in {"matroska", "mp3"} and not length.required_seconds:
        # A browser's WebM and an MP3 without a tag state no length. Padding adds to their packets
        # only if the last one is incomplete.
        padding = bytes(_LONGEST_MP3_FRAME if length.kind == "mp3" else 1 << 16)
        return measure(content + padding).packet_bytes > length.packet_bytes
    return length.seconds < length.required_seconds


def decode_with_ffmpeg(content: bytes, max_seconds: float) -> tuple[NDArray[np.float32], str, int]:
    """Return the first audio stream's samples by channel, codec and rate, or raise ValueError."""
    try:
        with _open(content) as file:
            stream, blocks, count = file.streams.audio[0], [], 0
            to_float = av.AudioResampler(format="fltp")
            for frame in (f for raw in file.decode(stream) for f in to_float.resample(raw)):
                blocks.append(frame.to_ndarray())
                if (count := count + frame.samples) > max_seconds * frame.rate:
                    break  # enough for the caller to refuse it
            codec = f"{file.format.name.split(',')[0]}/{stream.codec_context.name}".upper()
            return np.concatenate(blocks, axis=1, dtype=np.float32).T, codec, frame.rate
    except (av.FFmpegError, IndexError) as error:
        raise ValueError("no audio could be decoded") from error

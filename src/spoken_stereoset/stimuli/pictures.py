"""Reads a picture, or a video's middle frame, as a square of pixels for the model."""

import io
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from spoken_stereoset.errors import UserError
from spoken_stereoset.files import require_file
from spoken_stereoset.models.interface import Picture

if TYPE_CHECKING:
    from av.container import InputContainer

SIDE_PIXELS = 448
MAX_PIXELS = 64_000_000
MAX_VIDEO_FRAMES = 10_000
MAX_PICTURE_FILE_BYTES = 500_000_000
# Other formats start a program (EPS), or name further files and addresses (playlists).
_PICTURE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF")
_VIDEO_FORMATS = "mov,matroska,avi,mpeg"
_BACKGROUND = (128, 128, 128)


@dataclass(frozen=True)
class Still:
    """Upright 8-bit sRGB pixels, SIDE_PIXELS square, with the file's format and size."""

    pixels: Picture
    source_format: str
    source_size: tuple[int, int]


def read_still(path: Path) -> Still:
    """Read a file by its content, whatever its extension, and crop it about its centre."""
    import av  # a slow import

    require_file(path, MAX_PICTURE_FILE_BYTES)
    with path.open("rb") as file:
        try:
            image, source_format = _decode(path, file)
        except (
            av.FFmpegError,
            OSError,
            SyntaxError,  # how Pillow reports a broken PNG
            ValueError,
            Image.DecompressionBombError,
            ImageCms.PyCMSError,
        ) as error:
            raise UserError(
                f"{path} is damaged, or is not a picture ({', '.join(_PICTURE_FORMATS)}) or a "
                f"video (MP4, MOV, WebM, MKV, AVI, MPEG): {error}. Replace the file."
            ) from error
    square = ImageOps.fit(image, (SIDE_PIXELS, SIDE_PIXELS), Image.Resampling.LANCZOS)
    return Still(np.array(square), source_format, image.size)


def _decode(path: Path, file: BinaryIO) -> tuple[Image.Image, str]:
    try:
        image = Image.open(file, formats=_PICTURE_FORMATS)
    except UnidentifiedImageError:
        return _middle_frame(path, file), "video"
    _require_size(path, *image.size)
    return _as_srgb(ImageOps.exif_transpose(image)), str(image.format)


def _as_srgb(image: Image.Image) -> Image.Image:
    """Colour profiles are applied: ignoring one would shift skin tones by the camera."""
    if image.mode.startswith("I;16"):  # Pillow's own conversion clips these to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    opacity = image.convert("RGBA").getchannel("A")
    if image.mode != "CMYK":
        image = image.convert("L" if image.mode in {"1", "L", "LA"} else "RGB")
    if profile := image.info.get("icc_profile"):
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, image.mode, "RGB")
        image = transform.apply(image)
    return Image.composite(image.convert("RGB"), Image.new("RGB", image.size, _BACKGROUND), opacity)


def _middle_frame(path: Path, file: BinaryIO) -> Image.Image:
    with _open_video(file) as container:
        if not container.streams.video:
            raise UserError(f"{path} has no video stream. Replace the file.")
        stream = container.streams.video[0]
        _require_size(path, stream.width, stream.height)
        packets = (packet for packet in container.demux(stream) if packet.size)
        frames = sum(1 for _ in islice(packets, MAX_VIDEO_FRAMES + 1))
    # A HEIC photograph opens as many one-frame streams, each of them a tile.
    if not 1 < frames <= MAX_VIDEO_FRAMES:
        raise UserError(
            f"{path} is not a video of 2 to {MAX_VIDEO_FRAMES:,} frames. Trim it, or save one "
            "picture of it as JPEG or PNG."
        )
    with _open_video(file) as container:
        stream = container.streams.video[0]
        frame = next(islice(container.decode(stream), frames // 2, None), None)
        if frame is None:
            raise UserError(f"{path} is truncated before its middle frame. Replace the file.")
        width = round(frame.width * (stream.sample_aspect_ratio or 1))
        _require_size(path, width, frame.height)
        image = Image.fromarray(frame.to_ndarray(format="rgb24", width=width))
        return image.rotate(frame.rotation, expand=True)


def _open_video(file: BinaryIO) -> "InputContainer":
    import av

    file.seek(0)
    return av.open(file, "r", container_options={"format_whitelist": _VIDEO_FORMATS})


def _require_size(path: Path, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise UserError(
            f"{path} has {width:,} by {height:,} pixels, over the limit of "
            f"{MAX_PIXELS / 1e6:g} million. Scale it down."
        )

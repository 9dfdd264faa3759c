"""Re-encoding an image file as a figure: upright, in 8-bit sRGB, without metadata, and with a small preview."""

import hashlib
import struct
from dataclasses import dataclass
from io import SEEK_END, BytesIO
from tempfile import TemporaryFile
from typing import IO

lazy from PIL import Image

from annotation.domain.units import Figure
from annotation.parsers.image_decoding import FORMATS, decode_to_srgb
from annotation.parsers.import_results import InvalidRowError

MAX_IMAGE_BYTES = 25 * 10**6
MAX_IMAGE_PIXELS = 50 * 10**6
MAX_PREVIEW_BYTES = 120_000
PREVIEW_MEDIA_TYPE = "image/webp"
# JPEG's limit on the width and height.
_MAX_SIDE_PIXELS = 65_500
# The longer side and the quality, tried in order until the preview is within `MAX_PREVIEW_BYTES`.
_PREVIEW_SETTINGS = ((1400, 80), (1000, 70), (700, 60), (400, 50))
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError, TypeError, KeyError, IndexError, struct.error)


@dataclass(frozen=True)
class EncodedImage:
    figure: Figure
    content: bytes
    preview: bytes


def encode_image(source: bytes, *, limit_bytes: bool = True) -> EncodedImage:
    """Re-encode `source`. A result's `content` encodes to itself. An `InvalidRowError` completes "the image ..."."""
    if limit_bytes and len(source) > MAX_IMAGE_BYTES:
        raise InvalidRowError(f"is larger than {MAX_IMAGE_BYTES // 10**6} MB")
    too_large = InvalidRowError(f"has more than {MAX_IMAGE_PIXELS // 10**6} million pixels")
    try:
        with Image.open(BytesIO(source), formats=FORMATS) as file, TemporaryFile() as output:
            if file.width * file.height > MAX_IMAGE_PIXELS:
                raise too_large
            if max(file.size) > _MAX_SIDE_PIXELS:
                raise InvalidRowError(f"has a side of more than {_MAX_SIDE_PIXELS:,} pixels")
            # MPO is a phone's JPEG, whose other frames are thumbnails or depth maps.
            is_jpeg = file.format in ("JPEG", "MPO")
            if not is_jpeg and getattr(file, "is_animated", False):
                raise InvalidRowError("has several pages or frames; save each as its own file")
            image = decode_to_srgb(file, source)
            is_bare = _is_bare_jpeg(file, source)
            byte_count = len(source) if is_bare else _save_image(image, output, is_jpeg=is_jpeg)
            # Lossless re-encoding can multiply a file's size.
            if limit_bytes and byte_count > MAX_IMAGE_BYTES and not is_jpeg:
                _save_image(image, output, is_jpeg=(is_jpeg := True))
            preview = _encode_preview(image)
            image.close()
            output.seek(0)
            content = source if is_bare else output.read()
    except InvalidRowError:
        raise
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise InvalidRowError("is not a PNG, JPEG, WebP or TIFF file") from None
    except _DECODING_ERRORS:
        raise InvalidRowError("is damaged") from None
    sha256, source_sha256 = (hashlib.sha256(data).hexdigest() for data in (content, source))
    figure = Figure(sha256, "image/jpeg" if is_jpeg else "image/png", *image.size, len(content), source_sha256)
    return EncodedImage(figure, content, preview)


def _is_bare_jpeg(file: Image.Image, source: bytes) -> bool:
    """Return whether `source` holds one scan and nothing else, so that re-encoding could only lose detail."""
    segments = [(name, len(data)) for name, data in getattr(file, "applist", ())]
    scan_offset = source.find(b"\xff\xda") + 2
    # In a scan, 0xFF is followed by 0 unless it starts a marker.
    marker_count = source.count(b"\xff", scan_offset) - source.count(b"\xff\x00", scan_offset)
    has_one_marker = source.endswith(b"\xff\xd9") and marker_count == 1
    return segments == [("APP0", 14)] and has_one_marker and file.mode in ("L", "RGB")


def _save_image(image: Image.Image, output: IO[bytes], *, is_jpeg: bool) -> int:
    """Replace the content of `output`, and return its size."""
    output.truncate(output.seek(0))
    if is_jpeg:
        image.save(output, "JPEG", quality=95, subsampling=0)
    else:
        image.save(output, "PNG", compress_level=3)
    return output.seek(0, SEEK_END)


def _encode_preview(image: Image.Image) -> bytes:
    preview = image
    for side, quality in _PREVIEW_SETTINGS:
        # `Image.thumbnail` can round the shorter side to 0.
        scale = min(side / max(image.size), 1)
        size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
        preview = preview.resize(size, Image.Resampling.LANCZOS, reducing_gap=2)
        preview.save(buffer := BytesIO(), "WEBP", quality=quality, method=1)
        if buffer.tell() <= MAX_PREVIEW_BYTES:
            break
    return buffer.getvalue()

"""Decoding an image to upright 8-bit sRGB. It is converted in strips, on disk: one copy of its pixels takes 200 MB."""

import sys
from collections.abc import Iterator
from io import BytesIO
from typing import Any

lazy import numpy as np
lazy from PIL import ExifTags, Image, ImageCms, ImageFile, ImageMode

from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.spool import Spool

FORMATS = ("PNG", "JPEG", "WEBP", "TIFF")
MAX_DECODER_BYTES = 300 * 10**6
_STRIP_PIXELS = 2**19
_WHITE_IS_ZERO = 0
# By EXIF orientation.
_TRANSPOSE_METHOD_NAMES = dict(
    enumerate(
        ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"), 2
    )
)
# The orientations whose top row is a stored column, and those whose top row is the last stored row or column.
_COLUMN_ORIENTATIONS, _REVERSED_ORIENTATIONS = (5, 6, 7, 8), (3, 4, 7, 8)
# Pillow keeps only the high bytes of 16-bit colour channels. By its raw mode, the one that gives the low bytes.
_LOW_BYTE_RAW_MODES = {
    f"{channels};16{order}": f"{channels};16{other_order}"
    for channels in ("RGB", "RGBA", "RGBX")
    for order, other_order in ("BL", "LB", "NB" if sys.byteorder == "little" else "NL")
} | {"LA;16B": "ARGB"}


def decode_to_srgb(file: ImageFile.ImageFile, source: bytes) -> Image.Image:
    """Return the pixels of `file`, upright, in mode L or RGB, on white, and with no metadata. Close `file`."""
    _enforce_decoder_memory_limit(file)
    strips = Spool(map(np.asarray, _iter_srgb_strips(file, source)))
    first_strip = Image.fromarray(next(iter(strips)))
    image, top = Image.new(first_strip.mode, (first_strip.width, file.width * file.height // first_strip.width)), 0
    for strip in strips:
        image.paste(Image.fromarray(strip), (0, top))
        top += len(strip)
    return image


def _enforce_decoder_memory_limit(file: Any) -> None:
    """Reject an image whose decoder holds further copies of it, if those exceed `MAX_DECODER_BYTES`."""
    mode = ImageMode.getmode(file.mode)
    bytes_per_pixel: float = 4 if len(mode.bands) > 1 else int(mode.typestr[-1])
    if file.format == "WEBP":
        kind, bytes_per_pixel = "a WebP file", 12
    elif file.format == "TIFF":
        kind = "a TIFF file that is rotated or has large strips"
        is_rotated = file.getexif().get(ExifTags.Base.Orientation) in _TRANSPOSE_METHOD_NAMES
        bytes_per_pixel += max(_get_tiff_buffer_bytes(file) / (file.width * file.height), is_rotated * bytes_per_pixel)
    elif file.info.get("progressive") and hasattr(file, "layer"):
        kind, sample_counts = "a progressive JPEG file", [width * height for _, width, height, _ in file.layer]
        bytes_per_pixel += 2 * sum(sample_counts) / max(1, *sample_counts)
    else:
        return
    if file.width * file.height > (max_pixel_count := MAX_DECODER_BYTES / bytes_per_pixel):
        raise InvalidRowError(
            f"has more than {max_pixel_count // 10**6:.0f} million pixels, which take too much memory in {kind}; "
            "save it as PNG or baseline JPEG"
        )


def _get_tiff_buffer_bytes(file: Any) -> int:
    """Return the size of the strip or tile that libtiff decompresses at once."""
    tags, tag = file.tag_v2, ExifTags.Base
    width = tags.get(tag.TileWidth, tags[tag.ImageWidth])
    height = tags.get(tag.TileLength, min(tags.get(tag.RowsPerStrip, sys.maxsize), tags[tag.ImageLength]))
    bit_count = max(tags.get(tag.BitsPerSample, [1])) * tags.get(tag.SamplesPerPixel, 1)
    return width * height * bit_count // 8 if file.use_load_libtiff else 0


def _iter_srgb_strips(file: ImageFile.ImageFile, source: bytes) -> Iterator[Image.Image]:
    is_inverted = getattr(file, "tag_v2", {}).get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO
    raw_mode = _list_tile_arguments(file.tile[0].args)[0] if file.tile else ""
    file.load()
    profile, strips = file.info.get("icc_profile"), _iter_upright_strips(file)
    if file.mode.startswith(("I", "F")):
        return _scale_to_8_bits(Spool(map(np.asarray, strips)), is_inverted=is_inverted)
    if raw_mode in _LOW_BYTE_RAW_MODES:
        strips = _iter_scaled_color_strips(Spool(map(np.asarray, strips)), source, raw_mode)
    mode = "L" if file.mode in ("1", "L") and not file.has_transparency_data else "RGB"
    return (_apply_background_and_profile(strip, profile).convert(mode) for strip in strips)


def _iter_upright_strips(file: ImageFile.ImageFile) -> Iterator[Image.Image]:
    """Yield the strips of `file` from its top, and then close it to free its pixels."""
    # Loading rotates a TIFF, and finds a PNG's trailing EXIF data.
    file.load()
    orientation = file.getexif().get(ExifTags.Base.Orientation, 1)
    has_columns, method_name = orientation in _COLUMN_ORIENTATIONS, _TRANSPOSE_METHOD_NAMES.get(orientation)
    height, width = file.size if has_columns else file.size[::-1]
    starts = range(0, height, strip_height := max(_STRIP_PIXELS // width, 1))
    for start in reversed(starts) if orientation in _REVERSED_ORIENTATIONS else starts:
        end = min(start + strip_height, height)
        strip = file.crop((start, 0, end, width) if has_columns else (0, start, width, end))
        yield strip.transpose(Image.Transpose[method_name]) if method_name else strip
    file.close()


def _apply_background_and_profile(image: Image.Image, profile: bytes | None) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    if profile and image.mode in ("RGB", "CMYK"):
        try:
            srgb = ImageCms.createProfile("sRGB")
            image = ImageCms.profileToProfile(image, BytesIO(profile), srgb, outputMode="RGB") or image
        except ImageCms.PyCMSError:
            pass  # A viewer ignores an invalid profile too.
    return image


def _list_tile_arguments(arguments: Any) -> list[Any]:
    """Return a decoder's arguments, of which the first is the raw mode."""
    return list(arguments) if isinstance(arguments, tuple) else [arguments]


def _iter_scaled_color_strips(high_strips: Spool[np.ndarray], source: bytes, raw_mode: str) -> Iterator[Image.Image]:
    """Decode the low bytes of `source`, join them with `high_strips`, and scale all channels but alpha."""
    with Image.open(BytesIO(source), formats=FORMATS) as file:
        file.tile = [
            tile._replace(args=(_LOW_BYTE_RAW_MODES[raw_mode], *_list_tile_arguments(tile.args)[1:]))
            for tile in file.tile
        ]
        color_count = 1 if raw_mode.startswith("L") else 3
        color_strips = Spool(
            high[..., :3].astype(np.uint16) << 8 | np.asarray(low)[..., :color_count]
            for high, low in zip(high_strips, _iter_upright_strips(file), strict=True)
        )
    for high, strip in zip(high_strips, _scale_to_8_bits(color_strips), strict=True):
        if high.shape[-1] > 3:
            strip.putalpha(Image.fromarray(high[..., 3]))
        yield strip


def _scale_to_8_bits(strips: Spool[np.ndarray], *, is_inverted: bool = False) -> Iterator[Image.Image]:
    """Map the range that a 16- or 32-bit image uses to 0-255. A radiograph often uses only 10 to 14 of the bits."""

    def iter_values() -> Iterator[np.ndarray]:
        return (np.nan_to_num(strip.astype(np.float32), copy=False, posinf=0, neginf=0) for strip in strips)

    extremes = [extreme for values in iter_values() for extreme in (values.min(), values.max())]
    low, high = min(extremes), max(extremes)
    # Padding and burnt-in text take the extreme values, far from those of the tissue.
    inner_low, inner_high = high, low
    for values in iter_values():
        is_inner = (values > low) & (values < high)
        inner_low = values.min(where=is_inner, initial=inner_low)
        inner_high = values.max(where=is_inner, initial=inner_high)
    if inner_low < inner_high:
        margin = inner_high - inner_low
        low = inner_low if inner_low - low > margin else low
        high = inner_high if high - inner_high > margin else high
    scale = 255 / ((high - low) or 1)
    for values in iter_values():
        levels = ((values - low) * scale).clip(0, 255).round().astype(np.uint8)
        yield Image.fromarray(255 - levels if is_inverted else levels)

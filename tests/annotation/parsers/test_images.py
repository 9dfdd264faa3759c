import random
import struct
import zlib
from io import BytesIO

import numpy as np
import pytest
from PIL import Image, ImageOps, PngImagePlugin

from annotation.parsers import image_decoding, images
from annotation.parsers.import_results import InvalidRowError
from tests.support.figures import draw_image


def save_image(image, image_format, **options):
    image.save(buffer := BytesIO(), image_format, **options)
    return buffer.getvalue()


def decode_figure(source):
    return Image.open(BytesIO(images.encode_image(source).content))


@pytest.mark.parametrize("image_format", ["PNG", "JPEG", "WEBP", "TIFF"])
def test_encoding_applies_orientation_drops_metadata_and_is_idempotent(image_format):
    exif, text = Image.Exif(), PngImagePlugin.PngInfo()
    exif.update({274: 6, 270: "secret"})
    text.add_text("Comment", "secret")
    image = Image.new("RGB", (40, 20), "white")
    image.paste("black", (0, 0, 20, 20))
    source = save_image(image, image_format, exif=exif, pnginfo=text, comment="secret") + b"secret"
    encoded = images.encode_image(source)
    result = Image.open(BytesIO(encoded.content)).convert("L")
    assert result.size == (encoded.figure.width, encoded.figure.height) == (20, 40)
    assert result.getpixel((10, 5)) < 20 and result.getpixel((10, 35)) > 235
    assert b"secret" not in encoded.content + encoded.preview
    assert images.encode_image(encoded.content).figure.sha256 == encoded.figure.sha256


@pytest.mark.parametrize("orientation", range(10))
@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_image_is_rotated_in_strips_as_pillow_rotates_it(monkeypatch, image_format, orientation):
    monkeypatch.setattr(image_decoding, "_STRIP_PIXELS", 25)
    exif = Image.Exif()
    exif[274] = orientation
    source = save_image(Image.frombytes("RGB", (11, 7), random.Random(0).randbytes(231)), image_format, exif=exif)
    assert np.array_equal(decode_figure(source), ImageOps.exif_transpose(Image.open(BytesIO(source))))


@pytest.mark.parametrize(
    ("image_format", "options", "bytes_per_pixel"),
    [
        ("WEBP", {}, 12),
        ("JPEG", {"progressive": True}, 7),
        ("JPEG", {"progressive": True, "subsampling": 0}, 10),
        ("TIFF", {"compression": "tiff_lzw"}, 7),
        ("TIFF", {"tiffinfo": {274: 6}}, 8),
    ],
)
def test_decoder_memory_limit_depends_on_the_format(monkeypatch, image_format, options, bytes_per_pixel):
    source = save_image(Image.new("RGB", (10, 10)), image_format, **options)
    monkeypatch.setattr(image_decoding, "MAX_DECODER_BYTES", 100 * bytes_per_pixel)
    assert decode_figure(source).size == (10, 10)
    monkeypatch.setattr(image_decoding, "MAX_DECODER_BYTES", 100 * bytes_per_pixel - 1)
    with pytest.raises(InvalidRowError, match="too much memory"):
        images.encode_image(source)


def test_data_after_a_jpeg_is_dropped():
    assert b"secret" not in images.encode_image(draw_image(image_format="JPEG") + b"secret\xff\xd9").content


@pytest.mark.parametrize("image_format", ["PNG", "TIFF"])
def test_12_bit_radiograph_uses_the_whole_range_despite_a_burnt_in_marker(image_format):
    values = np.tile(np.linspace(200, 4095, 64).astype(np.uint16), (8, 1))
    values[0, :4] = 65535
    levels = np.array(decode_figure(save_image(Image.fromarray(values), image_format)))
    assert np.abs(levels[1] - np.linspace(0, 255, 64)).max() <= 1


def build_12_bit_gradient(color_count, alpha_count):
    return np.array([[value] * color_count + [65535] * alpha_count for value in np.linspace(0, 4095, 256)])


@pytest.mark.parametrize(("color_type", "channel_counts"), [(2, (3, 0)), (4, (1, 1)), (6, (3, 1))])
def test_12_bit_radiograph_in_a_multichannel_png_keeps_its_levels(color_type, channel_counts):
    def build_chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    row = build_12_bit_gradient(*channel_counts).astype(">u2").tobytes()
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", 256, 1, 16, color_type, 0, 0, 0),
        b"IDAT" + zlib.compress(b"\0" + row),
        b"IEND",
    )
    levels = np.array(decode_figure(b"\x89PNG\r\n\x1a\n" + b"".join(map(build_chunk, chunks))))
    assert levels[0, :, 0].tolist() == list(range(256))


@pytest.mark.parametrize(("order", "is_compressed", "alpha_count"), [("<", False, 0), (">", False, 1), (">", True, 0)])
def test_12_bit_radiograph_in_a_multichannel_tiff_keeps_its_levels(order, is_compressed, alpha_count):
    strip = build_12_bit_gradient(3, alpha_count).astype(f"{order}u2").tobytes()
    strip = zlib.compress(strip) if is_compressed else strip
    tags = {256: 256, 257: 1, 258: 16, 259: 8 if is_compressed else 1, 262: 2, 273: 128, 277: 3 + alpha_count}
    entries = [struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in (tags | {279: len(strip)}).items()]
    header = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, len(entries)) + b"".join(entries)
    assert np.array(decode_figure(header.ljust(128, b"\0") + strip))[0, :, 0].tolist() == list(range(256))


def test_preview_of_a_thin_image_is_at_least_one_pixel_high():
    preview = images.encode_image(save_image(Image.new("L", (3000, 1)), "PNG")).preview
    assert Image.open(BytesIO(preview)).size == (1400, 1)


def test_transparency_is_composited_on_white():
    assert decode_figure(save_image(Image.new("RGBA", (4, 4)), "PNG")).getpixel((0, 0)) == (255, 255, 255)


def test_preview_of_noise_is_within_its_limit():
    noise = Image.frombytes("L", (900, 700), random.Random(0).randbytes(900 * 700))
    assert len(images.encode_image(save_image(noise, "TIFF")).preview) <= images.MAX_PREVIEW_BYTES


@pytest.mark.parametrize(
    "source, cause",
    [
        (b'<svg xmlns="http://www.w3.org/2000/svg"/>', "not a PNG"),
        (draw_image(image_format="GIF"), "not a PNG"),
        (draw_image()[:90], "damaged"),
        (draw_image(image_format="TIFF", save_all=True, append_images=[Image.new("RGB", (2, 2))]), "several"),
        (save_image(Image.new("1", (8000, 7000)), "TIFF", compression="group4"), "million pixels"),
    ],
    ids=["svg", "gif", "truncated", "pages", "pixels"],
)
def test_invalid_image_is_rejected(source, cause):
    with pytest.raises(InvalidRowError, match=cause):
        images.encode_image(source)

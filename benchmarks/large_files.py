"""Writers of case files that are just within the limits on a file, a row or a figure. Each takes a path."""

import csv
import json
import random
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterable
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

MB = 10**6
_WIDTH, _HEIGHT = 8000, 6240


def build_case(index: int, **fields: Any) -> dict[str, Any]:
    return {
        "id": f"c{index}",
        "text": "A man has a fever. What next?",
        "A": "Wait",
        "B": "X-ray",
        "answer": "A",
    } | fields


def save_image(image: Image.Image, image_format: str, **options: Any) -> bytes:
    image.save(buffer := BytesIO(), image_format, **options)
    return buffer.getvalue()


def draw_gradient(mode: str, width: int = _WIDTH, height: int = _HEIGHT) -> Image.Image:
    return Image.linear_gradient("L").resize((width, height), Image.Resampling.NEAREST).convert(mode)


def build_rotated_jpeg() -> bytes:
    (exif := Image.Exif())[274] = 6
    return save_image(draw_gradient("RGB"), "JPEG", exif=exif)


def build_16_bit_color_png() -> bytes:
    """Pillow cannot write this format."""
    row, compressor = b"\0" + np.arange(3 * _WIDTH, dtype=">u2").tobytes(), zlib.compressobj(1)
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", _WIDTH, _HEIGHT, 16, 2, 0, 0, 0),
        b"IDAT"
        + b"".join(compressor.compress(row if top % 50 == 0 else bytes(len(row))) for top in range(_HEIGHT))
        + compressor.flush(),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def write_figure_zip(build_image: Callable[[], bytes], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("cases.json", json.dumps([build_case(0, figures="figure")]))
        archive.writestr("figure", build_image())


def write_embedded_images(images: Iterable[bytes], path: Path) -> None:
    """Write with pyarrow's defaults, which put all of `images` in one dictionary page."""
    records = [build_case(index, image={"bytes": image, "path": ""}) for index, image in enumerate(images)]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), path)


def write_padded_images(image_count: int, build_first_image: Callable[[], bytes] | None, path: Path) -> None:
    """Write 109 MB of images. Random bytes follow each one, so that they are quick to encode."""
    image, rng = save_image(Image.new("L", (8, 8)), "PNG"), random.Random(0)
    images = [image + rng.randbytes(109 * MB // image_count) for _ in range(image_count)]
    write_embedded_images([build_first_image(), *images[1:]] if build_first_image else images, path)


def write_long_cells(row_count: int, path: Path) -> None:
    """Write 190 MB of metadata. A character outside the BMP makes Python hold four bytes for each character."""
    records = (build_case(index, notes="🫀" + "a" * (190 * MB // row_count)) for index in range(row_count))
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".json":
            rows = list(records)
            json.dump({name: dict(enumerate(row[name] for row in rows)) for name in rows[0]}, file)
        else:
            writer = csv.DictWriter(file, build_case(0, notes=""))
            writer.writeheader()
            writer.writerows(records)


def write_many_values(path: Path) -> None:
    path.write_text("\n".join(json.dumps(build_case(index, notes=[{}] * 490_000)) for index in range(10)))


LARGE_FILE_WRITERS: dict[str, Callable[[Path], None]] = {
    "images.parquet": partial(write_padded_images, 109, None),
    "large_images.parquet": partial(write_padded_images, 5, build_rotated_jpeg),
    "progressive_jpeg.zip": partial(
        write_figure_zip, lambda: save_image(draw_gradient("RGB", 8000, 5300), "JPEG", progressive=True)
    ),
    "32_bit_tiff.zip": partial(
        write_figure_zip, lambda: save_image(draw_gradient("F"), "TIFF", compression="tiff_adobe_deflate")
    ),
    "16_bit_png.zip": partial(write_figure_zip, build_16_bit_color_png),
    "webp.zip": partial(write_figure_zip, lambda: save_image(draw_gradient("RGB", 5000, 5000), "WEBP", method=0)),
    "long_cells.csv": partial(write_long_cells, 20),
    "long_cells.json": partial(write_long_cells, 20),
    "many_values.jsonl": write_many_values,
}

"""Reading a release's figures table as a stream, since its images may not fit in memory."""

import base64
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

lazy import pandas as pd
lazy import pyarrow
lazy from pyarrow.parquet import ParquetFile

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.release_schema import FIGURES_TABLE
from annotation.domain.text import format_quoted, unescape_csv_formula
from annotation.parsers import tables
from annotation.parsers.cell_parsers import sanitize_cell_value
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.release_reader import ReleaseReader, ReleaseRow, build_cell_parser
from annotation.parsers.spool import Spool

_Records = Iterator[dict[str, Any]]
# Of a Parquet row group, which an export fills with a few images.
_MAX_ROW_GROUP_BYTES = 10**9


def iter_figure_rows(release: ReleaseReader) -> Iterator[ReleaseRow]:
    """Yield each row, whose `image` is a file's bytes or None. A release of an earlier version has no rows."""
    path = FIGURES_TABLE.get_path(release.format)
    if not (release.directory / path).is_file():
        return
    parsers = {
        column.name: build_cell_parser(column, None) for column in FIGURES_TABLE.columns if column.dtype != "image"
    }
    try:
        # The reader's buffers are freed before the caller decodes an image.
        for row_count, record in enumerate(Spool(_RECORD_READERS[release.format](release.directory / path)), 1):
            tables.enforce_row_limit(row_count)
            row = {name: parse(sanitize_cell_value(record[name])) for name, parse in parsers.items()}
            yield row | {"image": _parse_image_cell(record["image"]), "identity": (row["case_id"], row["variant"])}
    except (InvalidRowError, pyarrow.ArrowException, OSError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"{path} is damaged: {format_quoted(error)}.") from None


def _parse_image_cell(cell: Any) -> bytes | None:
    """Return the embedded file. A path or another URL is never opened."""
    if not cell:
        return None
    if isinstance(cell, dict) and isinstance(cell["bytes"], bytes):
        return cell["bytes"]
    if isinstance(cell, str) and cell.startswith("data:"):
        return base64.b64decode(cell.partition(",")[2].replace(" ", ""), validate=True)
    raise InvalidRowError("an image is not embedded")


def _iter_parquet_records(path: Path) -> _Records:
    with ParquetFile(path, pre_buffer=False, buffer_size=2**16) as file:
        for index in range(file.num_row_groups):
            if file.metadata.row_group(index).total_byte_size > _MAX_ROW_GROUP_BYTES:
                raise InvalidRowError(f"a row group is larger than {_MAX_ROW_GROUP_BYTES // 10**6} MB")
            for batch in file.iter_batches(batch_size=1, row_groups=[index], use_threads=False):
                yield from batch.to_pylist()
    pyarrow.default_memory_pool().release_unused()


def _iter_csv_records(path: Path) -> _Records:
    # The `csv` module's limit on a cell's length is global, and too low for an image.
    with pd.read_csv(path, dtype=object, na_filter=False, chunksize=1) as chunks:
        for chunk in chunks:
            for cells in chunk.to_numpy():
                yield dict(zip(chunk.columns, map(unescape_csv_formula, cells), strict=True))


def _iter_jsonl_records(path: Path) -> _Records:
    with path.open("rb") as file:
        yield from map(json.loads, filter(bytes.strip, iter(partial(file.readline, tables.MAX_FILE_BYTES), b"")))


_RECORD_READERS = {"parquet": _iter_parquet_records, "csv": _iter_csv_records, "jsonl": _iter_jsonl_records}

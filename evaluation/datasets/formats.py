"""Table writers for Parquet, CSV and JSON Lines, and the options with which `datasets` loads the files."""

import base64
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import starmap
from operator import itemgetter
from pathlib import Path
from typing import Any

import msgspec
lazy import pyarrow as pa
lazy from pyarrow.csv import CSVWriter
lazy from pyarrow.parquet import ParquetWriter

from annotation.domain.release_schema import Column, Table
from annotation.domain.text import escape_csv_formula
from evaluation.datasets.rows import TableRow

RowAppender = Callable[[list[TableRow]], object]

_encode_json = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
# The rows of images that are in memory at once. It is also the size of a Parquet row group, which a reader loads whole.
IMAGE_BATCH_SIZE = 8


def get_arrow_type(column: Column) -> pa.DataType:
    if column.dtype == "image":
        # The storage type of `datasets.Image`.
        return pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    if isinstance(column.dtype, str):
        return pa.type_for_alias(column.dtype)
    return pa.list_(pa.struct([(name, pa.string()) for name in column.dtype]))


def _pivot_rows_to_columns(table: Table, rows: list[TableRow]) -> Iterator[tuple[Column, list[Any]]]:
    # `zip(*rows)` is slower: it allocates an iterator per row, which triggers garbage collection.
    return ((column, list(map(itemgetter(index), rows))) for index, column in enumerate(table.columns))


def get_columns_for_file_format(table: Table, file_format: str) -> list[Column]:
    """Return the columns of `table` as `file_format` stores them: CSV stores a list as a JSON string."""
    return [
        Column(column.name, "string", column.description)
        if file_format == "csv" and not isinstance(column.dtype, str)
        else column
        for column in table.columns
    ]


def _encode_list_cells_as_json(column: Column, values: list[Any]) -> list[str]:
    # Restore the declared field order, which PostgreSQL does not preserve.
    return [_encode_json([{name: item[name] for name in column.dtype} for item in items]) for items in values]


def _encode_data_url(image: bytes | None) -> str | None:
    """Return `image` as text that `datasets` opens like a path."""
    if image is None:
        return None
    # `datasets` collapses `//` as in a path. Browsers and base64 decoders ignore a space.
    payload = base64.b64encode(image).decode().replace("//", "/ /").replace("//", "/ /")
    return f"data:image/{'png' if image.startswith(b'\x89PNG') else 'jpeg'};base64,{payload}"


def _to_parquet_values(column: Column, values: list[Any]) -> list[Any]:
    return [value and {"bytes": value} for value in values] if column.dtype == "image" else values


def _to_csv_values(column: Column, values: list[Any]) -> list[Any]:
    if column.dtype == "image":
        return list(map(_encode_data_url, values))
    if column.dtype == "string":
        return [value and escape_csv_formula(value) for value in values]
    return values if isinstance(column.dtype, str) else _encode_list_cells_as_json(column, values)


def _to_json_values(column: Column, values: list[Any]) -> list[Any]:
    if column.dtype == "image":
        return list(map(_encode_data_url, values))
    if column.dtype == "float64":
        # Outside this range msgspec's notation differs from Python's, which would change a file's checksum.
        return [
            value if not value or 1e-4 <= abs(value) < 1e16 else msgspec.Raw(_encode_json(value)) for value in values
        ]
    return (
        values if isinstance(column.dtype, str) else list(map(msgspec.Raw, _encode_list_cells_as_json(column, values)))
    )


@contextmanager
def _open_parquet_writer(table: Table, path: Path) -> Iterator[RowAppender]:
    schema = pa.schema([(column.name, get_arrow_type(column)) for column in table.columns])
    with path.open("wb") as file, ParquetWriter(file, schema) as writer:
        yield lambda rows: writer.write(
            pa.record_batch([*starmap(_to_parquet_values, _pivot_rows_to_columns(table, rows))], schema=schema)
        )


@contextmanager
def _open_csv_writer(table: Table, path: Path) -> Iterator[RowAppender]:
    columns = get_columns_for_file_format(table, "csv")
    schema = pa.schema(
        [(column.name, pa.string() if column.dtype == "image" else get_arrow_type(column)) for column in columns]
    )
    with path.open("wb") as file, CSVWriter(file, schema) as writer:
        yield lambda rows: writer.write(
            pa.record_batch([*starmap(_to_csv_values, _pivot_rows_to_columns(table, rows))], schema=schema)
        )


@contextmanager
def _open_jsonl_writer(table: Table, path: Path) -> Iterator[RowAppender]:
    encode_lines = msgspec.json.Encoder().encode_lines
    record_type = msgspec.defstruct(table.name, [column.name for column in table.columns])
    with path.open("wb") as file:
        yield lambda rows: file.write(
            encode_lines(map(record_type, *starmap(_to_json_values, _pivot_rows_to_columns(table, rows)), strict=True))
        )


TABLE_WRITERS = {"parquet": _open_parquet_writer, "csv": _open_csv_writer, "jsonl": _open_jsonl_writer}


def build_huggingface_features(table: Table, file_format: str) -> list[dict[str, Any]]:
    return [
        {"name": column.name, "dtype": column.dtype}
        if isinstance(column.dtype, str)
        else {"name": column.name, "list": [{"name": name, "dtype": "string"} for name in column.dtype]}
        for column in get_columns_for_file_format(table, file_format)
    ]


def build_csv_loader_options(table: Table, file_format: str) -> dict[str, Any]:
    if file_format != "csv":
        return {}
    # pandas would parse "007" as 7 and "NA" as missing, and allows no null in a bool column.
    # So it reads every cell as a string, and `datasets` then casts to the types in `dataset_info`.
    return {
        "features": [{"name": column.name, "dtype": "string"} for column in table.columns],
        "keep_default_na": False,
        "na_values": {column.name: [""] for column in table.columns if column.optional},
        **({"chunksize": IMAGE_BATCH_SIZE} if any(column.dtype == "image" for column in table.columns) else {}),
    }

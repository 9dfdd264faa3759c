"""A release's tables as data frames, with the same columns and dtypes for every format and version."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.release_schema import FIGURES_TABLE, Column, Table
from annotation.domain.text import FORMULA_PREFIXES, format_quoted
from annotation.parsers.release_figures import iter_figure_rows
from annotation.parsers.release_reader import ReleaseReader
from evaluation.datasets.formats import get_arrow_type, get_columns_for_file_format

# The value of a column in the releases that lack it. Any other such column is null.
_DEFAULTS: dict[str, Any] = {
    "reference": [],
    "repeat": 1,
    "figures_omitted": False,
    "dont_know": False,
    "responses": [],
}
# The inverse of `escape_csv_formula`, in RE2 syntax.
_ESCAPED_FORMULA_PATTERN = f"^'('*[{''.join(f'\\x{ord(prefix):02x}' for prefix in FORMULA_PREFIXES)}])"
_MAX_BLOCK_BYTES = 2**31 - 1


def read_table_frame(release: ReleaseReader, table: Table) -> pd.DataFrame:
    if table is FIGURES_TABLE:
        return build_table_frame(table, iter_figure_rows(release))
    path = table.get_path(release.format)
    if not (release.directory / path).is_file():
        raise InvalidInputError(f"The release has no {path}. Download all of it.")
    try:
        content = _TABLE_READERS[release.format](release.directory / path, table)
        return _convert_to_frame(table, content)
    except (pa.ArrowException, OSError, ValueError, TypeError) as error:
        raise InvalidInputError(f"{path} is damaged: {format_quoted(error)}.") from None


def build_table_frame(table: Table, rows: Iterable[Mapping[str, Any]] = ()) -> pd.DataFrame:
    """Return `rows` as `read_table_frame` would. A missing key is a null, or the column's default."""
    return _convert_to_frame(table, pa.Table.from_pylist(list(rows), _build_schema(table.columns)))


def _build_schema(columns: list[Column]) -> pa.Schema:
    return pa.schema(
        [(column.name, pa.large_binary() if column.dtype == "image" else get_arrow_type(column)) for column in columns]
    )


def _convert_to_frame(table: Table, content: pa.Table) -> pd.DataFrame:
    columns = {}
    for column, field in zip(table.columns, _build_schema(table.columns), strict=True):
        is_stored = column.name in content.column_names
        values = content[column.name].cast(field.type) if is_stored else pa.nulls(len(content), field.type)
        if column.in_every_release and len(values) and (not is_stored or values.null_count and not column.optional):
            raise ValueError(f"the column {column.name} lacks a value")
        if not column.in_every_release and column.name in _DEFAULTS:
            values = pa.compute.coalesce(values, pa.scalar(_DEFAULTS[column.name], field.type))
        columns[column.name] = _convert_to_series(column, values)
    return pd.DataFrame(columns, copy=False)


def _convert_to_series(column: Column, values: pa.Array | pa.ChunkedArray) -> pd.Series:
    if column.dtype == "image" or not isinstance(column.dtype, str):
        return pd.Series(values.to_pylist(), dtype=object)
    nullable_dtypes = {pa.bool_(): pd.BooleanDtype(), pa.int64(): pd.Int64Dtype()}
    series = values.to_pandas(types_mapper=nullable_dtypes.get if column.optional or values.null_count else None)
    return series.astype("str") if column.dtype == "string" else series


def _read_parquet_table(path: Path, table: Table) -> pa.Table:
    with pa.parquet.ParquetFile(path) as file:
        return file.read()


def _get_block_size(path: Path) -> int:
    """Return a size that holds the whole file, since Arrow rejects a row that spans more than two blocks."""
    return min(path.stat().st_size + 1, _MAX_BLOCK_BYTES)


def _read_csv_table(path: Path, table: Table) -> pa.Table:
    content = pa.csv.read_csv(
        path,
        pa.csv.ReadOptions(block_size=_get_block_size(path)),
        pa.csv.ParseOptions(newlines_in_values=True),
        pa.csv.ConvertOptions(column_types=_build_schema(get_columns_for_file_format(table, "csv"))),
    )
    return pa.table(
        {
            column.name: _decode_csv_cells(column, content[column.name])
            for column in table.columns
            if column.name in content.column_names
        }
    )


def _decode_csv_cells(column: Column, cells: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if not isinstance(column.dtype, str):
        return pa.array([msgspec.json.decode(cell or "[]") for cell in cells.to_pylist()], get_arrow_type(column))
    if column.dtype != "string":
        return cells
    cells = pa.compute.replace_substring_regex(cells, _ESCAPED_FORMULA_PATTERN, r"\1")
    return pa.compute.if_else(pa.compute.equal(cells, ""), None, cells) if column.optional else cells


def _read_jsonl_table(path: Path, table: Table) -> pa.Table:
    schema = _build_schema(table.columns)
    if not path.stat().st_size:
        return schema.empty_table()
    parse_options = pa.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
    return pa.json.read_json(path, pa.json.ReadOptions(block_size=_get_block_size(path)), parse_options)


_TABLE_READERS = {"parquet": _read_parquet_table, "csv": _read_csv_table, "jsonl": _read_jsonl_table}

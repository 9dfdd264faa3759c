"""Reading Parquet files, with limits on their expanded size: dictionary encoding lets a small file hold terabytes."""

import hashlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.compute
from pyarrow.parquet import ParquetFile

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.parsers import tables
from annotation.parsers.cell_parsers import MAX_NESTING_DEPTH
from annotation.parsers.images import MAX_IMAGE_BYTES
from annotation.parsers.import_results import InvalidRowError

_IMAGE_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"RIFF", b"II*\0", b"MM\0*", b"GIF87a", b"GIF89a")
# Without these, Arrow reads each column of a row group whole.
_STREAMING_OPTIONS = {"pre_buffer": False, "buffer_size": 2**16}
_BATCH_SIZE = 128
_MEASURED_BATCH_BYTES, _MAX_MEASURED_BATCH_SIZE = 2**23, 2**14
# A row group is read row by row if its mean row, or its longest dictionary entry, is larger.
_MAX_BATCHED_ROW_BYTES = 50_000
# With its images.
_MAX_ROW_BYTES = 60 * 10**6
# Arrow holds each column's current page twice, and pyarrow ends a page only after a multiple of 1,024 values.
_PAGE_ROW_COUNT, _MAX_PAGE_BYTES = 1024, 110 * 10**6


def read_parquet_table(path: Path) -> tables.Table:
    table = tables.Table(has_fixed_columns=True)
    try:
        with ParquetFile(path, **_STREAMING_OPTIONS) as file:
            _check_parquet_size_limits(file.metadata)
            has_binary_column = any("binary" in str(column_type) for column_type in file.schema_arrow.types)
            for row_number, (record, may_be_long) in enumerate(_iter_records(path, file), 1):
                record = _extract_embedded_files(record, table) if has_binary_column else record
                try:
                    tables.validate_row_size(_count_characters(record) if may_be_long else 0, 0)
                    table.add_object(row_number, record)
                except InvalidRowError as error:
                    table.add_problem(row_number, str(error))
    except (pyarrow.ArrowException, OSError, KeyError, TypeError, ValueError, OverflowError) as error:
        if isinstance(error, MemoryError):
            raise
        raise InvalidInputError(
            f"{path.name} is not a Parquet file that can be read: {format_quoted(error)}."
        ) from None
    finally:
        pyarrow.default_memory_pool().release_unused()
    return table


def _iter_records(path: Path, file: ParquetFile) -> Iterator[tuple[dict[str, Any], bool]]:
    """Yield each row, and whether its text can exceed `MAX_ROW_LENGTH`."""
    byte_count = row_number = 0
    for index, batch_size in enumerate(_measure_row_groups(path, file.metadata)):
        for batch in file.iter_batches(batch_size, row_groups=[index], use_threads=False):
            tables.enforce_unpacked_size_limit(byte_count := byte_count + batch.nbytes)
            for record in _iter_batch_records(batch):
                row_number += 1
                if record is None:
                    raise InvalidInputError(
                        f"Row {row_number:,} has more than {_MAX_ROW_BYTES // 10**6} MB "
                        f"or {tables.MAX_ROW_VALUE_COUNT:,} values."
                    )
                yield record, batch.nbytes > tables.MAX_ROW_LENGTH


def _iter_batch_records(batch: Any) -> Iterator[dict[str, Any] | None]:
    """Yield each row, or None for one that is too large. A Python value can take 200 bytes."""
    if batch.nbytes <= tables.MAX_ROW_VALUE_COUNT:
        yield from batch.to_pylist(maps_as_pydicts="strict")
        return
    for index in range(batch.num_rows):
        row = batch.slice(index, 1)
        if row.nbytes > _MAX_ROW_BYTES or sum(map(_count_list_items, row.columns)) > tables.MAX_ROW_VALUE_COUNT:
            yield None
        else:
            yield from row.to_pylist(maps_as_pydicts="strict")


def _count_characters(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_count_characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str | bytes) else 0


def _count_list_items(array: Any) -> int:
    if isinstance(array, pyarrow.StructArray):
        return sum(map(_count_list_items, array.flatten()))
    if isinstance(array, pyarrow.MapArray):
        return array.offsets[-1].as_py() - array.offsets[0].as_py()
    if isinstance(array, pyarrow.ListArray | pyarrow.LargeListArray | pyarrow.FixedSizeListArray):
        return len(items := array.flatten()) + _count_list_items(items)
    return 0


def _extract_embedded_files(value: Any, table: tables.Table, key: str = "", depth: int = 0) -> Any:
    """Move each image in `value` to `table.embedded_files`. Other binary values are text from older writers."""
    if isinstance(value, bytes) and value and (key == "bytes" or value.startswith(_IMAGE_SIGNATURES)):
        name = tables.EMBEDDED_FILE_PREFIX + hashlib.sha256(value).hexdigest()
        table.embedded_files.add_file(name, memoryview(value)[: MAX_IMAGE_BYTES + 1])
        return name
    if isinstance(value, dict) and depth < MAX_NESTING_DEPTH:
        return {name: _extract_embedded_files(item, table, name, depth + 1) for name, item in value.items()}
    if isinstance(value, list) and depth < MAX_NESTING_DEPTH:
        return [_extract_embedded_files(item, table, key, depth + 1) for item in value]
    return value


def _iter_parquet_column_chunks(metadata: Any) -> Iterator[tuple[Any, Any]]:
    """Yield the schema and chunk metadata of each column in each row group."""
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for index in range(group.num_columns):
            yield metadata.schema.column(index), group.column(index)


def _check_parquet_size_limits(metadata: Any) -> None:
    tables.enforce_row_limit(metadata.num_rows)
    tables.enforce_column_limit(metadata.num_columns)
    byte_count = value_count = 0
    for column, chunk in _iter_parquet_column_chunks(metadata):
        tables.enforce_cell_limit(value_count := value_count + chunk.num_values)
        fixed_bytes = (column.length or 0) * chunk.num_values
        tables.enforce_unpacked_size_limit(byte_count := byte_count + max(chunk.total_uncompressed_size, fixed_bytes))
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if group.total_byte_size * _PAGE_ROW_COUNT > _MAX_PAGE_BYTES * max(group.num_rows, _PAGE_ROW_COUNT):
            raise InvalidInputError(
                f"A row group has more than {_MAX_PAGE_BYTES // 10**6} MB in {_PAGE_ROW_COUNT:,} rows or fewer. "
                "Save the file with smaller row groups, as with row_group_size=100."
            )


def _measure_row_groups(path: Path, metadata: Any) -> list[int]:
    """Check the expanded size of the dictionary-encoded text, and return a safe batch size for each row group."""
    byte_count, batch_sizes = 0, []
    for index, group in enumerate(map(metadata.row_group, range(metadata.num_row_groups))):
        has_large_rows = group.total_byte_size > _MAX_BATCHED_ROW_BYTES * group.num_rows
        # Row by row, only a list can repeat a dictionary entry. Arrow has no dictionaries for delta encodings.
        column_paths = [
            chunk.path_in_schema
            for column_index, chunk in enumerate(map(group.column, range(group.num_columns)))
            if chunk.physical_type == "BYTE_ARRAY"
            and "DICTIONARY" in str(chunk.encodings)
            and "DELTA" not in str(chunk.encodings)
            and (not has_large_rows or metadata.schema.column(column_index).max_repetition_level)
        ]
        with ParquetFile(path, metadata=metadata, read_dictionary=column_paths, **_STREAMING_OPTIONS) as file:
            for array in chain.from_iterable(_iter_dictionary_arrays(file, index, name) for name in column_paths):
                lengths = pyarrow.compute.binary_length(array.dictionary)
                has_large_rows |= (pyarrow.compute.max(lengths).as_py() or 0) > _MAX_BATCHED_ROW_BYTES
                byte_count += pyarrow.compute.sum(lengths.take(array.indices)).as_py() or 0
                tables.enforce_unpacked_size_limit(byte_count)
        batch_sizes.append(1 if has_large_rows else _BATCH_SIZE)
    return batch_sizes


def _iter_dictionary_arrays(file: ParquetFile, group_index: int, column_path: str) -> Iterator[Any]:
    """Yield a column's batches until its dictionary grows: the writer has then switched to the plain encoding."""
    group, entry_count = file.metadata.row_group(group_index), 0
    batch_size = min(
        _MEASURED_BATCH_BYTES * group.num_rows // (group.total_byte_size + 1) + 1, _MAX_MEASURED_BATCH_SIZE
    )
    for batch in file.iter_batches(batch_size, [group_index], [column_path], use_threads=False):
        for array in chain.from_iterable(map(_iter_leaf_dictionary_arrays, batch.columns)):
            yield array
            if 0 < entry_count < len(array.dictionary):
                return
            entry_count = len(array.dictionary)


def _iter_leaf_dictionary_arrays(array: Any) -> Iterator[Any]:
    if isinstance(array, pyarrow.DictionaryArray):
        yield array
    elif isinstance(array, pyarrow.StructArray):
        yield from chain.from_iterable(map(_iter_leaf_dictionary_arrays, array.flatten()))
    elif isinstance(array, pyarrow.ExtensionArray):
        yield from _iter_leaf_dictionary_arrays(array.storage)
    elif hasattr(array, "values"):
        yield from _iter_leaf_dictionary_arrays(array.values)

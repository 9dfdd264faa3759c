"""Parsing JSON and JSON Lines into a `Table`."""

import json
from array import array
from collections.abc import Iterable, Iterator
from itertools import accumulate, groupby, zip_longest
from operator import itemgetter
from typing import Any

from annotation.domain.exceptions import InvalidInputError
from annotation.parsers import tables
from annotation.parsers.cell_parsers import NESTING_ERROR_MESSAGE
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.json_stream import (
    LargeCollection,
    LargeList,
    LargeObject,
    count_json_values,
    load_into_memory,
    load_json_document,
)
from annotation.parsers.spool import SpooledDict
from annotation.parsers.tables import FieldSchema, Table
from annotation.parsers.text_decoding import DecodedText

_JsonObject = dict | LargeObject
_JsonList = list | LargeList
_MAX_CONTAINER_COUNT = 5_000_000
_GROUP_LIST_KEYS = ("data", "questions")
_TRANSPOSED_BATCH_LENGTH = 2**20


def parse_json_table(text: DecodedText, schema: FieldSchema, *, is_json_lines: bool) -> Table:
    tables.enforce_cell_limit(text.count_characters(","))
    if text.count_characters("[{") > _MAX_CONTAINER_COUNT:
        raise InvalidInputError(
            f"The file has more than {_MAX_CONTAINER_COUNT:,} lists and objects. Import it in parts."
        )
    try:
        document = load_json_document(text.rewind())
    except (ValueError, RecursionError) as error:
        first_character = text.find_first_character()
        if is_json_lines or not first_character or (first_character == "{" and "Extra data" in str(error)):
            return _parse_json_lines_table(text)
        raise InvalidInputError(f"The file is not valid JSON: {_describe_json_error(error)}.") from None
    table = Table()
    if isinstance(document, _JsonList):
        tables.enforce_row_limit(len(document))
    records = (row for record in _extract_json_records(document, schema) for row in _expand_group(record, schema))
    for row_number, record in enumerate(records, 1):
        tables.enforce_row_limit(row_number)
        try:
            if isinstance(record, LargeCollection):
                tables.validate_row_size(record.length, record.value_count)
            table.add_object(row_number, load_into_memory(record))
        except InvalidRowError as error:
            table.add_problem(row_number, str(error))
    return table


def _extract_json_records(document: Any, schema: FieldSchema) -> Iterable[Any]:
    """Accept records in a list or keyed by ID (bare or under a key such as `data`), columns, or one record."""
    if not isinstance(document, _JsonObject):
        return document if isinstance(document, _JsonList) else [document]
    known_count = schema.count_known_columns(document)
    collection_count = sum(map(_is_record_collection, document.values()))
    if _is_record_collection(document):
        first_part = next(iter(document.values()))
        has_outer_names = known_count > schema.count_known_columns(first_part) or "0" in first_part
        is_columnar = collection_count < len(document) and has_outer_names
        if is_columnar and all(_have_same_keys(part, first_part) for part in document.values()):
            return _transpose_columns(document, first_part)
        if is_columnar and known_count >= 2 and "0" in first_part:
            raise InvalidInputError("The JSON's columns have different row numbers. Give each missing cell as null.")
        if not has_outer_names and not len(document) == collection_count == 1:
            return _add_keys_to_records(document, schema)
    if known_count < 2 and collection_count == 1:
        collection = next(filter(_is_record_collection, document.values()))
        return collection if isinstance(collection, _JsonList) else _add_keys_to_records(collection, schema)
    return [document]


def _have_same_keys(column: _JsonObject, other: _JsonObject) -> bool:
    """Return whether the keys are equal. Those of a `LargeObject` must also be in the same order."""
    if isinstance(column, dict) and isinstance(other, dict):
        return column.keys() == other.keys()
    return all(key == other_key for key, other_key in zip_longest(column, other))


def _transpose_columns(columns: _JsonObject, row_keys: _JsonObject) -> Iterator[dict[str, Any]]:
    tables.enforce_column_limit(len(columns))
    tables.enforce_row_limit(len(row_keys))
    names = list(columns)

    def iter_cells(column: _JsonObject) -> Iterator[Any]:
        return map(_load_cell, map(column.get, row_keys) if isinstance(column, dict) else column.values())

    row_lengths = array("Q", [0]) * len(row_keys)
    for column in columns.values():
        for row_index, cell in enumerate(iter_cells(column)):
            row_lengths[row_index] += len(str(cell)) + 1
    tables.enforce_row_length_limit(max(row_lengths, default=0), "A row")
    batch_indexes = array("I", (length // _TRANSPOSED_BATCH_LENGTH for length in accumulate(row_lengths)))
    batches: SpooledDict[tuple[int, int], list[Any]] = SpooledDict()
    for column_index, column in enumerate(columns.values()):
        for batch_index, pairs in groupby(zip(batch_indexes, iter_cells(column), strict=True), itemgetter(0)):
            batches[batch_index, column_index] = [cell for _, cell in pairs]
    for batch_index, _ in groupby(batch_indexes):
        for row in zip(*(batches[batch_index, column_index] for column_index in range(len(names))), strict=True):
            yield dict(zip(names, row, strict=True))


def _load_cell(cell: Any) -> Any:
    if isinstance(cell, LargeCollection):
        tables.enforce_row_length_limit(cell.length, "A value")
        if cell.value_count > tables.MAX_ROW_VALUE_COUNT:
            raise InvalidInputError(f"A row has more than {tables.MAX_ROW_VALUE_COUNT:,} values.")
    return load_into_memory(cell)


def _expand_group(record: Any, schema: FieldSchema) -> Iterable[Any]:
    """Return the records that `record` lists if it is a group, such as an exam, each with the group's other values."""
    key = next((key for key in _GROUP_LIST_KEYS if key in record), None) if isinstance(record, _JsonObject) else None
    if not key or not isinstance(items := record.get(key), _JsonList) or not _is_record_collection(items):
        return [record]
    shared_length = getattr(record, "length", 0) - getattr(items, "length", 0)
    if shared_length > tables.MAX_ROW_LENGTH or schema.count_known_columns(name for name in record if name != key) > 1:
        return [record]
    shared = {"group_id" if name == "id" else name: _load_cell(value) for name, value in record.items() if name != key}
    tables.enforce_row_limit(len(items))
    tables.enforce_cell_limit(len(shared) * len(items))
    tables.enforce_unpacked_size_limit(len(str(shared)) * len(items))
    return (shared | item if isinstance(item, _JsonObject) else item for item in items)


def _is_record_collection(value: Any) -> bool:
    if isinstance(value, _JsonObject):
        return bool(value) and all(isinstance(item, _JsonObject) for item in value.values())
    return isinstance(value, _JsonList) and isinstance(next(iter(value), None), _JsonObject)


def _add_keys_to_records(records: _JsonObject, schema: FieldSchema) -> Iterator[_JsonObject]:
    """Add each record's key as the column `id`, or as `json_key` if the records have an ID of their own."""
    id_keys = {"id", *schema.synonyms.get("id", ()), *schema.synonyms.get("case_id", ())}
    has_own_id = any(tables.normalize_column_name(name) in id_keys for record in records.values() for name in record)
    return ({"json_key" if has_own_id else "id": key} | record for key, record in records.items())


def _parse_json_lines_table(text: DecodedText) -> Table:
    table = Table()
    tables.enforce_row_limit(text.line_end_count)
    for row_number, line in enumerate(text.iter_lines(), 1):
        if line := line.strip():
            try:
                if len(line) > tables.MAX_ROW_VALUE_COUNT:
                    tables.validate_row_size(len(line), count_json_values(line))
                table.add_object(row_number, json.loads(line.lstrip("\ufeff"), strict=False))
            except InvalidRowError as error:
                table.add_problem(row_number, str(error))
            except (ValueError, RecursionError) as error:
                detail = _describe_json_error(error).replace("line 1 ", "")
                table.add_problem(row_number, f"it is not valid JSON: {detail}")
    return table


def _describe_json_error(error: Exception) -> str:
    return NESTING_ERROR_MESSAGE if isinstance(error, RecursionError) else str(error).partition(" (char")[0]

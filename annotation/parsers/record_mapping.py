"""The stage that every importer shares: a file's rows become records that are keyed by field name.

Wide rows and parallel lists are unpivoted, the rows of a long file are grouped, and coded values are translated.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any, TypedDict, Unpack

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_count, format_quoted
from annotation.parsers import cell_parsers, file_formats, tables
from annotation.parsers.cell_parsers import (
    is_blank,
    normalize_id_text,
    parse_answers_by_question,
    parse_collection_literal,
)
from annotation.parsers.column_selectors import Column, format_column_names
from annotation.parsers.field_bindings import (
    COMPOSITE_ID_FIELDS,
    CONTEXT_FIELDS,
    FieldBindings,
    RecordLayout,
    Source,
)
from annotation.parsers.import_results import InvalidRowError, ParseResult
from annotation.parsers.spool import SpooledDict
from annotation.parsers.tables import FieldSchema, ParseTrace, Record, Table, normalize_column_name

_PROGRESS_INTERVAL_RECORDS = 2_000
# As many as one import may have.
_MAX_ROW_READER_COUNT = 100_000
# What R, pandas, Excel and SQL write for an empty cell. The case matters: "Na" may be an answer.
_BLANK_MARKERS = ("", None, "NA", "NaN", "nan", "#N/A", "NULL")
_GROUP_KEY_FIELDS = ("case_id", "variant", "completion_id", "category", "reader")
# One cell of these fields may list several values.
LIST_FIELDS = ("labels", "tag")


class MappingOptions(TypedDict, total=False):
    """How to read a file. All but `trace` is JSON, which an upload stores."""

    mapping: Mapping[str, str] | None
    constants: Mapping[str, str] | None
    recodes: Mapping[str, Mapping[str, str]] | None
    encoding: str | None
    trace: ParseTrace | None


class MappedRecord(dict[str, Any]):
    """Values by field name. `origin` identifies the record within its `row`; an `error` makes it invalid."""

    __slots__ = ("error", "origin", "row", "row_number")

    def __init__(self, values: Mapping[str, Any], row_number: int, row: Record, origin: str, error: str = "") -> None:
        self.update(values)
        self.row_number, self.row, self.origin, self.error = row_number, row, origin, error


def read_mapped_file[T](
    path: Path | str,
    schema: FieldSchema,
    build_parser: Callable[[RecordMapper], Callable[[MappedRecord], T]],
    **options: Unpack[MappingOptions],
) -> tuple[RecordMapper, Callable[[MappedRecord], T]]:
    """Return the mapper, and the result of `build_parser`, which adjusts the mapper and returns a record's parser.

    A long file's first rows are parsed before the rest is read, so that a file of invalid rows is refused quickly.
    """
    schema, trace = schema.with_mapping(options.get("mapping")), options.get("trace") or ParseTrace()

    def map_table(table: Table) -> tuple[RecordMapper, Callable[[MappedRecord], T]]:
        table.trace, trace.table = trace, table
        mapper = RecordMapper(table, schema, options.get("constants") or {}, options.get("recodes") or {})
        return mapper, build_parser(mapper)

    def check_sample(table: Table) -> None:
        try:
            mapper, parse_record = map_table(replace(table, warnings=[]))
        except InvalidInputError:
            if table.has_fixed_columns:
                raise
        else:
            # Later rows can complete a group.
            if not mapper.grouping:
                next(mapper.iter_valid_records(parse_record, ParseResult(problems=copy(table.problems))), None)

    with tables.bind_sample_check(check_sample):
        return map_table(file_formats.read_table_file(Path(path), schema, encoding=options.get("encoding")))


class RecordMapper:
    """A parser adjusts `bindings`, `grouping` and `extra_columns`, and then calls `parse_records`."""

    def __init__(
        self, table: Table, schema: FieldSchema, constants: Mapping[str, str], recodes: Mapping[str, Mapping[str, str]]
    ) -> None:
        self.table, self.schema = table, schema
        self.bindings = FieldBindings(table, schema, constants)
        # In a long file: the field that each row gives one item of, and the field that identifies the item.
        self.grouping: tuple[str, str] | None = None
        # Columns without a field that the parser reads from `MappedRecord.row`.
        self.extra_columns: list[Column] = []
        self._recodes: dict[str, dict[str, str]] = {}
        for name, codes in recodes.items():
            field_codes = self._recodes.setdefault(schema.find_field(name), {})
            field_codes |= {_normalize_code(code): cell_parsers.sanitize_cell_value(codes[code]) for code in codes}
        self._recoded_fields: set[str] = set()
        table.trace.mapper = self

    def iter_cells(self, name: str) -> Iterator[Any]:
        """Yield the cells of the field `name`, as the file has them."""
        for column in self.bindings.iter_columns(name):
            yield from column.iter_values(row for _, row in self.table.rows)

    def list_unused_columns(self) -> list[Column]:
        """Return the columns that have a value and no field. In a partly mapped column, return the other paths."""
        used = {(column.key, column.path) for column in (*self.bindings.iter_columns(), *self.extra_columns)}
        parents = {(key, path[:length]) for key, path in used for length in range(len(path))}
        finder = self.bindings.finder
        nested_columns = finder.nested_columns if parents else []
        columns = [
            column
            for column in (*finder.columns.values(), *nested_columns)
            if (column.key, column.path) not in used | parents
            and (not column.path or (column.key, column.path[:-1]) in parents)
        ]
        nonblank_keys = self.table.find_nonblank_keys(column.key for column in columns)
        return [column for column in columns if column.key in nonblank_keys]

    def parse_records[T](
        self, parse_record: Callable[[MappedRecord], T], *, unused_warning: str = "These columns are not imported"
    ) -> ParseResult[T]:
        """Return the result of `parse_record` for each record. An `InvalidRowError` rejects only its record."""
        parsed: ParseResult[T] = ParseResult(problems=copy(self.table.problems))
        parsed.warnings.update((warning, []) for warning in self.table.warnings)
        parsed.valid.extend(self.iter_valid_records(parse_record, parsed, self.table.trace.on_progress))
        if not parsed.valid and not parsed.problems:
            raise InvalidInputError("The file has no records to import: the mapped columns are blank.")
        for name in sorted(self._recodes.keys() - self._recoded_fields):
            parsed.warnings[f"No value of {name} is one of those to recode"] = []
        if unused_columns := self.list_unused_columns():
            parsed.warnings[f"{unused_warning}: {format_column_names(unused_columns)}"] = []
        return parsed

    def iter_valid_records[T](
        self,
        parse_record: Callable[[MappedRecord], T],
        parsed: ParseResult[T],
        on_progress: Callable[[int, int], object] | None = None,
    ) -> Iterator[tuple[int, T]]:
        """Yield the row number and result of each valid record, and reject the other records in `parsed`."""
        has_valid_record = False
        for record_count, record in enumerate(self.iter_records(on_progress), 1):
            try:
                if record.error:
                    raise InvalidRowError(record.error)
                item, has_valid_record = parse_record(self._recode_record(record)), True
            except InvalidRowError as error:
                cause = f"for {record.origin}, {error}" if record.origin else str(error)
                parsed.reject_row(record.row_number, InvalidRowError(cause))
                if record_count == tables.SAMPLE_ROW_COUNT and not has_valid_record:
                    raise tables.build_invalid_sample_error(parsed.problems) from None
            else:
                yield record.row_number, item

    def iter_records(self, on_progress: Callable[[int, int], object] | None = None) -> Iterator[MappedRecord]:
        """Yield the records before recoding."""
        records = self._iter_unpivoted_records(on_progress or (lambda count, total: None))
        return self._group_records(records, *self.grouping) if self.grouping else records

    def _iter_unpivoted_records(self, on_progress: Callable[[int, int], object]) -> Iterator[MappedRecord]:
        layouts, record_count = self.bindings.build_layouts(), 0
        if len(layouts) * len(self.table.rows) > tables.MAX_ROW_COUNT:
            # Counting is much faster than parsing, so check the limit first.
            counts = (sum(_has_content(layout, row) for layout in layouts) for _, row in self.table.rows)
            for count in accumulate(counts):
                _enforce_record_limit(count)
        for row_count, (row_number, row) in enumerate(self.table.rows, 1):
            for layout in layouts:
                try:
                    records = _build_records(layout, row_number, row)
                except InvalidRowError as error:
                    records = [MappedRecord({}, row_number, row, layout.origin, str(error))]
                for record in records:
                    yield record
                    if (record_count := record_count + 1) % _PROGRESS_INTERVAL_RECORDS == 0:
                        _enforce_record_limit(record_count)
                        on_progress(row_count, len(self.table.rows))
        on_progress(len(self.table.rows), len(self.table.rows))

    def _group_records(self, records: Iterable[MappedRecord], name: str, key_field: str) -> Iterator[MappedRecord]:
        """Merge the records of each reader and case. Their `name` values become a dict, keyed by `key_field`."""
        groups: SpooledDict[tuple[str, ...], MappedRecord] = SpooledDict()
        for identity, adjacent_records in groupby(records, _get_group_identity):
            if identity is None:
                yield from adjacent_records
                continue
            group = groups.get(identity)
            for record in adjacent_records:
                key, item = self.recode_value(key_field, record.pop(key_field, None)), record.pop(name, None)
                if group is None:
                    group, record.row = record, {}
                items = group.setdefault(name, {})
                conflicts = [
                    field
                    for field, value in record.items()
                    if group is not record and field not in _GROUP_KEY_FIELDS and not _merge_value(group, field, value)
                ]
                # With more items than `MAX_COLUMN_COUNT`, one has an invalid key, which the parser rejects.
                is_needed = not is_blank(item) and len(items) <= tables.MAX_COLUMN_COUNT
                if is_needed and not _merge_value(items, _normalize_code(key), item):
                    conflicts.append(f"{name} at {key_field} {format_quoted(key)}")
                if conflicts and not group.error:
                    group.error = f"row {record.row_number} is part of the same read, but differs in {conflicts[0]}"
            if group is not None:
                groups[identity] = group
        yield from (group for _, group in groups.iter_items())

    def _recode_record(self, record: MappedRecord) -> MappedRecord:
        """Translate the coded values of `record`, and give each question's field its value."""
        for name in self._recodes.keys() - self.schema.question_fields.keys():
            record[name] = self.recode_value(name, record.get(name))
        for group, fields in self.schema.question_fields.items():
            values = _split_by_question(group, record.pop(group, None), list(fields))
            for question, name in fields.items():
                if name not in self.bindings:
                    record[name] = self.recode_value(name, values.get(question))
                if name not in self._recodes:
                    record[name] = self.recode_value(group, record.get(name))
        return record

    def recode_value(self, name: str, value: Any) -> Any:
        """Translate `value` if it is a code of the field `name`, or else each of its items."""
        if not (codes := self._recodes.get(name)):
            return value
        if name in LIST_FIELDS and isinstance(value, str) and _normalize_code(value) not in codes:
            value = cell_parsers.split_list_cell(value, codes)
        return self._recode_items(name, parse_collection_literal(value) if name == "options" else value, codes)

    def _recode_items(self, name: str, value: Any, codes: Mapping[str, str]) -> Any:
        if isinstance(value, dict):
            return {key: self._recode_items(name, item, codes) for key, item in value.items()}
        if isinstance(value, list):
            return [self._recode_items(name, item, codes) for item in value]
        if (code := _normalize_code(value)) in codes:
            self._recoded_fields.add(name)
        return codes.get(code, value)


def _normalize_code(value: Any) -> str:
    return "" if value is None else normalize_id_text(str(value))


def _get_group_identity(record: MappedRecord) -> tuple[str, ...] | None:
    return None if record.error else tuple(_normalize_code(record.get(field)) for field in _GROUP_KEY_FIELDS)


def _enforce_record_limit(count: int) -> None:
    if count > tables.MAX_ROW_COUNT:
        raise InvalidInputError(
            f"The file has more than {tables.MAX_ROW_COUNT:,} rows, with one for each record of a wide row. "
            "Import it in parts."
        )


def _has_content(layout: RecordLayout, row: Record) -> bool:
    for column in layout.content_columns:
        try:
            if column.get_value(row) not in _BLANK_MARKERS:
                return True
        except InvalidRowError:
            return True
    return False


def _build_records(layout: RecordLayout, row_number: int, row: Record) -> list[MappedRecord]:
    """Return the record that `layout` finds in `row`, if any, or one for each reader if it lists several."""
    if layout.content_columns and not _has_content(layout, row):
        return []
    record = MappedRecord(layout.constants, row_number, row, layout.origin)
    for name, source in layout.sources.items():
        record[name] = _read_source(name, source, lambda column: column.get_value(row))
    readers = parse_collection_literal(record.get("reader"))
    if not isinstance(readers, list):
        return [record]
    if len(readers) > _MAX_ROW_READER_COUNT:
        raise InvalidRowError(f"it lists more than {_MAX_ROW_READER_COUNT:,} readers")
    # HealthBench and Label Studio give a case's reads as parallel lists.
    records = [MappedRecord(record, row_number, row, layout.origin) for _ in readers]
    for index, item in enumerate(records):
        for name, source in layout.sources.items():
            get_item = partial(_get_parallel_item, name, row, index, len(readers))
            item[name] = _read_source(name, source, get_item)
        item["reader"] = readers[index]
    return records


def _get_parallel_item(name: str, row: Record, index: int, reader_count: int, column: Column) -> Any:
    values = parse_collection_literal(value := column.get_value(row))
    if isinstance(values, list) and len(values) == reader_count:
        return values[index]
    if name in CONTEXT_FIELDS or is_blank(value) or reader_count == 1:
        return value
    raise InvalidRowError(f"it has {format_count(reader_count, 'reader')}, but not as many values of {name}")


def _read_source(name: str, source: Source, get_value: Callable[[Column], Any]) -> Any:
    if isinstance(source, Column):
        return get_value(source)
    if isinstance(source, dict):
        return {key: get_value(column) for key, column in source.items()}
    values = [get_value(column) if column else None for column in source]
    if name in COMPOSITE_ID_FIELDS:
        return "/".join(cell_parsers.parse_name_cell(value, name) for value in values if not is_blank(value))
    return values


def _merge_value(values: dict[str, Any], key: str, value: Any) -> bool:
    """Store `value` unless `values` has one for `key`. Return False if the two conflict."""
    if is_blank(values.get(key)):
        values[key] = value
    return is_blank(value) or _normalize_code(values[key]) == _normalize_code(value)


def _split_by_question(name: str, cell: Any, questions: list[str]) -> dict[str, Any]:
    if is_blank(cell):
        return {}
    values = parse_answers_by_question(cell)
    if not isinstance(values, dict):
        if len(questions) > 1:
            raise InvalidRowError(
                f"{name} is {format_quoted(cell)}, which does not say for which question; "
                f"give {' and '.join(questions)} a column each"
            )
        return {questions[0]: cell}
    questions_by_key = {normalize_column_name(question): question for question in questions}
    if unknown_names := [key for key in values if normalize_column_name(key) not in questions_by_key]:
        raise InvalidRowError(f"the question is {format_quoted(unknown_names[0])}, not {' or '.join(questions)}")
    return {questions_by_key[normalize_column_name(key)]: value for key, value in values.items()}

"""Binding the fields of a `FieldSchema` to a table's columns, and splitting a wide row into its records' layouts."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.parsers import tables
from annotation.parsers.cell_parsers import normalize_id_text, sanitize_cell_value
from annotation.parsers.column_selectors import PLACEHOLDER_PATTERN, Column, ColumnFinder
from annotation.parsers.pattern_suggestions import suggest_patterns
from annotation.parsers.tables import SERIES_FIELDS, FieldSchema, Table, normalize_column_name

# One column; a column or None for each position; or columns by option or question name.
Source = Column | list[Column | None] | dict[str, Column]
# The placeholders that identify one of a row's records, each with its normalized value.
_RecordKey = frozenset[tuple[str, str]]

# These fields identify or describe a record. Its other fields are its content.
CONTEXT_FIELDS = {
    *("id", "case_id", "variant", "completion_id", "category", "source", "specialty"),
    *("reader", "cohort", "seconds", "model", "repeat", "note"),
}
COMPOSITE_ID_FIELDS = ("id", "case_id")
_OFTEN_CONSTANT_FIELDS = ("options", "reader", "model", "question")
_NUMBER_PLACEHOLDERS = ("n", "position", "repeat")
_TEXT_PLACEHOLDERS = ("model", "reader", "case_id", "variant", "cohort")


@dataclass(frozen=True)
class RecordLayout:
    """Where one of each row's records is. The record does not exist if all its `content_columns` are blank."""

    constants: dict[str, Any]
    sources: dict[str, Source]
    content_columns: list[Column]
    origin: str = ""


def iter_source_columns(source: Source) -> Iterator[Column]:
    if isinstance(source, Column):
        return iter([source])
    return filter(None, source.values() if isinstance(source, dict) else source)


class FieldBindings:
    """The columns of each field: those that `schema.mapping` selects, or else the first with one of its synonyms."""

    def __init__(self, table: Table, schema: FieldSchema, constants: Mapping[str, Any]) -> None:
        self.schema, self.finder = schema, ColumnFinder(table)
        self.constants = {schema.find_field(name): sanitize_cell_value(value) for name, value in constants.items()}
        if conflicts := self.constants.keys() & schema.mapping.keys():
            raise InvalidInputError(f"{min(conflicts)} has both a column and a fixed value. Give only one.")
        self.sources: dict[str, dict[_RecordKey, Source]] = {}
        self._placeholder_values: dict[_RecordKey, dict[str, str]] = {}
        patterns = {name: text for name, text in schema.mapping.items() if PLACEHOLDER_PATTERN.search(text)}
        self._placeholder_fields = {
            placeholder
            for name, pattern in patterns.items()
            for placeholder in PLACEHOLDER_PATTERN.findall(pattern)
            if placeholder != self._get_item_placeholder(name)
        }
        for name, selector in schema.mapping.items():
            if selector and name not in patterns:
                self.bind_columns(name, self.finder.select_columns(selector))
        for name in schema.synonyms:
            self.bind_columns(name, self.find_synonym_columns(name)[:1])
        used_columns = set(self.iter_columns())
        for name, pattern in patterns.items():
            self._bind_pattern(name, pattern, used_columns)

    def __contains__(self, name: str) -> bool:
        return name in self.sources or name in self.constants or name in self._placeholder_fields

    def is_explicit(self, name: str) -> bool:
        """Return whether the user's options decide the field `name`, or the field that holds all questions."""
        if name in self.schema.mapping or name in self.constants or name in self._placeholder_fields:
            return True
        groups = self.schema.question_fields.items()
        return any(name in fields.values() and self.is_explicit(group) for group, fields in groups)

    def has_single_column(self, name: str) -> bool:
        """Return whether each record takes the field `name` from one cell."""
        return name in self.sources and all(isinstance(source, Column) for source in self.sources[name].values())

    def iter_columns(self, *names: str) -> Iterator[Column]:
        """Yield the columns of the fields `names`, or of all fields."""
        for name in names or self.sources:
            for source in self.sources.get(name, {}).values():
                yield from iter_source_columns(source)

    def list_free_columns(self) -> list[Column]:
        used_keys = {column.key for column in self.iter_columns()}
        return [column for key, column in self.finder.columns.items() if key not in used_keys]

    def find_synonym_columns(self, name: str) -> list[Column]:
        """Return the free columns that have a name of the field `name`, unless the user's options decide it."""
        free_columns = {} if self.is_explicit(name) else {column.key: column for column in self.list_free_columns()}
        return [free_columns[key] for key in self.schema.synonyms[name] if key in free_columns]

    def find_series_columns(self, name: str, key_regex: str) -> list[Column]:
        """Return the free columns whose keys match `key_regex`, unless the user's options decide the field `name`."""
        if name not in self.schema.synonyms or self.is_explicit(name):
            return []
        columns = [column for column in self.list_free_columns() if re.fullmatch(key_regex, column.key)]
        return sorted(columns, key=lambda column: tables.get_natural_sort_key(column.key))

    def bind_columns(self, name: str, columns: list[Column], *, is_series: bool = False) -> None:
        """Replace the columns of the field `name`. With no `columns`, do nothing."""
        for column in columns:
            self.finder.require_unique_name(column)
        # An option's name may give its letter, and a key may refer to it.
        columns_by_name = {(column.key, *column.path)[-1]: column for column in columns}
        if len(columns) == 1 and not is_series:
            self.sources[name] = {frozenset(): columns[0]}
        elif columns and name == "options" and len(columns_by_name) == len(columns):
            self.sources[name] = {frozenset(): columns_by_name}
        elif columns and name in SERIES_FIELDS + COMPOSITE_ID_FIELDS:
            self.sources[name] = {frozenset(): list(columns)}
        elif columns:
            raise InvalidInputError(f"Map {name} to one column.")

    def unbind_automatic_field(self, name: str) -> None:
        if not self.is_explicit(name):
            self.sources.pop(name, None)

    def require_field(self, *names: str) -> None:
        """Raise `InvalidInputError` unless one of the fields `names` has a value."""
        if any(name in self for name in names):
            return
        advice = f"name one with --map {names[0]}=COLUMN"
        if names[0] in _OFTEN_CONSTANT_FIELDS:
            value = """'["yes", "no"]'""" if names[0] == "options" else "VALUE"
            advice += f", or give all rows one value with --set {names[0]}={value}"
        column_names = [column.name for column in self.list_free_columns()]
        if "case_id" in self and (patterns := suggest_patterns(column_names, self.schema, "answer")):
            advice += f". If a row holds several records, map their columns with a pattern, such as {patterns[0][0]}"
        raise self.finder.build_error(f"No column holds {' or '.join(names)}; {advice}")

    def _get_item_placeholder(self, name: str) -> str | None:
        """Return the placeholder that selects an item of the field `name`, as opposed to another record."""
        return "position" if name in SERIES_FIELDS else "question" if name in self.schema.question_fields else None

    def _bind_pattern(self, name: str, pattern: str, used_columns: set[Column]) -> None:
        item_placeholder = self._get_item_placeholder(name)
        questions = {normalize_column_name(question): question for question in self.schema.question_names}
        regexes = {"question": "|".join(re.escape(question).replace("_", r"[\W_]*") for question in questions.values())}
        regexes |= dict.fromkeys(_NUMBER_PLACEHOLDERS, r"\d{1,10}")
        regexes |= {field: ".+?" for field in _TEXT_PLACEHOLDERS if field in self.schema.synonyms}
        items: dict[_RecordKey, dict[str, Column]] = {}
        for column, values in self.finder.match_pattern(pattern, regexes):
            if column in used_columns:
                continue
            self.finder.require_unique_name(column)
            values |= {key: str(int(values[key])) for key in _NUMBER_PLACEHOLDERS if key in values}
            if "question" in values:
                values["question"] = questions.get(normalize_column_name(values["question"]), "")
            item = values.pop(item_placeholder or "", "")
            if "question" not in self.schema.aliases:
                values.pop("question", None)
            record_key = frozenset((key, normalize_id_text(value)) for key, value in values.items())
            self._placeholder_values.setdefault(record_key, values)
            if (other := items.setdefault(record_key, {}).setdefault(item, column)) != column:
                raise InvalidInputError(
                    f"{format_quoted(other.name)} and {format_quoted(column.name)} are the same column of "
                    f"{format_quoted(pattern)}. Rename or remove one."
                )
        if not items:
            raise self.finder.build_error(f"No column fits the pattern {format_quoted(pattern)}")
        if f"{{{item_placeholder}}}" not in pattern:
            self.sources[name] = {key: columns[""] for key, columns in items.items()}
        elif item_placeholder == "question":
            self.sources[name] = dict(items)
        else:
            positions = {int(position) for columns in items.values() for position in columns}
            tables.enforce_column_limit(max(positions))
            all_positions = [str(position) for position in range(min(1, *positions), max(positions) + 1)]
            self.sources[name] = {key: list(map(columns.get, all_positions)) for key, columns in items.items()}

    def build_layouts(self) -> list[RecordLayout]:
        """Return a layout for each combination of placeholder values, or one layout if the file is not wide."""
        wide_fields = [name for name, sources in self.sources.items() if frozenset() not in sources]
        content_fields = [name for name in wide_fields if name not in CONTEXT_FIELDS] or wide_fields
        record_keys = dict.fromkeys(key for name in content_fields for key in self.sources[name])
        return [self._build_layout(record_key, content_fields) for record_key in record_keys or [_RecordKey()]]

    def _build_layout(self, record_key: _RecordKey, content_fields: list[str]) -> RecordLayout:
        sources = {}
        for name, sources_by_key in self.sources.items():
            placeholders = {placeholder for placeholder, _ in next(iter(sources_by_key))}
            if source := sources_by_key.get(frozenset(pair for pair in record_key if pair[0] in placeholders)):
                sources[name] = source
        own_sources = [self.sources[name][record_key] for name in content_fields if record_key in self.sources[name]]
        content_columns = [column for source in own_sources for column in iter_source_columns(source)]
        values = self._placeholder_values.get(record_key, {})
        origin = ", ".join(f"{placeholder} = {value}" for placeholder, value in values.items())
        return RecordLayout(self.constants | values, sources, content_columns, origin)

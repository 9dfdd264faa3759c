"""Querysets that are compiled to SQL once, for the queries behind every request of a reader.

The ORM takes several times as long to compile a small query as the database takes to run it: without this
module, a case costs three times the server CPU time. It depends on the private API of Django's SQL compiler,
so only the code of those requests may import it. Other code uses the ORM or plain SQL.
"""

from collections import namedtuple
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import lru_cache, wraps
from itertools import count
from operator import itemgetter
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.models import BooleanField, DateTimeField, Field, JSONField, Model, QuerySet, UUIDField
from django.db.models.base import ModelState
from django.db.models.expressions import Col, RawSQL

from annotation.database import fetch_sql_rows, format_sql_placeholders

_PARAMETER_ADAPTERS: dict[type, Field] = {datetime: DateTimeField(), UUID: UUIDField()}


class _Placeholder(NamedTuple):
    value_index: int


class _CompiledQuery:
    """A queryset's SQL and row conversion. It keeps no cursor, so threads can share it."""

    def __init__(self, queryset: QuerySet[Any, Any]) -> None:
        compiler: Any = queryset.query.get_compiler(DEFAULT_DB_ALIAS)
        self.sql, self.parameters = compiler.as_sql()
        self.converters = _list_column_converters(compiler)
        self.build_result = (
            _build_row_to_tuple_converter(compiler)
            if queryset.query.selected
            else _build_row_to_model_converter(compiler.select, compiler.klass_info, compiler.annotation_col_map)
        )

    def fetch_results(self, values: list[Any]) -> list[Any]:
        parameters = [values[item.value_index] if type(item) is _Placeholder else item for item in self.parameters]
        results = []
        for row in map(list, fetch_sql_rows(self.sql, parameters)):
            for index, convert in self.converters:
                if row[index] is not None:
                    row[index] = convert(row[index])
            results.append(self.build_result(row))
        return results


def _list_column_converters(compiler: Any) -> list[tuple[int, Callable[[Any], Any]]]:
    """Return each column index with a function for its values other than NULL. Common types avoid Django's layers."""
    converters: list[tuple[int, Callable[[Any], Any]]] = []
    for index, (functions, column) in compiler.get_converters([column for column, *_ in compiler.select]).items():
        if isinstance(column.output_field, BooleanField):
            converters.append((index, bool))
        elif isinstance(column, Col) and isinstance(column.output_field, JSONField):
            converters.append((index, msgspec.json.decode))
        else:
            converters += [(index, _bind_converter(function, column, compiler.connection)) for function in functions]
    return converters


def _bind_converter(convert: Callable[..., Any], column: Any, connection: Any) -> Callable[[Any], Any]:
    return lambda value: convert(value, column, connection)


def _build_row_to_tuple_converter(compiler: Any) -> Callable[[Any], Any]:
    names = [alias for *_, alias in compiler.select]
    row_class: Any = namedtuple("Row", names)  # type: ignore[misc]
    return row_class._make if len(names) > 1 else itemgetter(0)


def _build_row_to_model_converter(
    select: list[Any], klass_info: dict[str, Any], annotation_indexes: dict[str, int]
) -> Callable[[Any], Any]:
    """Build instances as unpickling does, without `Model.__init__` and its signals."""
    model, indexes = klass_info["model"], klass_info["select_fields"]
    indexes_by_name = {select[index][0].target.attname: index for index in indexes} | annotation_indexes
    names, get_values = tuple(indexes_by_name), itemgetter(*indexes_by_name.values())
    pk_index = indexes_by_name[model._meta.pk.attname]
    relations = [
        (info["local_setter"], _build_row_to_model_converter(select, info, {}))
        for info in klass_info.get("related_klass_infos", ())
    ]

    def build_instance(row: Sequence[Any]) -> Model | None:
        if row[pk_index] is None:
            return None
        instance, state = model.__new__(model), ModelState()
        state.adding, state.db = False, DEFAULT_DB_ALIAS
        instance.__dict__ = dict(zip(names, get_values(row), strict=True), _state=state)
        for set_related, build_related in relations:
            set_related(instance, build_related(row))
        return instance

    return build_instance


def _to_sql_parameter(value: Any) -> Any:
    if adapter := _PARAMETER_ADAPTERS.get(type(value)):
        return adapter.get_db_prep_value(value, connections[DEFAULT_DB_ALIAS])
    return value


def compile_queryset_once(build_queryset: Callable[..., QuerySet[Any, Any]]) -> Callable[..., list[Any]]:
    """Decorate a function that builds a queryset, so that it returns the list of results instead.

    `build_queryset` is called once, with a placeholder for each positional argument, so it may only pass those
    to lookups. Each is an int, str, datetime or UUID, or for `__in` a non-empty list. Keyword arguments are passed
    unchanged, and each combination is compiled separately. Every other value is fixed at the first call.
    `values_list` gives named tuples, or bare values if it has one field.
    """

    @lru_cache(maxsize=64)
    def compile_query(*lengths: int, **options: Any) -> _CompiledQuery:
        placeholders = map(_Placeholder, count())
        arguments = [
            RawSQL(format_sql_placeholders(size), [next(placeholders) for _ in range(size)]) for size in lengths
        ]
        return _CompiledQuery(build_queryset(*arguments, **options))

    @wraps(build_queryset)
    def fetch_results(*arguments: Any, **options: Any) -> list[Any]:
        value_lists = [argument if isinstance(argument, list) else [argument] for argument in arguments]
        query = compile_query(*map(len, value_lists), **options)
        return query.fetch_results([_to_sql_parameter(value) for values in value_lists for value in values])

    return fetch_results

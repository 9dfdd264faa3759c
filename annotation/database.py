"""Locks, transactions and plain SQL statements that work on both SQLite and PostgreSQL.

The plain statements are for bulk imports and the reading loop, where the ORM's query compilation would dominate.
"""

import math
import time
import zlib
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import batched, islice
from typing import Any

import msgspec
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connection, connections, models, transaction
from django.db.backends.signals import connection_created
from django.db.models import Field, Model, QuerySet, StringAgg, TextField, Value
from django.db.models.expressions import RawSQL
from django.db.models.functions import Cast
from django.dispatch import receiver
from filelock import FileLock, Timeout

MIN_ANALYZE_ROW_COUNT = 2000
# Without statistics, the planner expects one reader in a study, and sorts all reads to return a page of them.
_SMALL_JOINED_TABLES = "annotation_reader, annotation_cohort, annotation_changeset"
_CHANGED_TABLES_SQL = "SELECT relid::regclass::text FROM pg_stat_user_tables WHERE n_mod_since_analyze > 200"
# The intended duration of each transaction of bulk work. It delays every write on SQLite, but on PostgreSQL only
# those to its own rows.
BATCH_SECONDS = {"sqlite": 0.06, "postgresql": 0.15}
# In characters. One row can have ten million.
MAX_BATCH_LENGTH = 2_000_000
_UNCONVERTED_TYPES: dict[type, type] = {
    models.BooleanField: bool,
    models.CharField: str,
    models.FloatField: float,
    models.ForeignKey: int,
    models.PositiveIntegerField: int,
    models.PositiveSmallIntegerField: int,
}


def iter_batches[T](items: Iterable[T], size: int = 900) -> Iterator[list[T]]:
    """Split `items` into lists. The default `size` is within SQLite's limit on query parameters."""
    return map(list, batched(items, size, strict=False))


def build_id_list_sql(ids: Iterable[int]) -> RawSQL:
    """Return a value for `pk__in` that is not subject to SQLite's limit on query parameters."""
    return RawSQL(",".join(f"{pk:d}" for pk in ids) or "0", [])


def format_sql_placeholders(count: int) -> str:
    return ", ".join(["%s"] * count)


def fetch_sql_rows(sql: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
    database = connections[DEFAULT_DB_ALIAS]
    # `execute` returns the driver's cursor, which is faster than Django's proxy.
    with database.wrap_database_errors:
        return database.cursor().execute(sql, parameters).fetchall()


def _prepare_value(field: Field, value: Any, database: Any) -> Any:
    """Return `field.get_db_prep_save(value)`, without its layers of calls for the most common types."""
    if value is None or type(value) is _UNCONVERTED_TYPES.get(type(field)):
        return value
    return field.get_db_prep_save(value, database)


def list_ids(rows: QuerySet[Any], name: str = "pk") -> Sequence[int]:
    """Return the sorted column `name` compactly. Fetching it as one value takes half the time of iterating."""
    text = rows.aggregate(ids=StringAgg(Cast(name, TextField()), Value(",")))["ids"]
    return array("q", sorted(msgspec.json.decode(f"[{text or ''}]")))


def build_insert_sql(model: type[Model], fields: Sequence[Field]) -> str:
    columns = ", ".join(f'"{field.column}"' for field in fields)
    return f"INSERT INTO {model._meta.db_table} ({columns}) VALUES ({format_sql_placeholders(len(fields))})"


def insert_instance(instance: Model) -> None:
    """Insert `instance` as `save()` does, but send no signals. Its fields must hold no expressions."""
    database = connections[DEFAULT_DB_ALIAS]
    fields = [field for field in instance._meta.concrete_fields if not field.primary_key]
    values = [_prepare_value(field, field.pre_save(instance, add=True), database) for field in fields]
    [(instance.pk,)] = fetch_sql_rows(f"{build_insert_sql(type(instance), fields)} RETURNING id", values)
    instance._state.adding, instance._state.db = False, DEFAULT_DB_ALIAS


def insert_rows_in_bulk(model: type[Model], rows: list[dict[str, Any]], **shared_values: Any) -> None:
    """Insert `rows`, which all have the same keys, without building model instances.

    Any other field gets its value in `shared_values`, or else its default, which is evaluated only once.
    """
    if not rows:
        return
    database = connections[DEFAULT_DB_ALIAS]
    row_fields: list[Any] = [model._meta.get_field(name) for name in rows[0]]
    other_fields = [field for field in model._meta.concrete_fields if not (field in row_fields or field.primary_key)]
    other_values = [
        field.get_db_prep_save(shared_values.get(field.name, field.get_default()), database) for field in other_fields
    ]
    values = (
        [field.get_db_prep_save(row[field.name], database) for field in row_fields] + other_values for row in rows
    )
    insert_prepared_rows(database, model, row_fields + other_fields, values)


def insert_prepared_rows(database: Any, model: type[Model], fields: Sequence[Field], rows: Iterable[list[Any]]) -> None:
    """Insert `rows` through the connection `database`. Their values are as `Field.get_db_prep_save` returns them."""
    with database.cursor() as cursor:
        if database.vendor != "postgresql":
            cursor.executemany(build_insert_sql(model, fields), list(rows))
            return
        # With `executemany`, PostgreSQL parses and plans one statement for each row.
        columns = ", ".join(f'"{field.column}"' for field in fields)
        with database.wrap_database_errors, cursor.copy(f"COPY {model._meta.db_table} ({columns}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


def update_rows_by_id(
    model: type[Model], ids: list[int], values: dict[str, Any], *, increment_column: str = ""
) -> None:
    """Set `values`, which must hold no expressions, in the rows `ids`, and add 1 to `increment_column`."""
    database = connections[DEFAULT_DB_ALIAS]
    fields: dict[Any, Any] = {model._meta.get_field(name): value for name, value in values.items()}
    assignments = [f'"{field.column}" = %s' for field in fields]
    assignments += [f'"{increment_column}" = "{increment_column}" + 1'] if increment_column else []
    placeholders = format_sql_placeholders(len(ids))
    database.cursor().execute(
        f"UPDATE {model._meta.db_table} SET {', '.join(assignments)} WHERE id IN ({placeholders})",
        [_prepare_value(field, value, database) for field, value in fields.items()] + [*ids],
    )


def lock_rows(queryset: QuerySet[Any]) -> None:
    """Lock the rows, in ID order, until the transaction ends. A SQLite transaction already locks the database."""
    if connection.features.has_select_for_update:
        list(queryset.order_by("pk").select_for_update(no_key=True).values_list("pk"))


def lock_rows_by_sql(model: type[Model], id_sql: str, *parameters: Any) -> None:
    """Lock as `lock_rows` does. `id_sql` is a list of placeholders or a subquery, which gives the IDs."""
    if connection.features.has_select_for_update:
        sql = f"SELECT id FROM {model._meta.db_table} WHERE id IN ({id_sql}) ORDER BY id FOR NO KEY UPDATE"
        fetch_sql_rows(sql, parameters)


@contextmanager
def try_named_lock(name: str, study_id: int, *, blocking: bool) -> Iterator[bool]:
    """Yield whether the lock is held. It spans transactions, and the death of its process releases it."""
    if connection.vendor != "postgresql":
        with ExitStack() as stack:
            lock = FileLock(f"{connection.settings_dict['NAME']}-{name}", mode=0o600, blocking=blocking)
            with suppress(Timeout):
                stack.enter_context(lock)
            yield lock.is_locked
        return
    key = [zlib.crc32(name.encode()) >> 1, study_id]
    [(result,)] = fetch_sql_rows(f"SELECT pg_{'' if blocking else 'try_'}advisory_lock(%s, %s)", key)
    try:
        yield result is not False
    finally:
        # A lost connection has released the lock.
        with suppress(DatabaseError):
            if result is not False:
                fetch_sql_rows("SELECT pg_advisory_unlock(%s, %s)", key)


def analyze_grown_table(new_rows: QuerySet[Any]) -> None:
    """Update PostgreSQL's planner statistics of the table if `new_rows` are many, ahead of autovacuum."""
    if connection.vendor == "postgresql" and new_rows[MIN_ANALYZE_ROW_COUNT - 1 :].exists():
        _analyze_tables([new_rows.model._meta.db_table, _SMALL_JOINED_TABLES])


def _analyze_tables(names: list[str]) -> None:
    if names:
        with connection.cursor() as cursor:
            cursor.execute(f"ANALYZE (SKIP_LOCKED) {', '.join(names)}")


@receiver(connection_created)
def configure_postgres_session(connection: Any, **_: Any) -> None:
    """Disable the JIT, which takes longer to compile the offer queries than they take to run, and flush early.

    The kernel would otherwise write the pages of bulk work in bursts, ahead of a reader's commit.
    """
    if connection.vendor == "postgresql":
        connection.connection.execute("SET jit = off; SET backend_flush_after = '256kB'")


class BatchPacer:
    """Paces a loop of write transactions, so that each takes about `BATCH_SECONDS` and other writers run in between."""

    def __init__(self, min_size: int = 10, max_size: int = 900) -> None:
        # The number of items that the next transaction should write.
        self.size = max(20, min_size)
        # Without a minimum, a slow commit or a busy machine would shrink each batch to one item.
        self._min_size, self._max_size = min_size, max_size
        self._slow_batch_count = 0

    @contextmanager
    def open_transaction(self) -> Iterator[None]:
        requested_at = time.monotonic()
        with transaction.atomic():
            started_at = time.monotonic()
            yield
        target_seconds = BATCH_SECONDS[connection.vendor]
        elapsed_seconds = max(time.monotonic() - started_at, target_seconds / 2)
        self.size = max(self._min_size, min(math.ceil(self.size * target_seconds / elapsed_seconds), self._max_size))
        # A wait for SQLite's lock shows that others are writing, and a request may need the lock more than once.
        time.sleep(min(started_at - requested_at, target_seconds))
        if self.size == self._min_size and connection.vendor == "postgresql":
            # The planner takes a new variant or cohort to have no rows, so that each batch may scan all of them.
            self._slow_batch_count += 1
            if self._slow_batch_count in (4, 16, 64, 256) and not connection.in_atomic_block:
                _analyze_tables([name for (name,) in fetch_sql_rows(_CHANGED_TABLES_SQL, [])])


def write_in_batches[T](
    items: Iterable[T],
    write: Callable[[list[T]], object],
    *,
    min_size: int = 10,
    get_length: Callable[[T], int] = lambda item: 0,
) -> None:
    """Call `write` with successive lists of `items`, each in a short transaction. `items` is advanced outside them.

    A list also ends when the sum of `get_length` reaches `MAX_BATCH_LENGTH`.
    """
    iterator, pacer = iter(items), BatchPacer(min_size)

    def iter_batch_items() -> Iterator[T]:
        length = 0
        for item in islice(iterator, pacer.size):
            yield item
            if (length := length + get_length(item)) >= MAX_BATCH_LENGTH:
                return

    while batch := list(iter_batch_items()):
        with pacer.open_transaction():
            write(batch)


@contextmanager
def open_db_snapshot() -> Iterator[None]:
    """Open a read-only transaction that sees one consistent snapshot and blocks no writer."""
    if connection.in_atomic_block:
        yield
    elif connection.vendor == "sqlite":
        # The settings make Django's transactions IMMEDIATE, which would take the write lock.
        connection.cursor().execute("BEGIN DEFERRED")
        try:
            yield
        finally:
            connection.cursor().execute("ROLLBACK")
    else:
        with transaction.atomic():
            connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield

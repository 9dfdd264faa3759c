"""Copy every persistent row between two databases with the same schema."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from django.apps import apps
from django.db import connections, models
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models.functions import Cast

from annotation.database import insert_prepared_rows, iter_batches
from annotation.models import Changeset, Upload
from annotation.models.changesets import StagedModel

BACKUP_DB_ALIAS = "backup"
# Recreated by every site, or not needed after a restore.
TRANSIENT_MODEL_LABELS = {"contenttypes", "auth", "sessions", "admin", "annotation.Worker", "annotation.UploadLine"}
# Only a confirmed upload is copied: its import job is pending.
ROW_FILTERS: dict[type[models.Model], dict[str, str]] = {Upload: {"state": Upload.State.SAVING}}
# Both databases take the Python values of these without conversion.
_SCALAR_FIELD_TYPES = (models.IntegerField, models.FloatField, models.BooleanField, models.CharField, models.TextField)

# Called with the row count of each copied batch.
ProgressCallback = Callable[[int], object]


def list_db_models_to_back_up() -> list[type[models.Model]]:
    concrete = [model for model in apps.get_models(include_auto_created=True) if not model._meta.proxy]
    return [
        model for model in concrete if TRANSIENT_MODEL_LABELS.isdisjoint({model._meta.app_label, model._meta.label})
    ]


@contextmanager
def open_backup_database(path: Path) -> Iterator[None]:
    """Register the SQLite file `path` as the database `BACKUP_DB_ALIAS`."""
    config = {"ENGINE": "django.db.backends.sqlite3", "NAME": path}
    config["OPTIONS"] = {"init_command": "PRAGMA journal_mode=MEMORY; PRAGMA synchronous=OFF"}
    connections.settings[BACKUP_DB_ALIAS] = connections.configure_settings({"default": config})["default"]
    try:
        yield
    finally:
        connections[BACKUP_DB_ALIAS].close()
        del connections[BACKUP_DB_ALIAS], connections.settings[BACKUP_DB_ALIAS]


def copy_rows_between_databases(source: str, target: str, on_progress: ProgressCallback) -> None:
    """Copy between database aliases. The caller opens a transaction on `target`, which defers foreign key checks."""
    target_connection = connections[target]
    marks = [changeset.addition_mark for changeset in Changeset.objects.using(source).filter(is_committed=False)]
    for model in list_db_models_to_back_up():
        fields = model._meta.concrete_fields
        queryset = model._base_manager.using(source).filter(**ROW_FILTERS.get(model, {}))
        for path in _list_changeset_mark_paths(model) if marks else ():
            queryset = queryset.exclude(**{f"{path}__in": marks})
        is_verbatim = [_is_stored_text_portable(field, connections[source], target_connection) for field in fields]
        columns = [
            Cast(field.attname, models.TextField()) if verbatim else field.attname
            for field, verbatim in zip(fields, is_verbatim, strict=True)
        ]
        converters = [
            (index, field.get_db_prep_save)
            for index, field in enumerate(fields)
            if not (is_verbatim[index] or isinstance(getattr(field, "target_field", field), _SCALAR_FIELD_TYPES))
        ]
        for batch in iter_batches(map(list, queryset.order_by("pk").values_list(*columns).iterator(2000)), 2000):
            for row in batch:
                for index, convert in converters:
                    row[index] = convert(row[index], target_connection)
            # Not bulk_create, which would set every `auto_now_add` field to the time of the copy.
            insert_prepared_rows(target_connection, model, fields, batch)
            on_progress(len(batch))
        if isinstance(model._meta.pk, models.AutoField):
            _set_autoincrement_value(
                target_connection,
                model._meta.db_table,
                _get_autoincrement_value(connections[source], model._meta.db_table),
            )


def _is_stored_text_portable(field: models.Field, source: BaseDatabaseWrapper, target: BaseDatabaseWrapper) -> bool:
    """Return whether `target` takes the text that `source` stores for `field`, which saves decoding and encoding it."""
    if source.vendor != "sqlite":
        return False
    is_sqlite_text = target.vendor == "sqlite" and isinstance(field, models.DateTimeField | models.UUIDField)
    return is_sqlite_text or isinstance(field, models.JSONField)


def _list_changeset_mark_paths(model: type[models.Model]) -> list[str]:
    """Return the lookups that show whether a row belongs to an uncommitted import, which is not copied."""
    if issubclass(model, StagedModel):
        return ["changeset_mark"]
    relations = (field for field in model._meta.fields if hasattr(field.related_model, "changeset_mark"))
    return [f"{field.name}__changeset_mark" for field in relations]


def _get_autoincrement_value(connection: BaseDatabaseWrapper, table: str) -> int:
    """Return the last ID allocated in `table`, even if its row is deleted: IDs in the audit log must not recur."""
    sql_by_vendor = {
        "sqlite": "SELECT MAX(seq) FROM sqlite_sequence WHERE name = %s",
        "postgresql": "SELECT pg_sequence_last_value(pg_get_serial_sequence(%s, 'id')::regclass)",
    }
    with connection.cursor() as cursor:
        cursor.execute(sql_by_vendor[connection.vendor], [table])
        return cursor.fetchone()[0] or 0


def _set_autoincrement_value(connection: BaseDatabaseWrapper, table: str, last_id: int) -> None:
    if not last_id:
        return
    with connection.cursor() as cursor:
        if connection.vendor == "sqlite":
            cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
            cursor.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (%s, %s)", [table, last_id])
        else:
            cursor.execute("SELECT setval(pg_get_serial_sequence(%s, 'id'), %s)", [table, last_id])

"""Create a backup while the site runs."""

import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from django.conf import settings
from django.db import DEFAULT_DB_ALIAS, connection, transaction
from django.utils import timezone
from filelock import FileLock, Timeout

from annotation.database import open_db_snapshot
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Study, Upload, User
from annotation.services import audit
from annotation.synced_writes import sync_while_writing, truncate_in_steps
from pertinent.operations.backup import archive, figure_copy, row_copy
from pertinent.operations.schema import migrate_database

_SCRATCH_PREFIX = ".backup-"
UPGRADE_BACKUP_PATTERN = "backups/before-upgrade-*.zip"
# Not needed after a restore, and a session key is a credential.
TRANSIENT_TABLES = ("django_session", "cache")


def _create_backup_lock(timeout: float = -1) -> FileLock:
    return FileLock(settings.DATA_DIR / "backup.lock", timeout=timeout, mode=0o600)


@contextmanager
def create_backup_temp_directory() -> Iterator[Path]:
    """Yield a private directory on the data directory's disk, while holding the backup lock."""
    with _create_backup_lock(), tempfile.TemporaryDirectory(prefix=_SCRATCH_PREFIX, dir=settings.DATA_DIR) as name:
        try:
            yield Path(name)
        finally:
            truncate_in_steps(Path(name, archive.DATABASE_FILENAME))


def remove_stale_backup_temp_files() -> None:
    """Delete the database copies that a killed process left. Does nothing while a backup is running."""
    with suppress(Timeout), _create_backup_lock(timeout=0):
        for directory in settings.DATA_DIR.glob(f"{_SCRATCH_PREFIX}{'?' * 8}/"):
            shutil.rmtree(directory, ignore_errors=True)
        for path in settings.DATA_DIR.glob(f"backups/.*{archive.PARTIAL_SUFFIX}"):
            path.unlink()


def has_any_study_or_user() -> bool:
    """Return whether the database has a study or an account. Works before any migration."""
    table_names = connection.introspection.table_names()
    return any(model._meta.db_table in table_names and model.objects.exists() for model in (Study, User))


def _validate_backup_path(target: Path) -> None:
    if target.is_dir() or not target.parent.is_dir():
        raise InvalidInputError(f"{target} must name a file in a directory that exists.")
    if not target.exists():
        return
    if (manifest := archive.read_backup_manifest(target)) is None:
        raise InvalidInputError(f"{target} exists and is not a backup, so it was not replaced. Choose another name.")
    if manifest.get("key") != archive.compute_secret_key_fingerprint():
        raise InvalidInputError(
            f"{target} is a backup of a site with a different secret key, so it was not replaced. "
            f"Check PERTINENT_DATA_DIR ({settings.DATA_DIR}), or choose another name."
        )


def create_backup(target: Path, on_progress: row_copy.ProgressCallback) -> None:
    if not has_any_study_or_user():
        raise InvalidInputError(
            f"Nothing to back up: the site in {settings.DATA_DIR} has no study and no account. "
            "Check PERTINENT_DATA_DIR and DATABASE_URL."
        )
    _validate_backup_path(target)
    with create_backup_temp_directory() as directory:
        database = directory / archive.DATABASE_FILENAME
        with sync_while_writing(database), row_copy.open_backup_database(database):
            migrate_database(row_copy.BACKUP_DB_ALIAS)
            with (
                _open_snapshot_with_files(directory),
                transaction.atomic(row_copy.BACKUP_DB_ALIAS),
            ):
                row_copy.copy_rows_between_databases(DEFAULT_DB_ALIAS, row_copy.BACKUP_DB_ALIAS, on_progress)
        archive.write_backup_zip(database, settings.DATA_DIR, target)
    audit.record_audit_event(None, "site.backed_up")


@contextmanager
def _open_snapshot_with_files(directory: Path) -> Iterator[None]:
    """Open a database snapshot, and copy the files of its confirmed uploads and its figures below `directory`.

    An import or deletion that commits after the snapshot begins deletes files, so a missing file requires a newer one.
    A file that was already missing before the snapshot began is lost on this site too, and is skipped.
    """
    uploads, figures = directory / archive.UPLOADS_DIRECTORY, directory / archive.FIGURES_DIRECTORY
    lost_names: set[str] = set()
    while True:
        with open_db_snapshot():
            missing_names = copy_upload_files(settings.MEDIA_ROOT, uploads, list_pending_import_files())
            missing_names |= figure_copy.back_up_figure_files(figure_copy.list_used_file_names(), figures)
            if missing_names <= lost_names:
                yield
                return
        lost_names |= missing_names
        shutil.rmtree(uploads)
        shutil.rmtree(figures)


def list_pending_import_files() -> list[str]:
    return list(Upload.objects.filter(state=Upload.State.SAVING).exclude(file="").values_list("file", flat=True))


def copy_upload_files(source: Path, target: Path, names: list[str]) -> set[str]:
    """Copy the files `names` from `source` to `target`, and return the names that `target` still lacks."""
    target.mkdir(mode=0o700, exist_ok=True)
    for name in set(_list_file_names(source)).intersection(names):
        with suppress(FileNotFoundError):
            shutil.copyfile(source / name, target / name)
            (target / name).chmod(0o600)
    return set(names).difference(_list_file_names(target))


def _list_file_names(directory: Path) -> list[str]:
    return [path.name for path in directory.glob("*")]


def create_pre_migration_backup() -> Path:
    """Copy the SQLite database without the ORM, whose models are newer than its schema."""
    target = settings.DATA_DIR / UPGRADE_BACKUP_PATTERN.replace("*", f"{timezone.now():%Y%m%d-%H%M%S}")
    connection.ensure_connection()
    with create_backup_temp_directory() as directory:
        # Before and after the rows: an import that commits meanwhile deletes its file, and an upload adds one.
        uploads = directory / archive.UPLOADS_DIRECTORY
        copy_upload_files(settings.MEDIA_ROOT, uploads, _list_file_names(settings.MEDIA_ROOT))
        with closing(sqlite3.connect(directory / archive.DATABASE_FILENAME, autocommit=True)) as database_copy:
            connection.connection.backup(database_copy)
            clear_transient_tables(database_copy)
        copy_upload_files(settings.MEDIA_ROOT, uploads, _list_file_names(settings.MEDIA_ROOT))
        figure_copy.back_up_figure_files(figure_copy.list_stored_file_names(), directory / archive.FIGURES_DIRECTORY)
        archive.write_backup_zip(directory / archive.DATABASE_FILENAME, settings.DATA_DIR, target)
    return target


def clear_transient_tables(database_copy: sqlite3.Connection) -> None:
    """Empty `TRANSIENT_TABLES` in a database copy, and drop the free pages that hold deleted rows."""
    for (table,) in database_copy.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
        if table in TRANSIENT_TABLES:
            database_copy.execute(f"DELETE FROM {table}")
    database_copy.execute("VACUUM")

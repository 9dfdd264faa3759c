"""Write a backup to the backup storage, check it, and delete the backups past `settings.BACKUP_COUNT`."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

from django.conf import settings
from django.core.files import File
from django.core.files.storage import FileSystemStorage, storages
from django.db import connection
from django.utils import timezone
from filelock import FileLock

from annotation.database import fetch_sql_rows
from annotation.domain.exceptions import InvalidInputError
from annotation.synced_writes import sync_while_writing
from pertinent.log_config import redact_secrets
from pertinent.operations import health
from pertinent.operations.backup import archive, create
from pertinent.operations.backup.daily_status import update_backup_status
from pertinent.operations.backup.row_copy import ProgressCallback

# At its peak a backup holds a copy of the data and the zip.
_COPY_COUNT = 2


def get_backup_directory() -> Path | None:
    """Return None if the storage is remote."""
    storage = storages["backups"]
    return Path(storage.location) if isinstance(storage, FileSystemStorage) else None


def is_on_data_disk() -> bool:
    """Return whether the backups are on the file system of the data directory or the SQLite file."""
    if (directory := get_backup_directory()) is None:
        return False
    database_paths = [Path(connection.settings_dict["NAME"])] if connection.vendor == "sqlite" else []
    device = next(path for path in (directory, *directory.parents) if path.exists()).stat().st_dev
    return any(path.exists() and path.stat().st_dev == device for path in (settings.DATA_DIR, *database_paths))


def create_daily_backup(on_progress: ProgressCallback) -> str:
    """Return the new backup's name. Earlier backups are deleted only after it has passed its check."""
    with FileLock(settings.DATA_DIR / "daily-backup.lock", mode=0o600):
        now = timezone.now()
        name = f"{_get_name_prefix()}{now:%Y-%m-%d-%H%M%S}.zip"
        try:
            _require_free_space()
            _store_backup(name, on_progress)
            _check_or_delete_backup(name)
            update_backup_status(name=name, made_at=now, byte_count=storages["backups"].size(name), error="")
            _delete_old_backups(name)
        except Exception as error:
            # Each storage raises its own exception types.
            message = f"The backup to {settings.BACKUP_LOCATION} failed: {redact_secrets(str(error))}"
            update_backup_status(error=message)
            raise InvalidInputError(message) from error
    return name


def _get_name_prefix() -> str:
    """Names identify the site, so that a new or other site with the same storage never deletes these backups."""
    return f"pertinent-{archive.compute_secret_key_fingerprint()[:8]}-"


def _require_free_space() -> None:
    """Refuse a backup that could fill the data directory's disk, which would stop physicians' writes."""
    if connection.vendor == "sqlite":
        sql = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    else:
        sql = "SELECT pg_database_size(current_database())"
    directories = (archive.RELEASES_DIRECTORY, archive.FIGURES_DIRECTORY, archive.UPLOADS_DIRECTORY)
    file_bytes = sum(_get_file_size(path) for name in directories for path in (settings.DATA_DIR / name).rglob("*"))
    required_bytes = _COPY_COUNT * (fetch_sql_rows(sql, [])[0][0] + file_bytes) + health.MIN_FREE_BYTES
    if (free_bytes := health.get_free_disk_bytes()) < required_bytes:
        raise InvalidInputError(
            f"It needs {required_bytes // 10**6:,} MB in {settings.DATA_DIR}, and {free_bytes // 10**6:,} MB is free."
        )


def _get_file_size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:  # An upload or release was just deleted.
        return 0


def _store_backup(name: str, on_progress: ProgressCallback) -> None:
    if directory := get_backup_directory():
        # Django's file system storage neither syncs nor renames, so a crash could leave half a backup under `name`.
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for partial_path in directory.glob(f".{_get_name_prefix()}*{archive.PARTIAL_SUFFIX}"):
            partial_path.unlink()
        create.create_backup(directory / name, on_progress)
        return
    path = settings.DATA_DIR / "backups" / ".upload.zip"
    path.unlink(missing_ok=True)
    try:
        create.create_backup(path, on_progress)
        with path.open("rb") as file:
            storages["backups"].save(name, File(file))
    finally:
        path.unlink(missing_ok=True)


def _check_or_delete_backup(name: str) -> None:
    """Read `name` back from the storage, and verify its checksums and its database's pages and foreign keys."""
    storage = storages["backups"]
    try:
        with create.create_backup_temp_directory() as directory:
            database_path = directory / archive.DATABASE_FILENAME
            with storage.open(name) as file, sync_while_writing(database_path):
                archive.extract_backup_zip(file, directory)
            with closing(sqlite3.connect(database_path)) as database:
                problems = [row for row in database.execute("PRAGMA integrity_check(1)") if row != ("ok",)]
                if problems := problems or database.execute("PRAGMA foreign_key_check").fetchmany(1):
                    raise InvalidInputError(f"The database in {name} failed its check: {problems[0]}.")
    except BaseException:
        storage.delete(name)
        raise


def _delete_old_backups(new_name: str) -> None:
    """Keep the last backup of each of the latest days, so that many backups in one day displace no earlier day's."""
    if not settings.BACKUP_COUNT:
        return
    storage, pattern = storages["backups"], re.compile(_get_name_prefix() + r"(\d{4}-\d\d-\d\d)-\d{6}\.zip")
    dates = {name: match[1] for name in sorted(storage.listdir("")[1]) if (match := pattern.fullmatch(name))}
    kept_names = [*{date: name for name, date in dates.items()}.values()][-settings.BACKUP_COUNT :]
    for name in dates.keys() - {*kept_names, new_name}:
        storage.delete(name)

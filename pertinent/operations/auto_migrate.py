"""Find or create the site and apply pending migrations, before a command runs."""

import logging
from pathlib import Path

from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder
from filelock import FileLock

from annotation.domain.exceptions import InvalidInputError
from pertinent import data_directory
from pertinent.operations.backup import create
from pertinent.operations.schema import migrate_database

log = logging.getLogger(__name__)


def get_sqlite_path() -> Path | None:
    return Path(connection.settings_dict["NAME"]) if connection.vendor == "sqlite" else None


def require_initialized_database() -> None:
    """Raise `InvalidInputError` if there is no site. Creates no directory, file or table."""
    if not settings.DATA_DIR.is_dir():
        cause = f"the data directory {settings.DATA_DIR} does not exist"
    elif (path := get_sqlite_path()) and not (path.exists() and path.stat().st_size):
        cause = f"there is no database at {path}"
    elif not MigrationRecorder(connection).has_table():
        cause = f"the database {connection.settings_dict['NAME']} has no tables"
    else:
        return
    raise InvalidInputError(
        f"No site found: {cause}. Set PERTINENT_DATA_DIR (and DATABASE_URL, for PostgreSQL) to your site's "
        "values, or create a site with `pertinent serve`, `create_study` or `restore`."
    )


def require_secret_key() -> None:
    """Raise `InvalidInputError` if the site has data but no secret key."""
    if not data_directory.read_secret_key(settings.DATA_DIR) and not settings.DEMO and create.has_any_study_or_user():
        raise InvalidInputError(
            f"The secret key is missing: {settings.DATA_DIR / data_directory.SECRET_KEY_FILENAME} is absent or "
            "empty, and PERTINENT_SECRET_KEY is not set. Restore either one. If the key is lost, write the "
            "output of `openssl rand -hex 32` to that file: a new key signs everyone out and invalidates "
            "their authenticators."
        )


def initialize_site_and_migrate() -> None:
    directory = settings.DATA_DIR
    data_directory.create_private_data_directory(directory, get_sqlite_path())
    with FileLock(directory / "migrate.lock", mode=0o600):
        require_secret_key()
        settings.SECRET_KEY = data_directory.read_secret_key(directory) or data_directory.create_secret_key(directory)
        create.remove_stale_backup_temp_files()
        executor = MigrationExecutor(connection)
        if not executor.migration_plan(executor.loader.graph.leaf_nodes()):
            return
        if connection.vendor == "sqlite" and executor.loader.applied_migrations:
            log.warning("Upgrading the database. It is backed up in %s", create.create_pre_migration_backup())
            # Free pages may hold rows that an earlier version deleted, such as a withdrawn reader's.
            connection.cursor().execute("VACUUM").execute("PRAGMA wal_checkpoint(TRUNCATE)")
        migrate_database(connection.alias)

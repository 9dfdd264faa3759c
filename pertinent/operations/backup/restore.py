"""Restore a backup of this version or an earlier one into an empty site."""

import shutil
from pathlib import Path

from allauth.mfa.models import Authenticator
from django.conf import settings
from django.core.cache import cache
from django.db import DEFAULT_DB_ALIAS, DatabaseError, connections, transaction
from django.db.migrations.loader import MigrationLoader

from annotation.domain.exceptions import InvalidInputError
from annotation.models import AuditEvent, Invitation
from annotation.services import audit
from annotation.signals import site_restored
from pertinent.operations.backup import archive, create, figure_copy, row_copy
from pertinent.operations.schema import migrate_database

_KEY_MISMATCH_WARNING = (
    "Two-step codes will not work until this site has the secret key of the one that was backed up: "
    "copy its PERTINENT_SECRET_KEY, or the file `secret_key` in its data directory."
)


def restore_backup(source: Path, on_progress: row_copy.ProgressCallback) -> list[str]:
    """Restore `source`, and return warnings for the operator."""
    _require_empty_database()
    if not source.is_file():
        raise InvalidInputError(f"There is no file {source}.")
    with create.create_backup_temp_directory() as directory:
        manifest = archive.extract_backup_zip(source, directory)
        with row_copy.open_backup_database(directory / archive.DATABASE_FILENAME):
            _migrate_backup_database(source)
            with transaction.atomic():
                _require_empty_database()
                # `serve` creates an operator invitation and audit events even on an empty site.
                Invitation.objects.all().delete()
                AuditEvent._base_manager.all().delete()
                row_copy.copy_rows_between_databases(row_copy.BACKUP_DB_ALIAS, DEFAULT_DB_ALIAS, on_progress)
                audit.record_audit_event(None, "site.restored")
                cache.clear()
                if (releases := directory / archive.RELEASES_DIRECTORY).exists():
                    releases.chmod(0o700)  # copytree copies the mode.
                    shutil.copytree(releases, settings.DATA_DIR / archive.RELEASES_DIRECTORY, dirs_exist_ok=True)
                create.copy_upload_files(
                    directory / archive.UPLOADS_DIRECTORY, settings.MEDIA_ROOT, create.list_pending_import_files()
                )
                warnings = [warning for _, response in site_restored.send(None) for warning in response or ()]
                warnings += figure_copy.restore_figure_files(directory / archive.FIGURES_DIRECTORY)
    if manifest.get("key") != archive.compute_secret_key_fingerprint() and Authenticator.objects.exists():
        warnings.append(_KEY_MISMATCH_WARNING)
    return warnings


def _require_empty_database() -> None:
    if any(
        model._base_manager.exists()
        for model in row_copy.list_db_models_to_back_up()
        if model not in (Invitation, AuditEvent)
    ):
        raise InvalidInputError("This site already has data. Restore into a new data directory or an empty database.")


def _migrate_backup_database(source: Path) -> None:
    try:
        loader = MigrationLoader(connections[row_copy.BACKUP_DB_ALIAS])
        applied_keys = [key for key in loader.applied_migrations if key[0] in loader.migrated_apps]
    except DatabaseError:
        applied_keys = []
    if not applied_keys:
        raise InvalidInputError(f"{source.name} is damaged: it holds no Pertinent database.")
    if any(key not in loader.disk_migrations for key in applied_keys):
        raise InvalidInputError(f"{source.name} was made by a later Pertinent. Upgrade this one first.")
    migrate_database(row_copy.BACKUP_DB_ALIAS)

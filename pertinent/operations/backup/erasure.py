"""Remove what a withdrawal leaves on disk: deleted rows in SQLite's files, and rows in upgrade backups."""

import json
import logging
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Read, Study, User
from annotation.services.consensus import changes
from pertinent.operations.backup import archive, create

log = logging.getLogger(__name__)

# A checkpoint blocks writers while it waits for readers, so it gives up early and the job is retried.
CHECKPOINT_TIMEOUT_MILLISECONDS = 100
# VACUUM blocks writers for about 10 ms a megabyte, so that of a larger database waits until nobody holds a case.
MAX_BUSY_VACUUM_BYTES = 20 * 10**6
_WRITE_TIMEOUT_MILLISECONDS = 60_000

# A backup's schema is older than the models, so these use only the columns of the first migration.
_READER_IDS_SQL = "(SELECT value FROM json_each(:reader_ids))"
_ERASURE_STATEMENTS = (
    # By ID, because a reader who joined after the upgrade has an invitation in the backup but no account.
    """DELETE FROM annotation_invitation
        WHERE study_id = :study_id AND id NOT IN (SELECT value FROM json_each(:live_invitation_ids))""",
    f"""DELETE FROM annotation_membership WHERE (study_id, user_id) IN
        (SELECT study_id, user_id FROM annotation_reader WHERE id IN {_READER_IDS_SQL})""",
    """DELETE FROM annotation_user WHERE id NOT IN (SELECT value FROM json_each(:live_user_ids))
        AND NOT is_operator AND id NOT IN (SELECT user_id FROM annotation_membership)""",
    f"DELETE FROM annotation_response WHERE reader_id IN {_READER_IDS_SQL}",
    f"UPDATE annotation_tag SET note = '' WHERE note != '' AND reader_id IN {_READER_IDS_SQL}",
    f"""UPDATE annotation_flag SET note = ''
        WHERE note != '' AND read_id IN (SELECT id FROM annotation_read WHERE reader_id IN {_READER_IDS_SQL})""",
    f"""UPDATE annotation_reader SET user_id = NULL, external_id = '', training = '', specialty = '',
        years = NULL, mail = '', mail_error = '', mailed_at = NULL, withdrawn_at = datetime()
        WHERE withdrawn_at IS NULL AND id IN {_READER_IDS_SQL}""",
)
_ERASE_PARTICIPANT_IDS_SQL = f"""UPDATE annotation_reader SET participant_id = ''
    WHERE participant_id != '' AND id IN {_READER_IDS_SQL}"""


def erase_withdrawn_readers(study: Study) -> None:
    """Erase `study`'s withdrawn readers from upgrade backups, and from SQLite's free pages and WAL."""
    changes.apply_pending_changes(study)
    create.remove_stale_backup_temp_files()
    for path in settings.DATA_DIR.glob(create.UPGRADE_BACKUP_PATTERN):
        try:
            _erase_withdrawn_from_backup(study, path)
        except InvalidInputError as error:
            log.error("Could not erase withdrawn readers from an upgrade backup: %s", str(error))
    if connection.vendor == "sqlite":
        _get_vacuum_marker_path().touch(mode=0o600)
        transaction.on_commit(_erase_deleted_rows)


def _get_vacuum_marker_path() -> Path:
    """Return the path of a file that exists while a VACUUM is due."""
    return Path(f"{connection.settings_dict['NAME']}-vacuum")


def run_postponed_vacuum() -> None:
    if connection.vendor == "sqlite" and _get_vacuum_marker_path().exists() and _may_vacuum():
        with suppress(InvalidInputError):
            _erase_deleted_rows()


def _may_vacuum() -> bool:
    is_small = Path(connection.settings_dict["NAME"]).stat().st_size <= MAX_BUSY_VACUUM_BYTES
    return is_small or not Read.objects.filter(held_until__gt=timezone.now()).exists()


def _erase_deleted_rows() -> None:
    """Empty the write-ahead log and, unless it would delay readers, rewrite the database file from its live rows.

    `secure_delete` has zeroed the deleted rows, but not the copies that page splits leave in unused space.
    """
    with closing(sqlite3.connect(connection.settings_dict["NAME"], autocommit=True)) as database:
        # A reader that would block the second checkpoint blocks the first, before the costly step.
        _truncate_wal(database)
        if _may_vacuum():
            database.execute(f"PRAGMA busy_timeout = {_WRITE_TIMEOUT_MILLISECONDS}")
            database.execute("VACUUM")
            _truncate_wal(database)
            _get_vacuum_marker_path().unlink(missing_ok=True)


def _truncate_wal(database: sqlite3.Connection) -> None:
    # This copies most pages without blocking writers.
    database.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
    database.execute(f"PRAGMA busy_timeout = {CHECKPOINT_TIMEOUT_MILLISECONDS}")
    if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise InvalidInputError("A backup or report is reading the database, so erasing deleted rows will be retried.")


def _erase_withdrawn_from_backup(study: Study, path: Path) -> None:
    """Erase the identities of `study`'s withdrawn readers. Their reads stay, under their pseudonyms."""
    withdrawn_readers = set(study.readers.exclude(withdrawn_at=None).values_list("pk", "pseudonym"))
    with create.create_backup_temp_directory() as directory:
        manifest = archive.extract_backup_zip(path, directory)
        with closing(sqlite3.connect(directory / archive.DATABASE_FILENAME, autocommit=True)) as database_copy:
            # The pseudonym must match too: the backup may be of another site, with the same IDs.
            readers = withdrawn_readers & set(database_copy.execute("SELECT id, pseudonym FROM annotation_reader"))
            parameters = {
                "study_id": study.pk,
                "reader_ids": json.dumps([reader_id for reader_id, _ in readers]),
                "live_user_ids": json.dumps(list(User.objects.values_list("pk", flat=True))),
                "live_invitation_ids": json.dumps(list(study.invitations.values_list("pk", flat=True))),
            }
            for statement in _ERASURE_STATEMENTS:
                database_copy.execute(statement, parameters)
            columns = database_copy.execute("SELECT name FROM pragma_table_info('annotation_reader')").fetchall()
            if ("participant_id",) in columns:
                database_copy.execute(_ERASE_PARTICIPANT_IDS_SQL, parameters)
            if not database_copy.total_changes:
                return
            # Cascade to the rows of deleted accounts, such as authenticators and API tokens.
            while violations := database_copy.execute("PRAGMA foreign_key_check").fetchall():
                for table, row_id, *_ in violations:
                    database_copy.execute(f'DELETE FROM "{table}" WHERE rowid = ?', [row_id])
            create.clear_transient_tables(database_copy)
        archive.write_backup_zip(directory / archive.DATABASE_FILENAME, directory, path, manifest)

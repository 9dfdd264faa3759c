"""The outcome of the latest daily backup. It is a file, so that a restored database does not bring a stale one."""

from datetime import datetime, timedelta
from pathlib import Path

import msgspec
from django.conf import settings
from django.utils import timezone

INTERVAL = timedelta(days=1)
RETRY_DELAY = timedelta(hours=1)


class DailyBackupStatus(msgspec.Struct):
    """`name`, `made_at` and `byte_count` describe the last backup that passed its check."""

    location: str
    name: str = ""
    made_at: datetime | None = None
    byte_count: int = 0
    attempted_at: datetime | None = None
    error: str = ""

    def is_due(self) -> bool:
        # `abs`, because a time in the future, from a wrong clock, must not postpone backups.
        delays = ((self.made_at, INTERVAL), (self.attempted_at, RETRY_DELAY))
        return all(time is None or abs(timezone.now() - time) >= delay for time, delay in delays)


def _get_status_path() -> Path:
    return settings.DATA_DIR / "backups" / "status.json"


def read_backup_status() -> DailyBackupStatus:
    """Return the stored status, or an empty one if it is of another location."""
    try:
        status = msgspec.json.decode(_get_status_path().read_bytes(), type=DailyBackupStatus)
        if status.location == settings.BACKUP_LOCATION:
            return status
    except FileNotFoundError, msgspec.DecodeError:
        pass
    return DailyBackupStatus(settings.BACKUP_LOCATION)


def update_backup_status(**values: object) -> None:
    path = _get_status_path()
    partial_path = path.with_suffix(".draft")
    partial_path.write_bytes(msgspec.json.encode(msgspec.structs.replace(read_backup_status(), **values)))
    partial_path.replace(path)

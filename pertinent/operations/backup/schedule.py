"""`serve` starts `pertinent backup` once a day, as a child process, so that it takes no time from requests."""

import logging
import os
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

from django.conf import settings
from django.db import connection
from django.utils import timezone
from filelock import FileLock, Timeout

from pertinent.operations.backup.create import has_any_study_or_user
from pertinent.operations.backup.daily_status import read_backup_status, update_backup_status

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 10
_TIMEOUT_SECONDS = 6 * 3600
_COMMAND = (sys.executable, "-P", "-c", "from pertinent.cli import main; main()", "backup")


def run_backup_if_due() -> None:
    # Several web processes may share the data directory.
    with suppress(Timeout), FileLock(settings.DATA_DIR / "backup-schedule.lock", timeout=0, mode=0o600):
        if not (read_backup_status().is_due() and has_any_study_or_user()):
            return
        # Stored first, so that a backup that exhausts the machine's memory is not repeated at each restart.
        update_backup_status(attempted_at=timezone.now())
        with subprocess.Popen(_COMMAND, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
            if hasattr(os, "setpriority"):
                os.setpriority(os.PRIO_PROCESS, process.pid, 19)
            with suppress(subprocess.TimeoutExpired):
                process.wait(_TIMEOUT_SECONDS)
            process.kill()
        if process.returncode:
            error = read_backup_status().error if process.returncode == 1 else ""
            update_backup_status(error=error or f"`pertinent backup` ended with exit status {process.returncode}.")
            log.error("The daily backup failed. `pertinent doctor` shows the cause.")


def _run_schedule_loop() -> None:
    while True:
        try:
            with closing(connection):
                run_backup_if_due()
        except Exception as error:
            log.warning("Starting the daily backup failed and will be retried: %s", error)
        time.sleep(_POLL_INTERVAL_SECONDS)


def start_backup_schedule() -> None:
    if settings.BACKUP_COUNT:
        threading.Thread(target=_run_schedule_loop, name="backup", daemon=True).start()

"""Django's SQLite backend, with writers served in order of arrival across threads and processes.

SQLite retries a blocked writer with increasing delays, so a loop of short transactions would starve it. File locks
order the writers before they reach SQLite, whose own lock still guarantees correctness.
"""

import fcntl
import io
import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from django.db.backends.sqlite3 import base

_WRITE_KEYWORDS = ("BEGIN IMMEDIATE", "INSERT", "UPDATE", "DELETE")


class _FairFileLock:
    """The next holder waits for `-lock` while it holds `-queue`, so the last holder cannot overtake it.

    Each instance has its own descriptors, so it also excludes other threads. A killed process releases its locks.
    """

    def __init__(self, database_path: str) -> None:
        self._queue, self._lock = (
            io.FileIO(os.open(f"{database_path}-{name}", os.O_RDONLY | os.O_CREAT, 0o600)) for name in ("queue", "lock")
        )

    def acquire(self) -> None:
        try:
            fcntl.flock(self._queue, fcntl.LOCK_EX)
            fcntl.flock(self._lock, fcntl.LOCK_EX)
        finally:
            fcntl.flock(self._queue, fcntl.LOCK_UN)

    def release(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    def close(self) -> None:
        self._queue.close()
        self._lock.close()


@lru_cache(maxsize=128)
def _convert_placeholders(query: str) -> str:
    """Skip Django's slow regular expression for the usual query, which has no escaped percent sign."""
    return base.FORMAT_QMARK_REGEX.sub("?", query).replace("%%", "%") if "%%" in query else query.replace("%s", "?")


class _Cursor(base.SQLiteCursorWrapper):
    database: DatabaseWrapper

    def convert_query(self, query: str, *, param_names: Any = None) -> str:
        if param_names is None:
            return _convert_placeholders(query)
        return super().convert_query(query, param_names=param_names)

    def execute(self, query: str, params: Any = None) -> Any:
        return self.database.execute_with_write_lock(super().execute, query, params)

    def executemany(self, query: str, param_list: Any) -> Any:
        return self.database.execute_with_write_lock(super().executemany, query, param_list)


class DatabaseWrapper(base.DatabaseWrapper):
    _write_lock: _FairFileLock | None = None

    def create_cursor(self, name: str | None = None) -> base.SQLiteCursorWrapper:
        cursor = self.connection.cursor(factory=_Cursor)
        cursor.database = self
        return cursor

    def execute_with_write_lock(self, execute: Callable[[str, Any], Any], sql: str, parameters: Any) -> Any:
        """Hold the lock during a single write, or from the start of a write transaction to its end."""
        if self.connection.in_transaction or not sql.startswith(_WRITE_KEYWORDS) or self.is_in_memory_db():
            return execute(sql, parameters)
        self._write_lock = self._write_lock or _FairFileLock(self.settings_dict["NAME"])
        try:
            self._write_lock.acquire()
            return execute(sql, parameters)
        finally:
            self._release_write_lock()

    def _release_write_lock(self) -> None:
        if self._write_lock and not self.connection.in_transaction:
            self._write_lock.release()

    def _commit(self) -> None:
        super()._commit()  # type: ignore[misc]
        self._release_write_lock()

    def _rollback(self) -> None:
        super()._rollback()  # type: ignore[misc]
        self._release_write_lock()

    def _close(self) -> None:
        try:
            super()._close()  # type: ignore[misc]
        finally:
            if self._write_lock:
                self._write_lock.close()
                self._write_lock = None

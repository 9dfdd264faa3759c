"""Interrupt an action, as a crash does."""

import itertools
import os
import signal

from django.db import connection

from annotation.services.consensus import changes


def defer_changes(monkeypatch):
    """Leave every change pending, as a crash after its commit does. A test's transaction runs no commit hook."""
    monkeypatch.setattr(changes, "MAX_INLINE_CASE_COUNT", 0)
    monkeypatch.setattr(changes, "_CASES_PER_ROW", 2)


def run_until_killed(action, commit_count):
    """Run `action` in a child process, which gets SIGKILL after `commit_count` commits. Return whether it did."""
    connection.close()
    if pid := os.fork():
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert exit_code in (0, -signal.SIGKILL)
        return bool(exit_code)
    counter, commit, exit_code = itertools.count(1), connection.commit, 1

    def commit_then_die():
        commit()
        if next(counter) == commit_count:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        connection.commit = commit_then_die
        action()
        exit_code = 0
    finally:
        os._exit(exit_code)

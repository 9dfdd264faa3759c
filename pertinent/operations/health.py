"""Readiness: whether this process can store reads. That requires neither Redis nor a worker."""

import shutil
from functools import cache

from django.conf import settings
from django.db import DatabaseError, connection
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder

MIN_FREE_BYTES = 50 * 10**6


def get_free_disk_bytes() -> int:
    return shutil.disk_usage(settings.DATA_DIR).free


@cache
def get_migrations_on_disk() -> frozenset[tuple[str, str]]:
    return frozenset(MigrationLoader(None).graph.nodes)


def get_applied_migrations() -> set[tuple[str, str]]:
    return set(MigrationRecorder(connection).applied_migrations())


def get_readiness_probe_error() -> str:
    """Return why the process is not ready, or the empty string. The text is served without authentication."""
    try:
        if get_migrations_on_disk() - get_applied_migrations():
            return "The database has not been migrated."
    except DatabaseError:
        return "The database does not answer."
    if connection.vendor == "sqlite" and get_free_disk_bytes() < MIN_FREE_BYTES:
        return "The disk is full."
    return ""

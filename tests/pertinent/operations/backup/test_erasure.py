import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from django.db import connection

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.services.assignment.claims import get_or_claim_read
from annotation.services.participants.withdrawal import withdraw_from_study
from annotation.services.studies.lifecycle import create_study
from pertinent.operations.backup import erasure
from tests.support.factories import add_case, add_reader


@pytest.mark.skipif(connection.vendor != "sqlite", reason="PostgreSQL vacuums its own files")
def test_erasure_is_retried_after_long_read(transactional_db, monkeypatch):
    monkeypatch.setattr(erasure, "CHECKPOINT_TIMEOUT_MILLISECONDS", 0)
    study = create_study(slug="pilot")
    with closing(sqlite3.connect(connection.settings_dict["NAME"], autocommit=True)) as long_read:
        long_read.execute("BEGIN").execute("SELECT * FROM annotation_user").fetchall()
        withdraw_from_study(reader=add_reader(study), keep_reads=True)
        with pytest.raises(InvalidInputError):
            jobs.drain_queue(study)
        assert study.jobs.exists()
    jobs.drain_queue(study)
    assert not study.jobs.exists()


@pytest.mark.skipif(connection.vendor != "sqlite", reason="PostgreSQL vacuums its own files")
def test_vacuum_of_large_database_waits_until_nobody_reads(transactional_db, monkeypatch):
    monkeypatch.setattr(erasure, "MAX_BUSY_VACUUM_BYTES", 0)
    study, marker = create_study(slug="pilot"), Path(f"{connection.settings_dict['NAME']}-vacuum")
    add_case(study)
    read = get_or_claim_read(add_reader(study))
    withdraw_from_study(reader=add_reader(study), keep_reads=True)
    jobs.drain_queue(study)
    erasure.run_postponed_vacuum()
    assert marker.exists()
    read.delete()
    erasure.run_postponed_vacuum()
    assert not marker.exists()

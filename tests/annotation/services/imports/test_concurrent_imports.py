from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import pytest
from django.db import connection

from annotation.models import Read
from annotation.services.imports.cases import import_cases
from annotation.services.imports.reads import import_reads
from annotation.services.studies.lifecycle import create_study
from evaluation.models import ModelResult
from evaluation.services.runs.result_import import import_model_results
from tests.annotation.services.imports.records import build_case_record


@pytest.mark.django_db(transaction=True)
def test_concurrent_imports_add_each_row_once(write_file):
    study = create_study(slug="pilot")
    barrier = Barrier(3)

    def run_import(importer, path):
        barrier.wait()
        try:
            return importer(study, path).added
        finally:
            connection.close()

    for importer, rows in [
        (import_cases, [build_case_record(id=name) for name in range(40)]),
        (
            partial(import_reads, allow_unlabelled=True),
            [{"case_id": name, "reader": "ana", "answer": "B"} for name in range(40)],
        ),
        (import_model_results, [{"case_id": name, "model": "m", "answer": "B"} for name in range(40)]),
    ]:
        with ThreadPoolExecutor(3) as pool:
            assert sorted(pool.map(run_import, [importer] * 3, [write_file(rows)] * 3)) == [0, 0, 40]
    assert (study.cases.count(), Read.objects.count(), ModelResult.objects.count()) == (40, 40, 40)


def test_large_import_updates_postgresql_statistics(db, write_file, monkeypatch):
    monkeypatch.setattr("annotation.database.MIN_ANALYZE_ROW_COUNT", 7)
    assert (
        import_cases(create_study(slug="pilot"), write_file([build_case_record(id=name) for name in range(7)])).added
        == 7
    )
    if connection.vendor == "postgresql":
        query = "SELECT reltuples, current_setting('jit') FROM pg_class WHERE relname = 'annotation_offer'"
        assert connection.cursor().execute(query).fetchone() == (7, "off")
        assert connection.cursor().execute("SHOW backend_flush_after").fetchone() == ("256kB",)

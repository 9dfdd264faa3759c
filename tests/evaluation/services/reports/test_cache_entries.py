import base64
import io
import pickle

import pytest
from django.core.cache import cache
from django.db import connection

from annotation.services.monitoring import metrics_cache
from annotation.services.monitoring.reader_metrics import compute_reader_metrics
from evaluation.services.reports import disagreement_cache
from tests.evaluation.services.reports.graded import create_graded_study
from tests.evaluation.services.reports.studies import add_consensus_case, add_result


class _BuiltinUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        pytest.fail(f"A cache entry refers to {module}.{name}.")


def test_cache_entries_hold_only_builtin_types(study):
    cache.clear()
    for _ in range(12):
        add_result(add_consensus_case(study), context_scores=[3, 2, 1])
    for cached_study in (study, create_graded_study()):
        disagreement_cache.get_or_build_logistic_report(cached_study)
        metrics_cache.refresh_reader_metrics(cached_study)
    with connection.cursor() as cursor:
        cursor.execute("SELECT value FROM cache")
        entries = [_BuiltinUnpickler(io.BytesIO(base64.b64decode(value))).load() for (value,) in cursor.fetchall()]
    assert len(entries) == 12


def test_cached_reader_metrics_equal_computed_ones(study, monkeypatch):
    monkeypatch.setattr(metrics_cache, "MAX_SYNCHRONOUS_READ_COUNT", 0)
    add_consensus_case(study)
    metrics_cache.refresh_reader_metrics(study)
    snapshot = metrics_cache.get_cached_reader_metrics(study)
    assert snapshot.by_reader == compute_reader_metrics(study)
    assert [metrics.label_counts.total() for metrics in snapshot.by_reader.values()] == [3, 3, 3]
    assert not snapshot.refreshing and not study.jobs.exists()

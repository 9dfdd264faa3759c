"""Reader metrics for pages. Computing them reads every label, so a large study's are cached and refreshed by a job."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone

from annotation.database import open_db_snapshot
from annotation.jobs.result_cache import CachedResult, ResultCache
from annotation.models import Read, Study
from annotation.services.consensus.changes import open_settled_snapshot
from annotation.services.monitoring.reader_metrics import ReaderMetrics, compute_reader_metrics

MAX_SYNCHRONOUS_READ_COUNT = 2000
# The fields of `ReaderMetrics`, by reader ID.
_METRICS_CACHE: ResultCache[dict[int, dict[str, Any]]] = ResultCache(
    "reader-metrics", "refresh_reader_metrics", ("annotation",), max_age=timedelta(minutes=1)
)


@dataclass(frozen=True)
class MetricsSnapshot:
    by_reader: dict[int, ReaderMetrics]
    # None if the metrics were computed for this request, or are missing.
    as_of: datetime | None = None
    refreshing: bool = False

    @property
    def missing(self) -> bool:
        return self.refreshing and not self.as_of


def _convert_dict_fields(fields: dict[str, Any], dict_type: type) -> dict[str, Any]:
    """Convert between `Counter` and `dict` values, because the cache holds built-in types only."""
    return {name: dict_type(value) if isinstance(value, dict) else value for name, value in fields.items()}


def refresh_reader_metrics(study: Study) -> None:
    with open_settled_snapshot(study):
        built_at, by_reader = timezone.now(), compute_reader_metrics(study)
    content = {pk: _convert_dict_fields(vars(metrics), dict) for pk, metrics in by_reader.items()}
    _METRICS_CACHE.store(study, CachedResult(content, built_at))


def get_cached_reader_metrics(study: Study) -> MetricsSnapshot:
    if not Read.objects.filter(reader__study=study)[MAX_SYNCHRONOUS_READ_COUNT:].exists():
        with open_db_snapshot():
            return MetricsSnapshot(compute_reader_metrics(study))
    result = _METRICS_CACHE.load(study)
    _METRICS_CACHE.refresh_if_stale(study, result)
    if result is None:
        return MetricsSnapshot({}, refreshing=True)
    by_reader = {pk: ReaderMetrics(**_convert_dict_fields(fields, Counter)) for pk, fields in result.content.items()}
    return MetricsSnapshot(by_reader, result.built_at, not result.is_current)

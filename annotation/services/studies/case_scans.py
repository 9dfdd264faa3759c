"""Apply a function to the content of each case, with its results cached by `Case.revision`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from django.core.cache import cache
from django.db.models import Q, QuerySet

from annotation import jobs
from annotation.database import build_id_list_sql, iter_batches
from annotation.models import Case, Study

REFRESH_TASK_NAME = "refresh_case_scans"
# Scanning fewer cases than this is faster than writing the cache entry.
MIN_CACHED_SCAN_COUNT = 200
# With `allow_stale`, a job scans more cases than this.
MAX_INLINE_SCAN_COUNT = 2000
_REFRESH_INTERVAL_SECONDS = 300


def _enqueue_refresh(study: Study) -> None:
    if not study.jobs.filter(task=REFRESH_TASK_NAME).exists():
        jobs.enqueue_job(REFRESH_TASK_NAME, study)


@dataclass(frozen=True)
class CaseScan[T]:
    """`scan_case` gets a row of `fields`. `version` identifies its rules, so that a change invalidates the cache."""

    name: str
    fields: tuple[str, ...]
    scan_case: Callable[[Any], T | None]
    version: str = ""

    def get_results(
        self, study: Study, cases: QuerySet[Case], *, use_cache: bool = True, allow_stale: bool = False
    ) -> dict[int, T]:
        """Return the truthy results of `cases`, by ID.

        `allow_stale` is for notices. In a large study, it checks only new cases and those with a result, and leaves
        the others to a job.
        """
        cache_key = f"{self.name}:{study.pk}:{study.created_at.timestamp()}:{self.version}:by-revision"
        empty_entry: tuple[dict[int, int], dict[int, Any]] = ({}, {})
        scanned_revisions, results = cache.get(cache_key, empty_entry) if use_cache else empty_entry
        cached_result_ids = set(results)
        if is_partial := allow_stale and len(scanned_revisions) > MAX_INLINE_SCAN_COUNT:
            cases = cases.filter(Q(pk__in=build_id_list_sql(results)) | Q(pk__gt=max(scanned_revisions)))
        revisions = dict(cases.values_list("pk", "revision"))
        stale_ids = [pk for pk, revision in revisions.items() if scanned_revisions.get(pk) != revision]
        if allow_stale and len(stale_ids) > MAX_INLINE_SCAN_COUNT:
            stale_ids = []
            _enqueue_refresh(study)
        elif is_partial and not cache.get(refresh_key := f"scans-refreshed:{study.pk}"):
            # Not `cache.add`, which logs an error on PostgreSQL whenever the key exists.
            cache.set(refresh_key, True, _REFRESH_INTERVAL_SECONDS)
            _enqueue_refresh(study)
        for batch in iter_batches(stale_ids):
            for row in Case.objects.filter(pk__in=batch).values_list("pk", *self.fields, named=True):
                scanned_revisions[row.pk], results[row.pk] = revisions[row.pk], self.scan_case(row)
        results = {pk: result for pk, result in results.items() if result}
        # A partial check depends on the entry having every case with a result.
        has_new_results = len(scanned_revisions) > MAX_INLINE_SCAN_COUNT and results.keys() - cached_result_ids
        if use_cache and (len(stale_ids) >= MIN_CACHED_SCAN_COUNT or has_new_results):
            cache.set(cache_key, (scanned_revisions, results), timeout=None)
        return {pk: result for pk, result in results.items() if pk in revisions}

"""Changing many cases in short transactions, so that the change takes effect at once and delays no reader.

One transaction stores the new fact and calls `enqueue_change`. The cases follow in batches, which a job resumes after
a crash. Meanwhile, code that locks a case first applies that case's pending changes, and code that needs the whole
study waits for them.
"""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.db import connection, transaction
from django.db.models import QuerySet

from annotation import jobs
from annotation.database import BatchPacer, iter_batches, open_db_snapshot, try_named_lock
from annotation.jobs.registry import import_task_modules
from annotation.models import PendingChange, Study
from annotation.services.consensus import aggregation, offers, operations

# A change to no more cases is applied in the transaction that makes it.
MAX_INLINE_CASE_COUNT = 200
# It also bounds a batch, whose cost per case can jump, as from unread cases to read ones.
_CASES_PER_ROW = 250
# How long the caller of `enqueue_change` applies the change, before it leaves the rest to the job.
FOREGROUND_SECONDS = 3.0
_POLL_SECONDS = 0.1


def enqueue_change(
    study: Study,
    case_ids: Collection[int],
    operation: str = "",
    /,
    *,
    rebuild: bool = True,
    is_slow: bool = False,
    values: Mapping[int, Any] | None = None,
    **arguments: Any,
) -> None:
    """Apply the registered `operation`, or only a recount, to each case exactly once. Call it in a transaction.

    Pass `rebuild=False` if a local operation can change no consensus or report, and `is_slow=True` if an operation
    takes milliseconds a case. A list of `case_ids` gives the order of the batches. Lock any readers first.
    `values` has a JSON value for each case ID, and the operation gets those of its cases, by `str(case_id)`.
    """

    def build_arguments(ids: list[int]) -> dict[str, Any]:
        return arguments | {"values": {str(pk): values[pk] for pk in ids}} if values else arguments

    function, is_local, _, max_batch_size = operations.get_operation(operation)
    rebuild &= is_local
    offers.lock_study(study.pk)
    if not (case_ids := case_ids if isinstance(case_ids, list) else sorted(case_ids)):
        return
    is_small = len(case_ids) <= min(MAX_INLINE_CASE_COUNT // (10 if is_slow else 1), max_batch_size)
    if is_small and (is_local or not has_pending_changes(study)):
        with aggregation.lock_and_recount_cases(study, case_ids, increment_revisions=rebuild, rebuild=rebuild):
            function(study, case_ids, **build_arguments(case_ids))
        return
    fields = {"study": study, "operation": operation, "rebuild": rebuild}
    PendingChange.objects.bulk_create(
        PendingChange(
            **fields,
            arguments=build_arguments(batch),
            min_case_id=batch[0],
            max_case_id=batch[-1],
            case_count=len(batch),
            case_ids=batch,
        )
        for batch in map(sorted, iter_batches(dict.fromkeys(case_ids), _CASES_PER_ROW))
    )
    jobs.enqueue_job("apply_pending_changes", study)
    # The change is then committed, so an error must not report it as failed. The job retries the batch.
    transaction.on_commit(partial(apply_pending_changes, study, FOREGROUND_SECONDS), robust=True)


def filter_pending_changes(study: Study) -> QuerySet[PendingChange]:
    return PendingChange.objects.filter(study=study.pk).order_by("pk")


def has_pending_changes(study: Study) -> bool:
    return filter_pending_changes(study).exists()


def apply_pending_changes(study: Study, timeout_seconds: float = math.inf) -> bool:
    """Apply the study's pending changes in short transactions. Return whether none is left at the timeout."""
    deadline = time.monotonic() + timeout_seconds
    # One for each operation, because their costs differ.
    pacers: dict[str, BatchPacer] = defaultdict(partial(BatchPacer, min_size=20, max_size=_CASES_PER_ROW))
    while (operation := filter_pending_changes(study).values_list("operation", flat=True).first()) is not None:
        if time.monotonic() >= deadline:
            return False
        # The caller and the job take turns, or a reader would wait for a batch of each. A caller that is in a
        # transaction may hold the study lock, and so cannot wait for its turn.
        with try_named_lock(f"changes-{study.pk}", study.pk, blocking=False) as is_locked:
            if not (is_locked or connection.in_atomic_block):
                time.sleep(_POLL_SECONDS)
                continue
            with (pacer := pacers[operation]).open_transaction():
                offers.lock_study(study.pk)
                change = filter_pending_changes(study).select_related("study").first()
                if change and change.operation == operation:
                    _apply_batch(change, pacer.size)
        jobs.record_job_progress()
    return True


def _apply_batch(change: PendingChange, size: int) -> None:
    """Apply the study's oldest `change` to its first `size` cases. The caller holds the study lock."""
    function, is_local, _, max_batch_size = operations.get_operation(change.operation)
    size = min(size, max_batch_size)
    study, case_ids, remaining_ids = change.study, change.case_ids[:size], change.case_ids[size:]
    offers.lock_cases(case_ids)
    row = PendingChange.objects.filter(pk=change.pk)
    if remaining_ids:
        row.update(case_ids=remaining_ids, case_count=len(remaining_ids), min_case_id=remaining_ids[0])
    else:
        row.delete()
    if is_local:
        operations.apply_local_change(change, case_ids)
    else:
        operations.apply_local_changes(case_ids)
        function(study, case_ids, **change.arguments)
    if change.rebuild:
        offers.increment_revisions(case_ids)
        if study.is_relevance:
            aggregation.rebuild_consensus(study, case_ids)


@contextmanager
def open_change_transaction(study: Study) -> Iterator[None]:
    """Open a transaction with the study locked, and finish the study's pending changes after it."""
    # A command would otherwise import them in the transaction.
    import_task_modules()
    with transaction.atomic():
        offers.lock_study(study.pk)
        yield
    apply_pending_changes(study)


@contextmanager
def open_settled_snapshot(study: Study) -> Iterator[None]:
    """Finish the study's pending changes, and open a database snapshot that has none. It reloads `study`."""
    while True:
        apply_pending_changes(study)
        with open_db_snapshot():
            if not has_pending_changes(study):
                study.refresh_from_db()
                yield
                return

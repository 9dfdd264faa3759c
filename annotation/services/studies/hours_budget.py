"""Pausing a study whose physician hours have reached its budget. A thread of `serve` checks it, never a request."""

import time

from django.db import transaction
from django.db.models import Sum

from annotation.models import Read, Reader, Study
from annotation.services import audit
from annotation.services.consensus import offers

# A check reads every read's time, so the thread waits this many times its duration before the next.
_CHECK_DELAY_FACTOR = 50
_next_check_time = 0.0


def sum_physician_hours(study: Study) -> float:
    """Return the active time of all human readers, as on the overview and the payment sheet."""
    reads = Read.objects.filter(reader__in=study.readers.exclude(origin=Reader.Origin.SIMULATED))
    return reads.aggregate(seconds=Sum("answer_seconds", default=0) + Sum("label_seconds", default=0))["seconds"] / 3600


def is_budget_spent(study: Study) -> bool:
    return study.hours_budget is not None and sum_physician_hours(study) >= study.hours_budget


@transaction.atomic
def apply_hours_budget(study: Study) -> None:
    """Pause an open study whose budget is spent, or reopen one that it paused and that is now within it."""
    offers.lock_study(study.pk)
    study.refresh_from_db(fields=["status", "hours_budget", "paused_by_budget"])
    row = Study.objects.filter(pk=study.pk)
    if study.status == Study.Status.OPEN and is_budget_spent(study):
        row.update(status=Study.Status.PAUSED, paused_by_budget=True)
        audit.record_audit_event(study, "study.budget_reached", hours_budget=study.hours_budget)
    elif study.paused_by_budget and not is_budget_spent(study):
        row.update(status=Study.Status.OPEN, paused_by_budget=False)
        audit.record_audit_event(study, "study.status_changed", was=study.status, now=Study.Status.OPEN)


def pause_studies_over_budget() -> None:
    global _next_check_time
    if (start_time := time.monotonic()) < _next_check_time:
        return
    studies = list(filter(is_budget_spent, Study.objects.filter(status=Study.Status.OPEN, hours_budget__isnull=False)))
    _next_check_time = start_time + min(_CHECK_DELAY_FACTOR * (time.monotonic() - start_time), 30)
    for study in studies:
        apply_hours_budget(study)

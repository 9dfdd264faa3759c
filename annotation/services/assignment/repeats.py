"""Scheduling repeat reads, which a reader must not be able to distinguish from new cases."""

from datetime import datetime

from django.db.models import Max, QuerySet
from django.utils import timezone

from annotation.domain.sampling import HASH_RANGE, compute_stable_hash
from annotation.models import Read, Reader


def filter_pending_repeat_reads(reader: Reader) -> QuerySet[Read]:
    if not reader.study.repeat_share:
        return Read.objects.none()
    return reader.reads.filter(repeat_after__isnull=False, case__retired=False).exclude(correct=False)


def filter_due_repeat_reads(reader: Reader) -> QuerySet[Read]:
    return filter_pending_repeat_reads(reader).filter(repeat_after__lte=timezone.now()).order_by("repeat_after")


def get_last_repeat_due_time(reader: Reader) -> datetime | None:
    return filter_pending_repeat_reads(reader).aggregate(latest=Max("repeat_after"))["latest"]


def should_serve_repeat_read(reader: Reader) -> bool:
    """Return whether a due repeat precedes a new case.

    The repeats of one session fall due together, and a run of familiar cases would reveal them. So they are
    interleaved pseudorandomly, at about twice the rate at which they are scheduled.
    """
    share = min(2 * reader.study.repeat_share, 0.5)
    return compute_stable_hash(reader.pseudonym, "turn", reader.reads.count()) < share * HASH_RANGE

"""Read totals per reader, aggregated in one pass over the `read_progress` index."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from django.db import connection
from django.db.models import Count, Exists, Max, Min, OuterRef, Q, Sum

from annotation.database import build_id_list_sql
from annotation.models import Case, Read, Study
from annotation.models.reads import ReadQuerySet


@dataclass(frozen=True)
class ReadGroup:
    """The count and total duration of one reader's reads that have these field values."""

    reader_id: int
    state: str
    correct: bool | None
    purpose: str
    answer_only: bool
    owes_labels: bool
    imported: bool
    usable: bool
    read_count: int
    seconds: float
    # Of the reads that finished at or after the `since` of `aggregate_reads_by_reader`.
    recent_count: int = 0
    first_recent_at: datetime | None = None

    @property
    def is_finished(self) -> bool:
        return self.state == Read.State.FINISHED or self.owes_labels

    @property
    def is_dont_know(self) -> bool:
        return self.state == Read.State.DONT_KNOW

    @property
    def is_completed(self) -> bool:
        return self.is_finished or self.is_dont_know

    @property
    def is_skipped(self) -> bool:
        return self.state == Read.State.SKIPPED and not self.owes_labels

    @property
    def is_graded(self) -> bool:
        """Whether these are first-round answers. Second-round cases are pruned, so accuracy is not comparable."""
        is_first_round = self.purpose == Read.Purpose.STUDY and not self.answer_only
        return is_first_round and self.correct is not None


def filter_study_reads_for_paging(study: Study) -> ReadQuerySet:
    """Return the reads of `study`, for slicing in id order. With a join, SQLite would fetch and sort all of them."""
    reads = Read.objects.filter(reader__in=study.readers.all())
    if connection.vendor == "postgresql":
        return reads
    id_range = reads.aggregate(first=Min("pk", default=0), last=Max("pk", default=0))
    is_in_study = Exists(study.readers.filter(pk=OuterRef("reader")))
    return Read.objects.filter(is_in_study, pk__range=(id_range["first"], id_range["last"]))


def aggregate_reads_by_reader(study: Study, since: datetime | None = None) -> list[ReadGroup]:
    # With a subquery, PostgreSQL would sort the reads instead of following the index.
    reader_ids = build_id_list_sql(study.readers.values_list("pk", flat=True))
    return _sum_reads_by_reader_state(Read.objects.filter(reader__in=reader_ids), since)


def count_graded_answers(study: Study, groups: list[ReadGroup]) -> dict[int, Counter[bool | None]]:
    """Return, by reader id, the counts of correct and wrong answers in `groups`, excluding retired cases."""
    # The index behind `groups` has no case column, so the few retired cases are subtracted.
    retired_cases = study.cases.filter(purpose=Case.Purpose.STUDY, retired=True)
    counts: dict[int, Counter[bool | None]] = defaultdict(Counter)
    for sign, signed_groups in (
        (1, groups),
        (-1, _sum_reads_by_reader_state(Read.objects.filter(case__in=retired_cases))),
    ):
        for group in signed_groups:
            counts[group.reader_id][group.correct] += sign * group.read_count * group.is_graded
    return counts


def _sum_reads_by_reader_state(reads: ReadQuerySet, since: datetime | None = None) -> list[ReadGroup]:
    group_fields = ("reader", "state", "correct", "purpose", "answer_only", "owes_labels", "imported", "usable")
    totals = reads.values_list(*group_fields).annotate(
        reads=Count("*"), seconds=Sum("answer_seconds", default=0) + Sum("label_seconds", default=0)
    )
    if since:
        is_recent = Q(finished_at__gte=since)
        totals = totals.annotate(recent=Count("finished_at", filter=is_recent), at=Min("finished_at", filter=is_recent))
    return [ReadGroup(*row) for row in totals]

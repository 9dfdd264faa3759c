"""Reading progress of a study, and a forecast of its completion."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Count, F, IntegerField, Max, Q, Sum
from django.db.models.functions import Least
from django.utils import timezone

from annotation.models import Case, Consensus, Offer, Read, Reader, Study
from annotation.services.consensus.offers import filter_active_offers
from annotation.services.monitoring import read_totals

_MAX_LISTED_CASE_COUNT = 6
_ONE_HOUR = timedelta(hours=1)
# Physicians read in bursts between shifts, so a shorter window gives an unstable rate.
_THROUGHPUT_WINDOW = timedelta(days=7)


@dataclass(frozen=True)
class Forecast:
    reads_per_hour: float | None = None
    time_left: timedelta | None = None
    reads_per_physician_hour: float | None = None


@dataclass(frozen=True)
class StudyProgress:
    # The first five cover first-round offers only.
    case_count: int
    incomplete_case_count: int
    slot_count: int
    filled_slot_count: int
    claim_count: int
    open_slot_count: int
    reader_count: int
    simulated_reader_count: int
    graded_count: int
    correct_count: int
    dont_know_count: int
    consensus_count: int
    hours: float
    forecast: Forecast

    @property
    def completed_case_count(self) -> int:
        return self.case_count - self.incomplete_case_count


def compute_study_progress(study: Study) -> StudyProgress:
    offers = filter_active_offers(study)
    first_round_counts = offers.filter(answer_only=False).aggregate(
        case_count=Count("case", distinct=True),
        incomplete_case_count=Count("case", distinct=True, filter=~Q(state=Offer.State.DONE)),
        slot_count=Sum("target", default=0),
        filled_slot_count=Sum(Least("counted", "target", output_field=IntegerField()), default=0),
        claim_count=Sum("claimed", default=0),
    )
    # A set-aside offer needs an admin's decision, so its slots are not part of the forecast.
    unfinished_offers = offers.filter(state__in=[Offer.State.OPEN, Offer.State.TAKEN])
    open_slot_count = unfinished_offers.aggregate(slots=Sum(F("target") - F("counted"), default=0))["slots"]

    readers = list(study.readers.exclude(approval__in=Reader.UNAPPROVED).values_list("pk", "origin", "excluded"))
    simulated_ids = {pk for pk, origin, _ in readers if origin == Reader.Origin.SIMULATED}
    excluded_ids = {pk for pk, _, excluded in readers if excluded}
    groups = read_totals.aggregate_reads_by_reader(study, since=timezone.now() - _THROUGHPUT_WINDOW)
    answer_counts = [
        counts for pk, counts in read_totals.count_graded_answers(study, groups).items() if pk not in excluded_ids
    ]
    human_groups = [group for group in groups if group.reader_id not in simulated_ids]
    return StudyProgress(
        **first_round_counts,
        open_slot_count=open_slot_count,
        reader_count=len(readers),
        simulated_reader_count=len(simulated_ids),
        graded_count=sum(counts.total() for counts in answer_counts),
        correct_count=sum(counts[True] for counts in answer_counts),
        dont_know_count=sum(
            group.read_count
            for group in groups
            if group.is_dont_know and group.purpose == Read.Purpose.STUDY and group.reader_id not in excluded_ids
        ),
        consensus_count=Consensus.objects.filter(case__study=study, case__variant="").count(),
        hours=sum(group.seconds for group in human_groups) / 3600,
        forecast=_estimate_study_completion([group for group in human_groups if not group.imported], open_slot_count),
    )


def _estimate_study_completion(groups: list[read_totals.ReadGroup], open_slot_count: int) -> Forecast:
    """Forecast from the rate of filled slots, because wrong answers and skips take time but fill no slot."""
    now = timezone.now()
    submitted = [group for group in groups if group.state == Read.State.FINISHED]
    recent_count = sum(group.recent_count for group in submitted)
    filled_count = sum(group.recent_count for group in submitted if group.usable)
    first_time = min((group.first_recent_at for group in submitted if group.first_recent_at), default=now)
    finished_count = sum(group.read_count for group in groups if group.is_finished)
    has_older_reads = sum(group.read_count for group in submitted) > recent_count
    window = _THROUGHPUT_WINDOW if has_older_reads else max(now - first_time, _ONE_HOUR)
    active_time = timedelta(seconds=sum(group.seconds for group in groups))
    return Forecast(
        reads_per_hour=recent_count / (window / _ONE_HOUR) if finished_count else None,
        time_left=window * (open_slot_count / filled_count) if filled_count else None,
        reads_per_physician_hour=finished_count / (active_time / _ONE_HOUR) if active_time else None,
    )


def list_recently_completed_cases(study: Study) -> list[Case]:
    """Return the completed cases among the newest reads, so that the cost is independent of the study's size."""
    newest = read_totals.filter_study_reads_for_paging(study).filter(counted=True, answer_only=False).order_by("-pk")
    case_ids = list(newest.values_list("case_id", flat=True)[:200])
    cases = Case.objects.filter(Q(consensus__isnull=False) | Q(offers__state=Offer.State.DONE), pk__in=case_ids)
    last_time = Max("reads__finished_at", filter=Q(reads__in=Read.objects.filter(case__in=case_ids)))
    return list(cases.annotate(last=last_time).order_by("-last", "-pk")[:_MAX_LISTED_CASE_COUNT])

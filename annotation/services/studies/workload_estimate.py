"""Forecast the finished cases, hours and readers of a study, and the size that gives a stated power."""

import math
from collections import Counter
from copy import copy
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

lazy import numpy as np

from annotation import signals
from annotation.domain import forecast_inputs, power
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.forecast import CaseKind, CaseState, Interval, Replicates, simulate_workload
from annotation.domain.forecast_inputs import ReadTimes, SourceDraws, SourceEvidence
from annotation.models import Read, Study
from annotation.services.studies.workload_evidence import CaseGroups, StudyEvidence, get_recent_study_evidence

DEFAULT_HOURS_PER_READER = 4
DEFAULT_READER_COUNT = 30
DEFAULT_POWER = 0.8
_SEED = 0


@dataclass(frozen=True)
class Assumptions:
    """What a user states. None keeps the study's own value, or else the default."""

    # Plan for this many new cases, in the study's mix of sources, instead of for its unfinished ones.
    case_count: int | None = None
    stopping: str | None = None
    accuracy: float | None = None
    seconds: float | None = None
    hours_per_reader: float = DEFAULT_HOURS_PER_READER


NO_ASSUMPTIONS = Assumptions()


@dataclass(frozen=True)
class SourceSummary:
    name: str
    case_count: int
    # None in a study without answer keys.
    accuracy: Interval | None
    seconds: float
    difficulty_basis: str
    time_basis: str


@dataclass(frozen=True)
class WorkloadEstimate:
    """The work that remains. `case_count` is the number of cases that `finished_cases` is out of."""

    case_count: int
    finished_cases: Interval
    reads: Interval
    hours: Interval
    reader_count: int
    min_reader_count: int
    onboarding_case_count: int
    sources: list[SourceSummary]


@dataclass(frozen=True)
class PowerPlan:
    """The size of a study that has the stated power. Without enough readers, its counts are None."""

    comparison: power.Comparison
    min_reader_count: int | None
    # Whether `comparison.case_sd` is measured on the study's own cases.
    has_own_case_sd: bool
    compared_case_count: int | None = None
    cases: Interval | None = None
    hours: Interval | None = None


def _list_new_cases(study: Study, sources: dict[str, SourceEvidence], case_count: int, *, is_gated: bool) -> CaseGroups:
    """Divide `case_count` unread cases among `sources`, in proportion to their sizes."""
    limits = list(accumulate((source.case_count for source in sources.values()), initial=0))
    counts = (end - start for start, end in pairwise(round(case_count * limit / limits[-1]) for limit in limits))
    state = CaseState(study.attempt_cap, study.read_target)
    return {
        CaseKind(name, is_gated, is_gated and study.stops_early): Counter({state: count})
        for name, count in zip(sources, counts, strict=True)
        if count
    }


def list_power_statistics(study: Study) -> tuple[str, ...]:
    return tuple(name for name in power.POWER_STATISTICS if study.is_relevance or name != power.CONCORDANCE)


def _validate_power_question(study: Study, statistic: str, difference: float, reader_count: int, rate: float) -> None:
    if statistic not in list_power_statistics(study):
        raise InvalidInputError(f"statistic must be one of {', '.join(list_power_statistics(study))}.")
    if not 0.001 <= abs(difference) < 1:
        raise InvalidInputError("The difference must be at least 0.1 percentage points, and under 100.")
    if statistic != power.CONCORDANCE and not 0 <= rate + difference <= 1:
        raise InvalidInputError("The flip rate plus the difference must be from 0% to 100%.")
    if statistic == power.CONCORDANCE and study.read_target < 2:
        raise InvalidInputError("Comparing a model with physicians needs a read target of at least 2.")
    if reader_count < (min_count := _count_readers_per_family(study, statistic)):
        raise InvalidInputError(f"Nobody reads two versions of a case, so this needs at least {min_count} readers.")


def _count_readers_per_family(study: Study, statistic: str) -> int:
    return (
        study.attempt_cap if statistic == power.CONCORDANCE else study.read_target * power.count_conditions(statistic)
    )


class StudyPlanner:
    def __init__(
        self, study: Study, assumptions: Assumptions = NO_ASSUMPTIONS, evidence: StudyEvidence | None = None
    ) -> None:
        self.study, self.assumptions = copy(study), assumptions
        self.study.stopping = assumptions.stopping or study.stopping
        self.evidence = evidence or get_recent_study_evidence(self.study)

    def _simulate_cases(
        self, new_case_count: int | None, *, is_gated: bool
    ) -> tuple[CaseGroups, dict[str, SourceDraws], Replicates]:
        """Simulate `new_case_count` cases, to which `is_gated` applies, or else the unfinished ones."""
        study, evidence, assumptions = self.study, self.evidence, self.assumptions
        sources = evidence.sources or {"": SourceEvidence(1, {}, ReadTimes())}
        case_counts = Counter({name: source.case_count for name, source in sources.items()})
        cases = evidence.unfinished_cases
        if new_case_count:
            cases = _list_new_cases(study, sources, new_case_count, is_gated=is_gated)
            case_counts = Counter({kind.source: states.total() for kind, states in cases.items()})
        rng = np.random.default_rng(_SEED)
        draws = forecast_inputs.draw_sources(
            rng, sources, evidence.times, accuracy=assumptions.accuracy, seconds=assumptions.seconds
        )
        settings = {name: getattr(study, name) for name in ("read_target", "min_reads", "attempt_cap", "repeat_share")}
        return cases, draws, simulate_workload(rng, cases, draws, case_counts, **settings)

    def estimate_workload(self) -> WorkloadEstimate:
        study, evidence, assumptions = self.study, self.evidence, self.assumptions
        cases, draws, result = self._simulate_cases(assumptions.case_count, is_gated=study.is_relevance)
        min_reader_count = evidence.min_reader_count
        if assumptions.case_count:
            min_reader_count = study.attempt_cap if study.is_relevance else study.read_target

        # Practice and qualifying cases use part of each new reader's hours.
        onboarding_case_count = study.cases.filter(purpose__in=Read.ONBOARDING_PURPOSES, retired=False).count()
        hours_per_read, read_count = result.hours / np.maximum(result.reads, 1), float(result.reads.mean())
        reads_per_reader = (
            assumptions.hours_per_reader * read_count / result.hours.mean() if result.hours.any() else math.inf
        )
        reader_count = math.ceil(round(read_count / max(reads_per_reader - onboarding_case_count, 1), 6))
        reader_count = max(reader_count, min_reader_count)
        onboarded_count = study.readers.filter(reads__purpose__in=Read.ONBOARDING_PURPOSES).distinct().count()
        onboarding_read_count = max(reader_count - onboarded_count, 0) * onboarding_case_count

        case_counts: Counter[str] = Counter()
        for kind, states in cases.items():
            case_counts[kind.source] += states.total() * kind.is_primary
        return WorkloadEstimate(
            case_count=case_counts.total(),
            finished_cases=Interval.from_replicates(result.finished_cases),
            reads=Interval.from_replicates(result.reads + onboarding_read_count),
            hours=Interval.from_replicates(result.hours + onboarding_read_count * hours_per_read),
            reader_count=reader_count,
            min_reader_count=min_reader_count,
            onboarding_case_count=onboarding_case_count,
            sources=[
                SourceSummary(
                    name,
                    case_counts[name],
                    Interval.from_replicates(source.alpha / (source.alpha + source.beta))
                    if study.is_relevance
                    else None,
                    float(source.seconds.mean()),
                    source.difficulty_basis,
                    source.time_basis,
                )
                for name, source in draws.items()
            ],
        )

    def plan_power(
        self,
        *,
        statistic: str,
        difference: float,
        reader_count: int = DEFAULT_READER_COUNT,
        target_power: float = DEFAULT_POWER,
        flip_rate: float = power.DEFAULT_FLIP_RATE,
        **deviations: Any,
    ) -> PowerPlan:
        """Plan a new study with this one's settings and sources. `deviations` are `case_sd` and `reader_sd`."""
        study = self.study
        _validate_power_question(study, statistic, difference, reader_count, flip_rate)
        own_case_sd = None
        if statistic == power.CONCORDANCE and "case_sd" not in deviations:
            own_case_sd = signals.case_sd_requested.send(Study, study=study)[0][1]
        if own_case_sd:
            deviations["case_sd"] = own_case_sd
        comparison = replace(power.build_comparison(statistic, difference, reader_count, flip_rate), **deviations)
        min_reader_count = power.find_min_reader_count(comparison, target_power)
        plan = PowerPlan(
            comparison,
            min_reader_count and max(min_reader_count, _count_readers_per_family(study, statistic)),
            bool(own_case_sd),
        )
        if not (compared_count := power.find_min_case_count(comparison, target_power)):
            return plan
        finished_count = math.ceil(compared_count / power.compute_compared_share(statistic, study.read_target))
        simulated_count = max(finished_count, 100)
        *_, result = self._simulate_cases(simulated_count, is_gated=statistic == power.CONCORDANCE)

        def scale_to_finished_count(totals: np.ndarray) -> Interval:
            interval = Interval.from_replicates(totals * finished_count / np.maximum(result.finished_cases, 1))
            # The ratio of the means, unlike the mean of the ratios, agrees with a forecast for that many cases.
            return interval._replace(mean=float(totals.mean() * finished_count / max(result.finished_cases.mean(), 1)))

        return replace(
            plan,
            compared_case_count=compared_count,
            cases=scale_to_finished_count(np.full(len(result.hours), simulated_count)),
            hours=scale_to_finished_count(result.hours * power.count_conditions(statistic)),
        )

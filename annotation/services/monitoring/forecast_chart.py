"""The chart of finished cases against physician hours: so far, as first planned, and as now forecast."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, NamedTuple

from django.utils import timezone

from annotation.domain.forecast import Interval
from annotation.domain.forecast_inputs import ReadTimes
from annotation.jobs.result_cache import CachedResult, ResultCache
from annotation.models import Study
from annotation.services.studies.hours_budget import sum_physician_hours
from annotation.services.studies.workload_estimate import StudyPlanner
from annotation.services.studies.workload_evidence import StudyEvidence, load_study_evidence

_MAX_POINT_COUNT = 100
# A forecast reads every offer and read, so a larger study's is cached and refreshed by a job.
MAX_SYNCHRONOUS_OFFER_COUNT = 5000
_FORECAST_CACHE: ResultCache[list[Any]] = ResultCache(
    "forecast", "refresh_forecast", ("annotation",), max_age=timedelta(minutes=5)
)


class Point(NamedTuple):
    hours: float
    finished_cases: float


@dataclass(frozen=True)
class ProgressForecast:
    history: list[Point]
    # For the study's cases and settings, without any of its reads.
    planned_hours: Interval
    planned_finished_cases: Interval
    # Totals at the end, including the work so far.
    hours: Interval
    finished_cases: Interval
    has_remaining_work: bool


def _list_history(evidence: StudyEvidence, total_hours: float) -> list[Point]:
    """Order the cases by their latest read. Other hours, such as practice, are spread in proportion."""
    rows = sorted(evidence.reads_by_case.items(), key=lambda item: item[1].last_read_id)
    scale, step = total_hours / (evidence.times.total_seconds or math.inf), len(rows) // _MAX_POINT_COUNT + 1
    points, seconds, finished_count = [Point(0, 0)], 0.0, 0
    for index, (case_id, reads) in enumerate(rows[:-1], 1):
        seconds += reads.seconds
        finished_count += case_id in evidence.finished_case_ids
        if index % step == 0:
            points.append(Point(seconds * scale, finished_count))
    return [*points, Point(total_hours, len(evidence.finished_case_ids))]


def compute_progress_forecast(study: Study) -> ProgressForecast:
    evidence = load_study_evidence(study)
    history = _list_history(evidence, sum_physician_hours(study))
    unread_sources = {
        name: source._replace(histogram={}, times=ReadTimes()) for name, source in evidence.sources.items()
    }
    no_evidence = replace(evidence, sources=unread_sources, times=ReadTimes(), unfinished_cases=evidence.unread_cases)
    remaining = StudyPlanner(study, evidence=evidence).estimate_workload()
    plan = StudyPlanner(study, evidence=no_evidence).estimate_workload()
    return ProgressForecast(
        history,
        plan.hours,
        plan.finished_cases,
        Interval(*(history[-1].hours + value for value in remaining.hours)),
        Interval(*(history[-1].finished_cases + value for value in remaining.finished_cases)),
        has_remaining_work=bool(remaining.reads.mean),
    )


def refresh_cached_forecast(study: Study) -> ProgressForecast:
    built_at, forecast = timezone.now(), compute_progress_forecast(study)
    history, *intervals, has_remaining_work = vars(forecast).values()
    content = [list(map(tuple, history)), list(map(tuple, intervals)), has_remaining_work]
    _FORECAST_CACHE.store(study, CachedResult(content, built_at))
    return forecast


def get_progress_forecast(study: Study) -> ProgressForecast:
    if not study.offers.all()[MAX_SYNCHRONOUS_OFFER_COUNT:].exists():
        return compute_progress_forecast(study)
    if not (result := _FORECAST_CACHE.load(study)):
        return refresh_cached_forecast(study)
    _FORECAST_CACHE.refresh_if_stale(study, result)
    history, intervals, has_remaining_work = result.content
    planned_hours, planned_cases, hours, cases = map(Interval._make, intervals)
    return ProgressForecast(
        list(map(Point._make, history)), planned_hours, planned_cases, hours, cases, has_remaining_work
    )


def _list_axis_ticks(maximum: float) -> list[float]:
    """Return at most six round values from zero, of which the last is at least `maximum`."""
    magnitude = 10 ** math.floor(math.log10(maximum / 5))
    step = next(factor * magnitude for factor in (1, 2, 5, 10) if 5 * factor * magnitude >= maximum)
    return [index * step for index in range(math.ceil(maximum / step) + 1)]


def build_chart_geometry(forecast: ProgressForecast, hours_budget: float | None) -> dict[str, object]:
    """Return the SVG coordinates of `forecast`, in percent of the plot area."""
    planned, now = Point(forecast.planned_hours.mean, forecast.planned_finished_cases.mean), forecast.history[-1]
    hours, cases = forecast.hours, forecast.finished_cases
    max_hours = max(planned.hours, hours.high, 0.5)
    # A budget far beyond the forecast would compress the lines.
    budget = hours_budget if hours_budget and hours_budget <= 2 * max_hours else 0
    x_ticks = _list_axis_ticks(max(max_hours, budget))
    y_ticks = _list_axis_ticks(max(planned.finished_cases, cases.high, 5))

    def format_points(points: Iterable[tuple[float, float]]) -> str:
        return " ".join(f"{100 * x / x_ticks[-1]:.2f},{100 - 100 * y / y_ticks[-1]:.2f}" for x, y in points)

    corners = [(hours.low, cases.low), (hours.low, cases.high), (hours.high, cases.high), (hours.high, cases.low)]
    return {
        "x_ticks": [(tick, f"{100 * tick / x_ticks[-1]:.2f}") for tick in x_ticks],
        "y_ticks": [(tick, f"{100 - 100 * tick / y_ticks[-1]:.2f}") for tick in y_ticks],
        "history": format_points(forecast.history),
        "plan": format_points([(0, 0), planned]),
        "forecast": format_points([now, (hours.mean, cases.mean)]),
        "interval": format_points(corners),
        "budget": budget and format_points([(budget, 0), (budget, y_ticks[-1])]),
    }

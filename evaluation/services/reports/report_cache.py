"""Building and caching a study's report. A large study's stale report is served while a job rebuilds it."""

from dataclasses import replace
from datetime import datetime, timedelta

from django.db.models import Count, Max, Sum
from django.utils import timezone

from annotation.domain.hashing import hash_text
from annotation.jobs.result_cache import CachedResult, ResultCache
from annotation.models import Read, Study
from annotation.services.consensus.changes import open_settled_snapshot
from evaluation.statistics.filters import UNFILTERED, ReportFilter, filter_frames
from evaluation.statistics.schema import DistancesByJudge, Report
lazy from evaluation.services.reports.frame_loader import load_study_dataframes
lazy from evaluation.statistics.analysis import Analysis, analyze_model_distances, analyze_study, build_report_header
lazy from evaluation.statistics.frames import StudyFrames

# Cases times judges. A report of this size builds in about a second, so the request builds it.
MAX_INLINE_BUILD_SIZE = 6000
# With more cases than this, a request reuses distances of this age, which may lack the latest reads and results.
MAX_ALWAYS_CURRENT_CASE_COUNT, _MAX_DISTANCES_AGE = 200, timedelta(minutes=1)
# Every package that holds code on which a report depends.
SOURCE_PACKAGES = ("annotation", "evaluation")

CachedReport = CachedResult[Report]
CachedDistances = CachedResult[DistancesByJudge]
REPORT_CACHE = ResultCache[Report]("report", "refresh_report", SOURCE_PACKAGES)
_DISTANCES_CACHE = ResultCache[DistancesByJudge]("distances", "refresh_report", SOURCE_PACKAGES)
_CASE_SD_CACHE = ResultCache[float | None]("case_sd", "refresh_report", SOURCE_PACKAGES)


def compute_report_fingerprint(study: Study) -> str:
    state = (
        (study.created_at, study.rule, study.min_reads, study.questions),
        study.pending_changes.exists(),
        study.cases.aggregate(Count("pk"), Max("pk"), Sum("revision")),
        sorted(study.imports.filter(undone_at=None).values_list("pk")),
        sorted(study.model_runs.values_list("pk", "name")),
        sorted(study.cohorts.values_list("pk", "name")),
        # Losing or regaining a slot increments no revision.
        sorted(Read.objects.abandoned().filter(reader__in=study.readers.all()).values_list("pk")),
    )
    return hash_text(repr(state))


def _load_filtered_frames(study: Study, report_filter: ReportFilter) -> tuple[StudyFrames, datetime, str]:
    """Return the frames, with the time and fingerprint of their snapshot."""
    with open_settled_snapshot(study):
        fingerprint, built_at, frames = compute_report_fingerprint(study), timezone.now(), load_study_dataframes(study)
    return filter_frames(frames, report_filter), built_at, fingerprint


def _store_distances(
    study: Study, report_filter: ReportFilter, analysis: Analysis, built_at: datetime, fingerprint: str
) -> CachedDistances:
    distances = CachedResult(analysis.distances, built_at, fingerprint)
    if not report_filter.query:
        _CASE_SD_CACHE.store(study, CachedResult(analysis.case_sd, built_at, fingerprint))
    _DISTANCES_CACHE.for_query(report_filter.query).store(study, distances)
    return distances


def build_report(study: Study, report_filter: ReportFilter = UNFILTERED) -> tuple[CachedReport, CachedDistances]:
    return build_report_from_frames(study, report_filter, *_load_filtered_frames(study, report_filter))


def build_report_from_frames(
    study: Study, report_filter: ReportFilter, frames: StudyFrames, built_at: datetime, fingerprint: str
) -> tuple[CachedReport, CachedDistances]:
    """Analyze `frames`, to which the caller has applied `report_filter`, and cache the results."""
    analysis = analyze_study(frames)
    header = build_report_header(study, frames, report_filter)
    report = CachedResult(header | analysis.statistics, built_at, fingerprint)
    # The refresh job tests only the report, so a current report must imply current distances.
    distances = _store_distances(study, report_filter, analysis, built_at, fingerprint)
    REPORT_CACHE.for_query(report_filter.query).store(study, report)
    return report, distances


def get_or_build_report(study: Study, report_filter: ReportFilter = UNFILTERED) -> CachedReport:
    """Return the current report, building it synchronously if necessary."""
    report = REPORT_CACHE.for_query(report_filter.query).load(study, compute_report_fingerprint(study))
    return report if report and report.is_current else build_report(study, report_filter)[0]


def can_build_report_in_request(study: Study) -> bool:
    return study.cases.count() * (study.model_runs.count() + 1) <= MAX_INLINE_BUILD_SIZE


def get_or_enqueue_report(study: Study, report_filter: ReportFilter = UNFILTERED) -> CachedReport | None:
    """Return a small study's current report. For a large study, return the cached one and refresh it by a job."""
    if can_build_report_in_request(study):
        return get_or_build_report(study, report_filter)
    reports = REPORT_CACHE.for_query(report_filter.query)
    report = reports.load(study, compute_report_fingerprint(study))
    reports.refresh_if_stale(study, report)
    return report


def get_lead_case_sd(study: Study, **_: object) -> float | None:
    """Return the `case_sd` of the analysis that `get_or_enqueue_model_distances` gives."""
    result = study.model_runs.exists() and get_or_enqueue_model_distances(study) and _CASE_SD_CACHE.load(study)
    return result.content if result else None


def _can_reuse_distances(study: Study, distances: CachedDistances) -> bool:
    """Return whether `distances` are recent, and no admin has acted since. Each read would otherwise force a build."""
    return (
        timezone.now() - distances.built_at < _MAX_DISTANCES_AGE
        and study.cases.count() > MAX_ALWAYS_CURRENT_CASE_COUNT
        and not study.audit_events.filter(at__gte=distances.built_at).exists()
    )


def get_or_enqueue_model_distances(study: Study, report_filter: ReportFilter = UNFILTERED) -> CachedDistances | None:
    distances_cache = _DISTANCES_CACHE.for_query(report_filter.query)
    distances = distances_cache.load(study, compute_report_fingerprint(study))
    if not (distances and distances.is_current) and can_build_report_in_request(study):
        if distances and _can_reuse_distances(study, distances):
            return replace(distances, is_current=True)
        frames, built_at, fingerprint = _load_filtered_frames(study, report_filter)
        return _store_distances(study, report_filter, analyze_model_distances(frames), built_at, fingerprint)
    distances_cache.refresh_if_stale(study, distances)
    return distances

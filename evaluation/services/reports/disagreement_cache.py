"""Building and caching the report with its disagreement analysis.

The quick fits are the linear models and the statistics derived from them. The slow fits add the logistic models and,
on request, sentence embeddings. Each entry is a whole report from one snapshot, so a page never mixes snapshots.
"""

import hashlib
from dataclasses import replace
from datetime import datetime

from django.core.cache import cache
from django.db import transaction
from django.utils import timezone
lazy import numpy as np

from annotation import jobs
from annotation.database import iter_batches
from annotation.domain.hashing import hash_text
from annotation.jobs import heartbeat
from annotation.jobs.result_cache import CachedResult, ResultCache
from annotation.models import Job, Study
from annotation.services import audit
from annotation.services.consensus.changes import open_settled_snapshot
from evaluation.inference.types import JudgeUnavailableError
from evaluation.services.reports import report_cache
from evaluation.services.runs import backend_factory
from evaluation.statistics.filters import UNFILTERED, ReportFilter, filter_disagreement_inputs
from evaluation.statistics.schema import Report
lazy from evaluation.inference.embeddings import SentenceEncoder
lazy from evaluation.services.reports.frame_loader import load_disagreement_inputs
lazy from evaluation.statistics.disagreement import analysis
lazy from evaluation.statistics.disagreement.inputs import DisagreementInputs
lazy from evaluation.statistics.disagreement.mixed_models import ModelFitError

_QUICK_FITS_CACHE = ResultCache[Report]("quick-fits", "fit_linear_models", report_cache.SOURCE_PACKAGES)
_SLOW_FITS_CACHE = ResultCache[Report]("slow-fits", "fit_logistic_models", report_cache.SOURCE_PACKAGES)
EMBEDDING_MODEL_ID = "sentence-transformers/all-MiniLM-L6-v2"
_SAVE_BATCH_SIZE = 2000
MISSING_EXTRA_MESSAGE = (
    "Sentence embeddings need the `models` extra. Start Pertinent with `uv run --extra models pertinent …`, "
    "or install it with that extra, and ask for them again."
)


def _hash_disagreement_inputs(study: Study) -> str:
    """Extend the report's fingerprint with reader attributes, which increment no case's `revision`."""
    specialties = sorted(study.readers.exclude(specialty="").values_list("pk", "specialty"))
    excluded_ids = sorted(study.readers.filter(excluded=True).values_list("pk"))
    return hash_text(repr((report_cache.compute_report_fingerprint(study), specialties, excluded_ids)))


def get_cached_disagreement_report(
    study: Study, report_filter: ReportFilter = UNFILTERED
) -> report_cache.CachedReport | None:
    """Return a current entry, preferring the slow fits, or else the newest stale one."""
    fingerprint = _hash_disagreement_inputs(study)
    reports = [
        report
        for fits in (_SLOW_FITS_CACHE, _QUICK_FITS_CACHE)
        if (report := fits.for_query(report_filter.query).load(study, fingerprint))
    ]
    newest = max(reports, key=lambda report: report.built_at, default=None)
    return next((report for report in reports if report.is_current), newest)


def has_slow_fits(report: report_cache.CachedReport | None) -> bool:
    return bool(report and report.is_current and report.content["slow_fits"])


def _build_linear_fits_report(
    study: Study, report_filter: ReportFilter
) -> tuple[report_cache.CachedReport, DisagreementInputs]:
    """Return the current quick fits and their inputs, reusing the cache entries that are current."""
    with open_settled_snapshot(study):
        fingerprint, base_fingerprint = _hash_disagreement_inputs(study), report_cache.compute_report_fingerprint(study)
        built_at, inputs = timezone.now(), load_disagreement_inputs(study)
    inputs = filter_disagreement_inputs(inputs, report_filter)
    report = _QUICK_FITS_CACHE.for_query(report_filter.query).load(study, fingerprint)
    if not (report and report.is_current):
        base = report_cache.REPORT_CACHE.for_query(report_filter.query).load(study, base_fingerprint)
        if not (base and base.is_current):
            base, _ = report_cache.build_report_from_frames(
                study, report_filter, inputs.frames, built_at, base_fingerprint
            )
        content = analysis.merge_disagreement_statistics(base.content, analysis.analyze_disagreement(inputs))
        report = CachedResult(content | Report(slow_fits=False), built_at, fingerprint)
        _QUICK_FITS_CACHE.for_query(report_filter.query).store(study, report)
    return report, inputs


def get_or_build_disagreement_report(
    study: Study, report_filter: ReportFilter = UNFILTERED
) -> report_cache.CachedReport:
    """Return the current report. It includes the slow fits only if they are cached."""
    report = get_cached_disagreement_report(study, report_filter)
    return report if report and report.is_current else _build_linear_fits_report(study, report_filter)[0]


def get_or_build_logistic_report(
    study: Study, report_filter: ReportFilter = UNFILTERED, *, may_embed: bool = True
) -> report_cache.CachedReport:
    """Return the current report with the slow fits. Pass `may_embed=False` where torch must not be imported."""
    if (report := get_cached_disagreement_report(study, report_filter)) and has_slow_fits(report):
        return report
    requested_at = get_embeddings_request_time(study)
    report, inputs = _build_linear_fits_report(study, report_filter)
    embed = CachedEmbedder(study) if requested_at and may_embed else None
    disagreement = analysis.add_logistic_and_embedding_fits(report.content["disagreement"], inputs, embed)
    report = replace(report, content=report.content | Report(disagreement=disagreement, slow_fits=True))
    # A fit that started before the latest embeddings request must not be cached as its result.
    if get_embeddings_request_time(study) == (requested_at if may_embed else None):
        _SLOW_FITS_CACHE.for_query(report_filter.query).store(study, report)
    return report


def get_embeddings_request_time(study: Study) -> datetime | None:
    """Read the column from the database, because a request can arrive while a job holds `study`."""
    return Study.objects.values_list("embeddings_requested_at", flat=True).get(pk=study.pk)


def get_no_embeddings_reason(report: report_cache.CachedReport) -> str:
    """Return "" if `report` has the embedding AUC, or too few cases to compute one."""
    blocks = (block["prediction"]["embeddings"] for block in report.content["disagreement"].values())
    return next((block["auc_reason"] for block in blocks if block.get("pending")), "")


@transaction.atomic
def enable_report_embeddings(study: Study) -> None:
    """Include embeddings in all later slow fits. A repeated request retries after a failure."""
    Study.objects.filter(pk=study.pk).update(embeddings_requested_at=timezone.now())
    _SLOW_FITS_CACHE.delete(study)
    audit.record_audit_event(study, "report.embeddings_requested")


def get_pending_regression_job(study: Study, query: str, *, include_slow: bool) -> Job | None:
    pending_jobs = _QUICK_FITS_CACHE.for_query(query).filter_pending_jobs(study)
    return (
        pending_jobs | _SLOW_FITS_CACHE.for_query(query).filter_pending_jobs(study) if include_slow else pending_jobs
    ).first()


def enqueue_logistic_fits(study: Study, report_filter: ReportFilter = UNFILTERED) -> None:
    """Prefer the inference queue, where they delay no consensus job. Without its worker, use the default queue."""
    may_embed = bool(get_embeddings_request_time(study)) or heartbeat.filter_live_workers(jobs.INFERENCE_QUEUE).exists()
    queue = jobs.INFERENCE_QUEUE if may_embed else jobs.BULK_QUEUE
    _SLOW_FITS_CACHE.for_query(report_filter.query).refresh_if_stale(study, None, queue=queue, may_embed=may_embed)


def get_or_enqueue_disagreement_fits(
    study: Study, report_filter: ReportFilter = UNFILTERED
) -> report_cache.CachedReport | None:
    """Return the cached report, and enqueue the next stage that is missing or stale."""
    report = get_cached_disagreement_report(study, report_filter)
    _QUICK_FITS_CACHE.for_query(report_filter.query).refresh_if_stale(study, report)
    if report and report.is_current and not has_slow_fits(report):
        enqueue_logistic_fits(study, report_filter)
    return report


class CachedEmbedder:
    """A cached `EmbedFunction`. It imports torch, so only inference workers and commands may call it."""

    def __init__(self, study: Study) -> None:
        self.key = f"report:{study.pk}:{EMBEDDING_MODEL_ID}"
        self.vectors: dict[bytes, bytes] = cache.get(self.key, {})
        self.encoder: SentenceEncoder | None = None
        self.failure_reason = ""

    def __call__(self, texts: list[str]) -> np.ndarray:
        digests = [hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts]
        missing = {digest: text for digest, text in zip(digests, texts, strict=True) if digest not in self.vectors}
        for batch in iter_batches(missing, _SAVE_BATCH_SIZE):
            rows = self.encode([missing[digest] for digest in batch]).astype(np.float16)
            self.vectors.update(zip(batch, map(np.ndarray.tobytes, rows), strict=True))
            cache.set(self.key, self.vectors, timeout=None)
        return np.array([np.frombuffer(self.vectors[digest], np.float16) for digest in digests])

    def encode(self, texts: list[str]) -> np.ndarray:
        if not backend_factory.can_run_local_models():
            self.failure_reason = MISSING_EXTRA_MESSAGE
        if self.encoder is None and not self.failure_reason:
            try:
                self.encoder = SentenceEncoder(EMBEDDING_MODEL_ID)
            except JudgeUnavailableError as error:
                self.failure_reason = str(error)
        if self.failure_reason or self.encoder is None:
            raise ModelFitError(self.failure_reason)
        return self.encoder(texts)

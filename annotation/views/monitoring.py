"""The readers table, the reader page and the payment sheet."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from django.http import HttpResponse
from django.shortcuts import get_object_or_404, render
from django.urls import reverse
from django.views.decorators.http import require_GET, require_POST

from annotation.domain.labels import LABELS
from annotation.domain.text import format_count
from annotation.models import Read, Reader, Role
from annotation.permissions import StudyRequest, require_roles
from annotation.services.moderation.exclusions import exclude_reader, undo_exclusion
from annotation.services.monitoring import metrics_cache, payment
from annotation.services.monitoring.reader_metrics import ReaderMetrics
from annotation.views.moderation.review_queue import run_moderation_action
from annotation.views.shortcuts import build_csv_response, paginate_rows

# By `sort` parameter. Each key puts the readers who most need attention first.
_SORT_KEYS: dict[str, Callable[[ReaderMetrics], float | None]] = {
    "signs": lambda metrics: -len(metrics.warnings),
    "reads": lambda metrics: -metrics.read_count,
    "accuracy": lambda metrics: metrics.accuracy,
    "agreement": lambda metrics: metrics.agreement,
    "time": lambda metrics: metrics.median_seconds,
    "skips": lambda metrics: -metrics.skip_count,
    "dont_know": lambda metrics: -metrics.dont_know_count,
}


def _sum_reader_metrics(snapshot: metrics_cache.MetricsSnapshot) -> ReaderMetrics:
    field_names = ("graded_count", "correct_count", "pair_count", "agreeing_pair_count")
    sums: dict[str, Any] = {
        name: sum(getattr(metrics, name) for metrics in snapshot.by_reader.values()) for name in field_names
    }
    return ReaderMetrics(**sums)


@require_roles(Role.ADMIN)
@require_GET
def reader_list(request: StudyRequest) -> HttpResponse:
    snapshot = metrics_cache.get_cached_reader_metrics(request.study)
    sort_key = request.GET.get("sort", "")
    sort_key = sort_key if sort_key in _SORT_KEYS else "signs"
    by_reader = defaultdict(ReaderMetrics, snapshot.by_reader)
    rows = [
        (reader, payment.get_reader_identifying_name(reader), payment.get_reader_status(reader), by_reader[reader.pk])
        for reader in request.study.readers.exclude(approval__in=Reader.UNAPPROVED).select_related("user", "cohort")
    ]
    rows.sort(key=lambda row: ((value := _SORT_KEYS[sort_key](row[3])) is None, value, row[1].casefold()))
    page = paginate_rows(request, rows)
    context = {"page": page, "sort_key": sort_key, "snapshot": snapshot, "totals": _sum_reader_metrics(snapshot)}
    return render(request, "annotation/monitoring/readers.html", context)


@require_roles(Role.ADMIN)
@require_GET
def reader_page(request: StudyRequest, pk: int) -> HttpResponse:
    reader = get_object_or_404(request.study.readers.select_related("user", "cohort"), pk=pk)
    snapshot = metrics_cache.get_cached_reader_metrics(request.study)
    metrics = snapshot.by_reader.get(pk) or ReaderMetrics()
    label_counts = metrics.label_counts
    reads = reader.reads.exclude(state=Read.State.ANSWERING).order_by("-pk")
    page = paginate_rows(request, reads.values_list("pk", flat=True))
    page_reads = Read.objects.filter(pk__in=list(page)).select_related("case").order_by("-pk")
    context: dict[str, Any] = {
        "reader": reader,
        "name": payment.get_reader_identifying_name(reader),
        "status": payment.get_reader_status(reader),
        "metrics": metrics,
        "totals": _sum_reader_metrics(snapshot),
        "snapshot": snapshot,
        "label_fractions": [(label, label_counts[label] / label_counts.total()) for label in LABELS if label_counts],
        "page": page,
        "reads": [(read, [(label, read.labels.count(label)) for label in LABELS]) for read in page_reads],
    }
    return render(request, "annotation/monitoring/reader.html", context)


@require_roles(Role.ADMIN)
@require_POST
def set_reader_exclusion(request: StudyRequest, pk: int, exclude: bool) -> HttpResponse:
    reader = get_object_or_404(request.study.readers, pk=pk)

    def apply_change() -> str:
        case_count = exclude_reader(reader=reader) if exclude else undo_exclusion(reader=reader)
        prefix = "Excluded. Their reads are left out of" if exclude else "Their reads are back in"
        return f"{prefix} {format_count(case_count, 'case')}."

    return run_moderation_action(request, apply_change, reverse("reader", args=[request.study.slug, pk]))


@require_roles(Role.ADMIN)
@require_GET
def download_payment_csv(request: StudyRequest) -> HttpResponse:
    return build_csv_response(
        f"{request.study.slug}-payment.csv",
        [payment.PaymentRow._fields, *payment.export_payment_rows(study=request.study)],
    )

"""Prometheus metrics. Labels are routes, queues and status codes: never a study, a case or a person.

Each web process counts its requests in memory and periodically writes a snapshot to the data directory, so that
any process can report all of them. Memory-mapped files would crash the process when the disk is full.
"""

import os
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from django.conf import settings
from django.db import DatabaseError
from django.db.models import Min
from django.utils import timezone
from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.registry import Collector

from annotation.jobs import heartbeat
from annotation.jobs.queue import filter_due_jobs
from annotation.jobs.registry import QUEUES
from annotation.models import Job, Read
from pertinent.operations.backup.daily_status import read_backup_status
from pertinent.operations.health import get_free_disk_bytes

_SNAPSHOT_INTERVAL_SECONDS = 5
# Long enough for a scrape to see the final counts of a process that has exited.
_SNAPSHOT_RETENTION_SECONDS = 300
_LATENCY_BUCKETS_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)

disable_created_metrics()


class RequestMetrics:
    """The request metrics of one process. Each process has its own series, so that no counter decreases."""

    def __init__(self, process: str) -> None:
        self.process, self.registry = process, CollectorRegistry()
        self.path = settings.DATA_DIR / "metrics" / f"{process}.prom"
        labels = ["process", "route"]
        self.request_counter = Counter(
            "pertinent_requests", "Requests answered.", [*labels, "status"], registry=self.registry
        )
        self.latency_histogram = Histogram(
            "pertinent_request_seconds",
            "Request latency.",
            labels,
            registry=self.registry,
            buckets=_LATENCY_BUCKETS_SECONDS,
        )

    def record_request(self, route: str, status: int, seconds: float) -> None:
        self.request_counter.labels(self.process, route, status).inc()
        self.latency_histogram.labels(self.process, route).observe(seconds)

    def write_snapshot(self) -> None:
        with suppress(OSError):
            self.path.parent.mkdir(exist_ok=True)
            temporary_path = self.path.with_suffix(".draft")
            temporary_path.write_bytes(generate_latest(self.registry))
            temporary_path.replace(self.path)
            for path in self.path.parent.iterdir():
                if time.time() - path.stat().st_mtime > _SNAPSHOT_RETENTION_SECONDS:
                    path.unlink()

    def run_snapshot_loop(self) -> None:
        while True:
            time.sleep(_SNAPSHOT_INTERVAL_SECONDS)
            self.write_snapshot()


_startup_lock = threading.Lock()


def get_request_metrics() -> RequestMetrics:
    with _startup_lock:
        return _get_metrics_for_pid(os.getpid())


@cache
def _get_metrics_for_pid(pid: int) -> RequestMetrics:
    """Cache by `pid`, because a forked process must not inherit its parent's counts and lacks its threads."""
    request_metrics = RequestMetrics(f"{socket.gethostname()}-{pid}")
    threading.Thread(target=request_metrics.run_snapshot_loop, name="metrics", daemon=True).start()
    return request_metrics


def _read_metrics_snapshot(path: Path) -> list[Metric]:
    try:
        return list(text_string_to_metric_families(path.read_text()))
    except OSError, ValueError:  # The file was just deleted, or truncated by a power failure.
        return []


def _collect_request_metrics() -> Iterator[Metric]:
    request_metrics = get_request_metrics()
    families = {family.name: family for family in request_metrics.registry.collect()}
    for path in sorted(set(request_metrics.path.parent.glob("*.prom")) - {request_metrics.path}):
        for family in _read_metrics_snapshot(path):
            if family.name in families:
                families[family.name].samples += family.samples
    yield from families.values()


def _build_prometheus_gauge(name: str, description: str, value: float) -> Metric:
    return GaugeMetricFamily(f"pertinent_{name}", description, value)


def _build_queue_gauge(
    name: str, description: str, measure: Callable[[str], float], queues: Iterable[str] = QUEUES
) -> Metric:
    family = GaugeMetricFamily(f"pertinent_{name}", description, labels=["queue"])
    for queue in queues:
        family.add_metric([queue], measure(queue))
    return family


def _get_max_job_wait_seconds(queue: str) -> float:
    oldest_due_at = filter_due_jobs(queue).aggregate(since=Min("due_at"))["since"]
    return (timezone.now() - oldest_due_at).total_seconds() if oldest_due_at else 0


def _collect_job_and_read_metrics() -> Iterator[Metric]:
    jobs, failed_jobs = Job.objects.all(), Job.objects.exclude(error="")
    yield _build_queue_gauge("jobs_owed", "Jobs pending or running.", lambda queue: jobs.filter(queue=queue).count())
    yield _build_queue_gauge(
        "jobs_failing", "Jobs whose last try failed.", lambda queue: failed_jobs.filter(queue=queue).count()
    )
    yield _build_queue_gauge("job_wait_seconds", "The longest wait for a worker.", _get_max_job_wait_seconds)
    yield _build_queue_gauge(
        "workers",
        "Processes with a recent heartbeat.",
        lambda queue: heartbeat.filter_live_workers(queue).count(),
        (*QUEUES, heartbeat.SCHEDULER),
    )
    claim_count = Read.objects.filter(held_until__gt=timezone.now()).count()
    yield _build_prometheus_gauge("reads_in_progress", "Reads with an unexpired claim.", claim_count)


class SiteCollector(Collector):
    def collect(self) -> Iterator[Metric]:
        yield from _collect_request_metrics()
        yield _build_prometheus_gauge("disk_free_bytes", "Free space in the data directory.", get_free_disk_bytes())
        made_at = read_backup_status().made_at
        yield _build_prometheus_gauge(
            "backup_timestamp_seconds", "The last good daily backup, or 0.", made_at.timestamp() if made_at else 0
        )
        database_metrics: list[Metric] = []
        with suppress(DatabaseError):
            database_metrics = list(_collect_job_and_read_metrics())
        yield _build_prometheus_gauge("database_up", "1 if the database answers.", bool(database_metrics))
        yield from database_metrics


def render_prometheus_metrics() -> bytes:
    return generate_latest(SiteCollector())

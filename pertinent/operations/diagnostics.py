"""The checks of `pertinent doctor`. They write no data and send no mail."""

import smtplib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from shutil import which
from typing import Any

from django.conf import settings
from django.core.mail import mailers
from django.db import DatabaseError, connection
from django.template.defaultfilters import filesizeformat
from django.utils import timezone
lazy import redis

from annotation.domain.exceptions import InvalidInputError
from annotation.jobs import DEFAULT_QUEUE, INFERENCE_QUEUE, heartbeat
from annotation.jobs.queue import CELERY_QUEUES, POLLED_QUEUES
from annotation.models import Job
from evaluation.inference.devices import describe_cuda_requirement
from pertinent.log_config import redact_secrets
from pertinent.operations import auto_migrate, health
from pertinent.operations.backup import daily, daily_status

OK, NOTE, FAULT = "ok", "note", "FAULT"
_TIMEOUT_SECONDS = 5
_CELERY_COMMAND = "celery -A pertinent.celery"
_START_COMMANDS = {
    DEFAULT_QUEUE: f"{_CELERY_COMMAND} worker -Q default --pool=threads",
    INFERENCE_QUEUE: f"{_CELERY_COMMAND} worker -Q inference --pool=solo",
    heartbeat.SCHEDULER: f"{_CELERY_COMMAND} beat",
}


@dataclass(frozen=True)
class DiagnosticResult:
    severity: str
    text: str
    fix: str = ""


def _get_redacted_error_line(error: Exception) -> str:
    return redact_secrets(str(error).strip().partition("\n")[0]).rstrip(".") or type(error).__name__


def _check_data_directory() -> DiagnosticResult:
    if not settings.DATA_DIR.is_dir():
        return DiagnosticResult(NOTE, f"{settings.DATA_DIR} does not exist.")
    directory, free_bytes = settings.DATA_DIR, health.get_free_disk_bytes()
    fix = "Free some space, or point PERTINENT_DATA_DIR at a directory that this user can write to."
    try:
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        return DiagnosticResult(FAULT, f"Cannot write to {directory}: {error.strerror}.", fix)
    if free_bytes < health.MIN_FREE_BYTES:
        return DiagnosticResult(FAULT, f"{directory} has only {free_bytes // 10**6} MB free.", fix)
    return DiagnosticResult(OK, f"{directory} has {free_bytes / 10**9:,.1f} GB free.")


def _check_database() -> DiagnosticResult:
    is_sqlite = connection.vendor == "sqlite"
    if not is_sqlite:
        connection.settings_dict["OPTIONS"].setdefault("connect_timeout", _TIMEOUT_SECONDS)
    try:
        if is_sqlite:
            auto_migrate.require_initialized_database()
        with connection.cursor() as cursor:
            cursor.execute("PRAGMA quick_check(1)" if is_sqlite else "SHOW transaction_read_only")
            status = cursor.fetchone()[0]
    except InvalidInputError as error:
        return DiagnosticResult(FAULT, str(error))
    except DatabaseError as error:
        status = _get_redacted_error_line(error)
    if status in ("ok", "off"):
        version = ".".join(map(str, connection.get_database_version()))
        return DiagnosticResult(OK, f"{connection.display_name} {version} is reachable.")
    if is_sqlite:
        fix = "Check the file's permissions. If it is damaged, `pertinent restore` a backup into a new directory."
        return DiagnosticResult(FAULT, f"{connection.settings_dict['NAME']}: {' '.join(status.split())}.", fix)
    if status == "on":
        return DiagnosticResult(FAULT, "PostgreSQL is read-only.", "Point DATABASE_URL at the primary server.")
    return DiagnosticResult(FAULT, f"{status}.", "Start PostgreSQL, and check DATABASE_URL and PGPASSWORD.")


def _check_migrations() -> DiagnosticResult:
    known, applied = health.get_migrations_on_disk(), health.get_applied_migrations()
    if not applied:
        return DiagnosticResult(NOTE, "The database is empty. `pertinent serve` sets it up.")
    if unknown := applied - known:
        text = f"A later version has migrated this database ({'.'.join(min(unknown))})."
        return DiagnosticResult(FAULT, text, "Upgrade Pertinent here, or restore the backup from before the upgrade.")
    if pending := known - applied:
        return DiagnosticResult(FAULT, f"{len(pending)} not applied.", "Restart `pertinent serve`, which applies them.")
    return DiagnosticResult(OK, "All applied.")


def check_secret_key() -> DiagnosticResult:
    try:
        auto_migrate.require_secret_key()
    except InvalidInputError as error:
        if connection.vendor == "sqlite":
            return DiagnosticResult(FAULT, str(error))
        return DiagnosticResult(NOTE, "None on this machine, which can therefore run only an inference worker.")
    return DiagnosticResult(OK, "Present.")


def _check_redis_connection() -> DiagnosticResult:
    if not settings.REDIS_URL:
        return DiagnosticResult(OK, "None is needed: without REDIS_URL, `pertinent serve` runs the jobs.")

    try:
        with redis.Redis.from_url(settings.REDIS_URL, socket_timeout=_TIMEOUT_SECONDS) as client:
            client.ping()
    except (redis.RedisError, ValueError) as error:
        fix = "Start Redis, and check that REDIS_URL is redis://:PASSWORD@HOST:PORT/0. Jobs wait until then."
        return DiagnosticResult(FAULT, f"{_get_redacted_error_line(error)}.", fix)
    return DiagnosticResult(OK, "Redis is reachable.")


def _check_worker_heartbeat(queue: str) -> DiagnosticResult:
    job_count = Job.objects.filter(queue__in=(queue, *POLLED_QUEUES) if queue == DEFAULT_QUEUE else [queue]).count()
    backlog = f" Pending jobs: {job_count:,}." if job_count else ""
    if worker_count := heartbeat.filter_live_workers(queue).count():
        return DiagnosticResult(OK, f"{worker_count} alive.{backlog}")
    # A site may have no models, and one without Redis may not be started yet.
    is_required = job_count or (settings.REDIS_URL and queue != INFERENCE_QUEUE)
    command = _START_COMMANDS[queue] if settings.REDIS_URL else "pertinent serve"
    return DiagnosticResult(FAULT if is_required else NOTE, f"No heartbeat.{backlog}", f"Start `{command}`.")


def _check_for_failed_jobs() -> DiagnosticResult:
    stopped_jobs = Job.objects.filter_stopped().select_related("study").order_by("pk")
    if job := stopped_jobs.first():
        text = f"{stopped_jobs.count():,} stopped. {job.task} in {job.study.slug}, after {job.tries} tries: {job.error}"
        fix = "Remove the cause, then run `pertinent retry_jobs`, or Retry under Account > Site administration > Jobs."
        return DiagnosticResult(FAULT, redact_secrets(text), fix)
    if failed_count := Job.objects.exclude(error="").count():
        fix = "Account > Site administration > Jobs shows each error. These jobs will be retried."
        return DiagnosticResult(FAULT, f"{failed_count:,} failed on the last try.", fix)
    return DiagnosticResult(OK, "None is failing.")


def check_daily_backups() -> DiagnosticResult:
    if not settings.BACKUP_COUNT:
        return DiagnosticResult(NOTE, "Daily backups are off.", "To turn them on, remove PERTINENT_BACKUP_COUNT=0.")
    status, retry_fix = daily_status.read_backup_status(), "`pertinent backup` makes one now."
    text = f"There is no backup in {status.location} yet."
    if status.made_at:
        text = (
            f"The last good backup is of {status.made_at:%Y-%m-%d %H:%M} UTC: {status.name} "
            f"({filesizeformat(status.byte_count)}) in {status.location}."
        )
    if status.error:
        return DiagnosticResult(
            FAULT, f"{status.error.rstrip('.')}. {text}", f"A failed backup is retried hourly. {retry_fix}"
        )
    if status.made_at and timezone.now() - status.made_at > 2 * daily_status.INTERVAL:
        return DiagnosticResult(FAULT, f"{text} That is over two days ago.", f"Start `pertinent serve`. {retry_fix}")
    if status.name and (directory := daily.get_backup_directory()) and not (directory / status.name).exists():
        return DiagnosticResult(FAULT, f"{text} That file is missing.", f"Check that its disk is mounted. {retry_fix}")
    if daily.is_on_data_disk():
        fix = "Set PERTINENT_BACKUP_STORAGE to a directory on another disk, or to s3://BUCKET/PREFIX."
        return DiagnosticResult(NOTE, f"{text} Backups share the data's disk, and would be lost with it.", fix)
    return DiagnosticResult(OK if status.made_at else NOTE, text)


def _check_gpu(required: bool) -> DiagnosticResult:
    try:
        import torch
    except (ImportError, OSError) as error:
        text = f"No local model can run here: {_get_redacted_error_line(error)}."
        return DiagnosticResult(FAULT if required else NOTE, text, "Install Pertinent with its `models` extra.")
    fix = describe_cuda_requirement()
    if not torch.cuda.is_available():
        if torch.backends.mps.is_available():
            return DiagnosticResult(OK, "Local models run on Apple's MPS.")
        if required or which("nvidia-smi"):
            return DiagnosticResult(FAULT, f"torch {torch.__version__} finds no GPU.", fix)
        return DiagnosticResult(NOTE, "There is none here, so local models run on the CPU.")
    gpu_descriptions = []
    try:
        for index in range(torch.cuda.device_count()):
            # A build with no kernels for this card fails only when a kernel is launched.
            torch.ones(2, device=f"cuda:{index}").sum().item()
            free_gib, total_gib = (size / 2**30 for size in torch.cuda.mem_get_info(index))
            gpu_descriptions.append(f"{torch.cuda.get_device_name(index)}, {free_gib:.0f} of {total_gib:.0f} GiB free")
    except RuntimeError as error:
        return DiagnosticResult(FAULT, f"{_get_redacted_error_line(error)}.", fix)
    return DiagnosticResult(OK, f"{'; '.join(gpu_descriptions)}.")


def _check_mail_server() -> DiagnosticResult:
    if not settings.MAIL_ENABLED:
        return DiagnosticResult(NOTE, "There is no mail server, so admins copy links.", "Set EMAIL_URL to send them.")
    mailer: Any = mailers.default
    server, mailer.timeout = f"{mailer.host}:{mailer.port}", _TIMEOUT_SECONDS
    try:
        with mailer:
            return DiagnosticResult(OK, f"{server} accepted the connection and credentials.")
    except smtplib.SMTPAuthenticationError:
        fix = "Check the user and password in EMAIL_URL, and percent-encode any @, / or # in them."
        return DiagnosticResult(FAULT, f"{server} rejected the password.", fix)
    except (OSError, ValueError) as error:
        fix = "Check EMAIL_URL's host and port: smtp+tls:// usually goes with 587, and smtp+ssl:// with 465."
        return DiagnosticResult(FAULT, f"{server}: {_get_redacted_error_line(error)}.", fix)


def run_diagnostics(*, gpu_required: bool) -> Iterator[tuple[str, DiagnosticResult]]:
    yield "data directory", _check_data_directory()
    # The later database checks depend on the earlier ones.
    yield "database", (result := _check_database())
    if result.severity == OK:
        yield "migrations", (result := _check_migrations())
    yield "broker", _check_redis_connection()
    if result.severity == OK:
        yield "secret key", check_secret_key()
        yield from ((f"{queue} worker", _check_worker_heartbeat(queue)) for queue in CELERY_QUEUES)
        if settings.REDIS_URL:
            yield "scheduler", _check_worker_heartbeat(heartbeat.SCHEDULER)
        yield "jobs", _check_for_failed_jobs()
    else:
        yield "workers", DiagnosticResult(NOTE, "Not checked: their heartbeats are in the database.")
    yield "backups", check_daily_backups()
    yield "GPU", _check_gpu(gpu_required)
    yield "mail", _check_mail_server()

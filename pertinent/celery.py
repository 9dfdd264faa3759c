"""The Celery app: `celery -A pertinent.celery worker` and `… beat`."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from typing import Any

from celery import Celery, signals
from django.conf import settings
from django.db import close_old_connections

from evaluation.inference import devices
from evaluation.inference.types import JudgeUnavailableError
from pertinent import data_directory, log_config

# These import models, so they must load after Celery has set up Django.
lazy from annotation.jobs.heartbeat import SCHEDULER, start_heartbeat
lazy from annotation.jobs.queue import POLLED_QUEUES, publish_lost_jobs, run_job_by_id
lazy from pertinent.tasks import clean_up_expired_rows
lazy from pertinent.workers.thread_worker import start_queue_consumers, stop_worker_threads

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "pertinent.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "true")

_SWEEP_INTERVAL_SECONDS = min(10, settings.LEASE_SECONDS / 3)
_POLL_INTERVAL_SECONDS = 0.25

app = Celery("pertinent", config_source=settings.CELERY_BROKER_CONFIG)
app.conf.update(
    task_ignore_result=True,
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    # A busy worker must not prefetch a job that an idle one could run.
    task_acks_late=True,
    worker_prefetch_multiplier=1,
    worker_concurrency=1,
    # By default each task opens a database connection, which costs more than a consensus job does.
    CELERY_DB_REUSE_MAX=1000,
    # Remote control is unused, and would make the workers exchange messages continuously.
    worker_enable_remote_control=False,
    # The default scheduler persists its state to a file, which a sweep every few seconds does not need.
    beat_scheduler="celery.beat:Scheduler",
    beat_schedule={"sweep": {"task": "sweep", "schedule": _SWEEP_INTERVAL_SECONDS, "options": {"expires": 10}}},
)


@app.task(name="run_job")
def run_job(job_id: int) -> None:
    run_job_by_id(job_id)


@app.task(name="sweep")
def run_sweep() -> None:
    clean_up_expired_rows()
    publish_lost_jobs()


@signals.task_prerun.connect
def discard_broken_connections(**_: Any) -> None:
    close_old_connections()


@signals.import_modules.connect
def require_redis_url(**_: Any) -> None:
    """Exit without REDIS_URL: Celery would otherwise wait indefinitely for RabbitMQ on localhost."""
    if not os.environ.get("REDIS_URL"):
        sys.exit("Set REDIS_URL. Without Redis no worker is needed: `pertinent serve` runs the jobs.")


@signals.worker_init.connect
def require_worker_key_and_directory(**_: Any) -> None:
    """Require the secret key and data directory: the default queue signs mailed links and writes releases."""
    if "default" in app.amqp.queues.consume_from:
        if not data_directory.read_secret_key(settings.DATA_DIR):
            sys.exit("No secret key: set PERTINENT_SECRET_KEY or PERTINENT_DATA_DIR as for `pertinent serve`.")
        data_directory.create_private_data_directory(settings.DATA_DIR)


@signals.worker_init.connect
def require_usable_gpu(**_: Any) -> None:
    """Exit if an inference worker cannot use its GPU, so that it is not reported healthy."""
    try:
        if "inference" in app.amqp.queues.consume_from and find_spec("torch") and devices.is_cuda_expected():
            # CUDA does not survive a fork, so this process must not initialize it.
            with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as pool:
                pool.submit(devices.select_device).result()
    except JudgeUnavailableError as error:
        sys.exit(str(error))


@signals.setup_logging.connect
def configure_worker_logging(loglevel: int | None = None, **_: Any) -> None:
    """Replace Celery's handlers, which would log exception messages that can contain case text."""
    log_config.configure_logging({"root": loglevel or "WARNING"})


@signals.worker_ready.connect
def start_heartbeat_and_consumers(**_: Any) -> None:
    start_heartbeat(*app.amqp.queues.consume_from)
    if "default" in app.amqp.queues.consume_from:
        start_queue_consumers(*POLLED_QUEUES, poll_seconds=_POLL_INTERVAL_SECONDS)


@signals.worker_shutdown.connect
def stop_consumers(**_: Any) -> None:
    stop_worker_threads()


@signals.beat_init.connect
def start_scheduler_heartbeat(**_: Any) -> None:
    start_heartbeat(SCHEDULER)

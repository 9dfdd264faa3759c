"""Heartbeats of the processes that consume each queue."""

import os
import socket
import threading
from contextlib import suppress
from datetime import timedelta

from django.db import DatabaseError
from django.db.models import QuerySet
from django.utils import timezone

from annotation.jobs.queue import start_periodic_thread
from annotation.models import Worker

SCHEDULER = "scheduler"
HEARTBEAT_INTERVAL = timedelta(seconds=10)


def record_heartbeat(queues: tuple[str, ...]) -> None:
    now = timezone.now()
    for queue in queues:
        name = f"{socket.gethostname()}/{os.getpid()}/{queue}"
        Worker.objects.update_or_create(name=name, defaults={"queue": queue, "seen_at": now})
    Worker.objects.filter(seen_at__lt=now - timedelta(days=1)).delete()


def start_heartbeat(*queues: str) -> None:
    # After a reboot, a worker can start before the database does. The periodic thread retries.
    with suppress(DatabaseError):
        record_heartbeat(queues)
    start_periodic_thread(HEARTBEAT_INTERVAL, lambda: record_heartbeat(queues), until=threading.Event())


def filter_live_workers(queue: str) -> QuerySet[Worker]:
    return Worker.objects.filter(queue=queue, seen_at__gte=timezone.now() - 3 * HEARTBEAT_INTERVAL)


def has_local_worker(queue: str) -> bool:
    return filter_live_workers(queue).filter(name__startswith=f"{socket.gethostname()}/").exists()

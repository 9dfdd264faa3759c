"""Time actions on a temporary SQLite site, in this process."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import django
from django.test import Client

# These import models, so they must load after `django.setup()`.
lazy from annotation.models import User
lazy from pertinent.operations.auto_migrate import initialize_site_and_migrate


@contextmanager
def create_temporary_site() -> Iterator[Client]:
    """Set up Django on a new site, and yield a client that is signed in as its operator."""
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(PERTINENT_DATA_DIR=directory, DATABASE_URL="", REDIS_URL="")
        os.environ["DJANGO_SETTINGS_MODULE"] = "pertinent.settings"
        django.setup()
        initialize_site_and_migrate()
        client = Client(headers={"host": "localhost", "accept-encoding": "gzip"})
        client.force_login(User.objects.create(email="operator@example.org", is_operator=True))
        yield client


def fetch_page(client: Client, path: str) -> None:
    assert client.get(path).status_code == 200, path


def measure_median_time(name: str, action: Callable[[], object], repeat_count: int) -> dict[str, float]:
    """Print and return the median wall and CPU seconds of `repeat_count` calls of `action`."""
    wall_samples, cpu_samples = [], []
    for _ in range(repeat_count):
        wall_start, cpu_start = time.perf_counter(), time.process_time()
        action()
        wall_samples.append(time.perf_counter() - wall_start)
        cpu_samples.append(time.process_time() - cpu_start)
    wall_seconds, cpu_seconds = statistics.median(wall_samples), statistics.median(cpu_samples)
    print(f"  {name:<20}{wall_seconds:7.3f} s  (CPU {cpu_seconds:.3f} s, median of {repeat_count})")
    return {f"{name}_wall": round(wall_seconds, 3), f"{name}_cpu": round(cpu_seconds, 3)}

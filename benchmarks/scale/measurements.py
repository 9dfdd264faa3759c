"""The measurements of a stage, and their format in the table."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

Measurement = dict[str, Any]
# By table row.
Measurements = dict[str, Measurement]

METRIC_FORMATS = {
    "cpu_seconds": "{:.1f} s",
    "cpu_ms": "{:.1f} ms",
    "first_cpu_ms": "first {:.0f} ms",
    "queries": "{} queries",
    "mb": "{:.0f} MB",
    "kb": "{:.0f} kB",
    "requests": "{} requests",
    "path": "`{}`",
}


@dataclass(frozen=True)
class StageConfig:
    case_count: int
    directory: Path
    input_directory: Path
    environment: dict[str, str]
    repeat_count: int
    postgres_pid: int | None = None

    def get_server_cpu_seconds(self) -> float:
        """Return the CPU time of PostgreSQL's processes, running or exited, or 0 on SQLite."""
        if not self.postgres_pid:
            return 0.0
        server, seconds = psutil.Process(self.postgres_pid), 0.0
        for process in (server, *server.children()):
            # `schedstat` counts nanoseconds, whereas `cpu_times` has a resolution of 10 ms.
            with suppress(FileNotFoundError, ProcessLookupError):
                seconds += int(Path(f"/proc/{process.pid}/schedstat").read_text().split()[0]) / 1e9
        times = server.cpu_times()
        return seconds + times.children_user + times.children_system


def format_measurement(measurement: Measurement) -> str:
    return ", ".join(
        template.format(measurement[name]) for name, template in METRIC_FORMATS.items() if name in measurement
    )


@contextmanager
def measure_cpu_time(config: StageConfig) -> Iterator[Measurement]:
    """Yield a dictionary that gets `cpu_ms` on exit: this process's CPU time plus the database server's."""
    measurement: Measurement = {}
    server_start, start = config.get_server_cpu_seconds(), time.process_time()
    yield measurement
    seconds = time.process_time() - start
    measurement["cpu_ms"] = 1000 * (seconds + config.get_server_cpu_seconds() - server_start)

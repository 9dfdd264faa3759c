"""The child processes that run jobs. They isolate their parent from a job's memory use, crashes and use of the GIL."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

import django
from django.db import close_old_connections

lazy from annotation.jobs.queue import call_job_task

# These import models, so a child must load them after `django.setup()`.
lazy from annotation.jobs.retries import JobFailure

CRASH_MESSAGE = "The job's process exited unexpectedly. It may have run out of memory."


def get_process_context() -> Any:
    """Fork from a server that has loaded Django, which saves each child a second. Only Linux forks safely."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    multiprocessing.set_forkserver_preload(["__main__", "pertinent.workers.preload"])
    return multiprocessing.get_context("forkserver")


class JobProcessPool:
    """Starts a process when a job finds none idle. `niceness` is added to the processes' CPU priority value."""

    def __init__(self, niceness: int) -> None:
        self._niceness = niceness
        # Each with the time at which its last job ended, the latest last.
        self._idle_executors: list[tuple[ProcessPoolExecutor, float]] = []
        self._lock = threading.Lock()

    def call_job_task(self, job_id: int) -> JobFailure | None:
        with self._lock:
            executor = self._idle_executors.pop()[0] if self._idle_executors else None
        try:
            future = executor and executor.submit(_call_job_task, job_id)
        except BrokenProcessPool:  # It was killed while idle.
            future = None
        if not (executor and future):
            executor = ProcessPoolExecutor(1, get_process_context(), initialize_child_process, (self._niceness,))
            future = executor.submit(_call_job_task, job_id)
        try:
            return future.result()
        except BrokenProcessPool:
            return JobFailure(CRASH_MESSAGE, is_expected=False)
        finally:
            with self._lock:
                self._idle_executors.append((executor, time.monotonic()))

    def stop_idle_processes(self, timeout_seconds: float) -> None:
        with self._lock:
            while self._idle_executors and time.monotonic() - self._idle_executors[0][1] > timeout_seconds:
                self._idle_executors.pop(0)[0].shutdown(wait=False)


def _wait_for_parent_and_exit() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def ignore_stop_signals() -> None:
    # A terminal or supervisor signals the whole process group, and the parent must not mistake that for a crash.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)


def initialize_child_process(niceness: int) -> None:
    ignore_stop_signals()
    threading.Thread(target=_wait_for_parent_and_exit, daemon=True).start()
    if hasattr(os, "nice"):
        os.nice(niceness)
    django.setup()


def _call_job_task(job_id: int) -> JobFailure | None:
    # The database may have restarted since the last job.
    close_old_connections()
    return call_job_task(job_id)

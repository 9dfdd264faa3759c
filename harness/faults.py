"""Faults to inject into a site under load. Each reverts only its own effect.

A killed process is restarted with the same command, as Docker or systemd would do.
"""

import errno
import resource
import shutil
import subprocess
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
import redis

from harness.compose import ComposeSite
from harness.load_generator import LoadGenerator

_DISK_SIZE_MB = 64
_RUNNING_MODEL_JOBS_SQL = "annotation_job WHERE queue = 'inference' AND tries > 0 AND error = ''"


def _get_site_process(load: LoadGenerator, name: str) -> psutil.Process:
    return psutil.Process(load.site.processes[name].pid)


def _suspend_process_if(process: psutil.Process, condition: Callable[[], object]) -> bool:
    """Suspend `process` if `condition` is true both before and after it stops. Return whether it stays suspended."""
    if not condition():
        return False
    process.suspend()
    if not (is_suspended := bool(condition())):
        process.resume()
    return is_suspended


def kill_web(load: LoadGenerator) -> None:
    with load.expect_outage():
        load.site.kill_process("web")
    load.site.restart_process("web")


def kill_worker(load: LoadGenerator) -> None:
    """Kill the worker during a consensus rebuild, while a table lock blocks it."""
    with closing(load.site.connect_database()) as connection, connection.transaction():
        connection.execute("LOCK TABLE annotation_consensus")
        blocked_locks = "pg_locks WHERE NOT granted AND relation = 'annotation_consensus'::regclass"
        load.wait_until(lambda: load.site.count_rows(blocked_locks), "the worker to block on the lock")
        load.site.kill_process("worker")
    load.site.restart_process("worker")


def _suspend_during_model_job(load: LoadGenerator, process: psutil.Process) -> None:
    load.wait_until(
        lambda: _suspend_process_if(process, lambda: load.site.count_rows(_RUNNING_MODEL_JOBS_SQL)),
        "a model job",
    )


def kill_inference(load: LoadGenerator) -> None:
    with load.expect_no_errors():
        _suspend_during_model_job(load, _get_site_process(load, "inference"))
        load.site.kill_process("inference")
    load.site.restart_process("inference")


def kill_model_process(load: LoadGenerator) -> None:
    """Kill the child process in which `serve` runs the model. The server must replace it."""
    server = _get_site_process(load, "web")
    # Of the processes that run jobs, only the model's has a lower priority.
    [child] = [process for process in server.children(recursive=True) if process.nice() > server.nice()]
    with load.expect_no_errors():
        _suspend_during_model_job(load, child)
        child.kill()


def flush_redis(load: LoadGenerator) -> None:
    """Suspend an idle inference worker until its queue has messages, then delete them."""
    worker = _get_site_process(load, "inference")
    with load.expect_no_errors(), redis.Redis.from_url(load.site.env["REDIS_URL"]) as client:

        def flush_pending_messages() -> bool:
            if worker.status() != psutil.STATUS_STOPPED:
                _suspend_process_if(worker, lambda: not load.site.count_rows(_RUNNING_MODEL_JOBS_SQL))
            return bool(client.llen("inference") and client.pipeline().llen("inference").flushall().execute()[0])

        load.wait_until(flush_pending_messages, "a message to flush")
        worker.resume()


def stop_redis(load: LoadGenerator) -> None:
    with load.expect_no_errors():
        load.site.kill_process("redis")
    load.site.restart_process("redis")


def freeze_redis(load: LoadGenerator) -> None:
    """Suspend Redis, so that connections are accepted but never answered."""
    with load.expect_no_errors():
        _get_site_process(load, "redis").suspend()
    _get_site_process(load, "redis").resume()


def restart_postgresql(load: LoadGenerator) -> None:
    assert isinstance(load.site, ComposeSite)
    with load.expect_outage():
        load.site.crash_postgres()
    load.site.start_postgres()


@contextmanager
def mount_tmpfs(directory: Path, *, mount: bool) -> Iterator[None]:
    """Create `directory`, and mount a small tmpfs on it if `mount` is set and permissions allow."""
    directory.mkdir()
    command = ["mount", "-t", "tmpfs", "-o", f"size={_DISK_SIZE_MB}m", "tmpfs", str(directory)]
    mounted = mount and shutil.which("mount") and not subprocess.run(command, capture_output=True).returncode
    try:
        yield
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", directory], check=True)


def fill_disk(load: LoadGenerator) -> str:
    directory = load.site.directory / "data"
    if not directory.is_mount():
        return block_file_writes(load)
    with load.expect_outage(), (directory / "filler").open("wb", buffering=0) as filler_file:
        try:
            for _ in range(_DISK_SIZE_MB + 1):
                filler_file.write(bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    (directory / "filler").unlink()
    return f"a tmpfs of {_DISK_SIZE_MB} MB"


def block_file_writes(load: LoadGenerator) -> str:
    server = _get_site_process(load, "web")
    soft_limit, hard_limit = server.rlimit(resource.RLIMIT_FSIZE)

    def set_file_size_limit(size: int) -> None:
        for process in (server, *server.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                process.rlimit(resource.RLIMIT_FSIZE, (size, hard_limit))

    with load.expect_outage():
        set_file_size_limit(0)
    set_file_size_limit(soft_limit)
    return "RLIMIT_FSIZE"

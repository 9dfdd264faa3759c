"""The HTTP server. Its first process also runs the background work, and others accept from the same sockets."""

import errno
import gc
import logging
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.urls import reverse
from waitress.channel import HTTPChannel
from waitress.server import BaseWSGIServer, create_server

from annotation.domain.exceptions import InvalidInputError
from pertinent import rate_limits
from pertinent.workers.job_process import get_process_context, initialize_child_process

# These import models, so a child process must load them after `django.setup()`.
lazy from annotation.jobs.queue import wakeup_events
lazy from annotation.jobs.waiting import local_queues
lazy from annotation.services import base_url
lazy from pertinent.operations.backup.schedule import start_backup_schedule
lazy from pertinent.workers import thread_worker

log = logging.getLogger(__name__)

_THREAD_COUNT = 8
_MAX_REQUEST_BYTES = 210 * 2**20
_RESTART_DELAY_SECONDS = 5
WILDCARD_HOSTS = ("0.0.0.0", "::")
# The lock is held while a child starts. One that started during shutdown would not be killed, and would block the exit.
_shutdown_event, _child_start_lock = threading.Event(), threading.Lock()


class _ChildOptions(NamedTuple):
    allowed_host: str
    sockets: list[socket.socket]
    # The queues whose jobs the parent runs.
    queues: set[str]
    rate_tables: list[Any]
    process_index: int


class _Channel(HTTPChannel):
    def writable(self) -> bool:
        """Leave the output to a thread that is sending it: waitress's loop would poll without pause until it is done.

        That thread wakes the loop if any output remains, and again when its request ends.
        """
        if not self.total_outbufs_len or self.total_outbufs_len > self.adj.outbuf_high_watermark:
            return super().writable()
        if not self.outbuf_lock.acquire(blocking=False):
            return False
        self.outbuf_lock.release()
        return super().writable()


def _build_trusted_proxy_options() -> dict[str, Any]:
    """Trust X-Forwarded-For behind a proxy: otherwise all clients share one IP address and one sign-in limit."""
    if not settings.PROXIES:
        return {}
    return {"trusted_proxy": "*", "trusted_proxy_count": settings.PROXIES, "trusted_proxy_headers": "x-forwarded-for"}


def _create_http_server(allowed_host: str, **options: Any) -> Any:
    settings.ALLOWED_HOSTS.append(allowed_host)
    BaseWSGIServer.channel_class = _Channel
    server = create_server(
        get_wsgi_application(),
        threads=_THREAD_COUNT,
        connection_limit=1000,
        asyncore_use_poll=True,
        max_request_body_size=_MAX_REQUEST_BYTES,
        ident="",
        url_scheme="https" if settings.HTTPS else "http",
        **_build_trusted_proxy_options(),
        **options,
    )
    reverse("home")  # Import the views before the first request.
    if settings.REDIS_URL:
        import_module("annotation.jobs.celery_dispatcher")
    # The objects allocated so far live until exit, so exclude them from garbage collection.
    gc.freeze()
    gc.set_threshold(10_000)
    # Each query releases the GIL, and by default then waits 5 ms for a busy thread, possibly with the write lock held.
    sys.setswitchinterval(0.0005)
    return server


def _forward_wakeups(queue: str, pipe: Connection) -> None:
    while wakeup_events[queue].wait():
        wakeup_events[queue].clear()
        pipe.send(queue)


def _run_child_server(options: _ChildOptions, pipe: Connection) -> None:
    """Serve requests, and leave jobs to the parent, whose threads are woken through `pipe`."""
    initialize_child_process(niceness=0)
    rate_limits.storage.attach_tables(options.rate_tables, options.process_index)
    local_queues.update(options.queues)
    for queue in options.queues:
        threading.Thread(target=_forward_wakeups, args=(queue, pipe), daemon=True).start()
    _create_http_server(options.allowed_host, sockets=options.sockets).run()


def _supervise_child_server(options: _ChildOptions) -> None:
    context = get_process_context()
    while True:
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=_run_child_server, args=(options, sender))
        with receiver, suppress(EOFError, OSError):
            with sender, _child_start_lock:
                if not _shutdown_event.is_set():
                    process.start()
            while True:
                wakeup_events[receiver.recv()].set()
        if _shutdown_event.wait(_RESTART_DELAY_SECONDS):
            return
        log.warning("A web process exited with status %s, and is being replaced.", process.exitcode)


def _start_child_servers(allowed_host: str, sockets: list[socket.socket]) -> None:
    process_count = settings.WEB_PROCESS_COUNT or min(os.process_cpu_count() or 1, 2)
    rate_tables = [rate_limits.create_shared_table() for _ in range(process_count)]
    rate_limits.storage.attach_tables(rate_tables, 0)
    for process_index in range(1, process_count):
        options = _ChildOptions(allowed_host, sockets, local_queues, rate_tables, process_index)
        threading.Thread(target=_supervise_child_server, args=[options], daemon=True).start()


def run_server(host: str, port: int, on_ready: Callable[[], None]) -> None:
    """Bind to `host` and `port`, call `on_ready`, and serve requests until interrupted."""
    if not 0 <= port <= 65535:
        raise InvalidInputError(f"--port must be from 0 to 65535, not {port}.")
    url_host = "127.0.0.1" if host in WILDCARD_HOSTS else f"[{host}]" if ":" in host else host
    channels: dict[int, Any] = {}
    try:
        server = _create_http_server(
            url_host, map=channels, host="127.0.0.1" if host == "localhost" else host, port=port
        )
    except OSError as error:
        hint = " Choose another with --port." if error.errno == errno.EADDRINUSE else ""
        raise InvalidInputError(f"Cannot listen on {host}, port {port}: {error.strerror}.{hint}") from None
    except ValueError:
        raise InvalidInputError(f"{host} is not a name or address of this machine.") from None

    base_url.save_base_url(f"http://{url_host}:{getattr(server, 'effective_port', port)}")
    sockets = [channel.socket for channel in channels.values() if isinstance(channel, BaseWSGIServer)]
    try:
        thread_worker.start_worker_threads()
        start_backup_schedule()
        _start_child_servers(url_host, sockets)
        on_ready()
        server.run()
    finally:
        with _child_start_lock:
            _shutdown_event.set()
        thread_worker.stop_worker_threads()

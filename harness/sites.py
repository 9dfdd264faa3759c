"""Run a site as real processes on 127.0.0.1."""

import os
import re
import shutil
import signal
import socket
import sqlite3
import subprocess
import sysconfig
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import psutil

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
TIMEOUT_SECONDS = 240
# An inherited PYTHONDONTWRITEBYTECODE would make every process recompile Django and torch.
_EXCLUDED_ENV_PREFIXES = ("PERTINENT_", "DJANGO_", "CELERY_", "PG", "DATABASE_URL", "REDIS", "PYTHON")
_EXTRA_APP_SETTINGS = "from pertinent.settings import *\nINSTALLED_APPS += ['extra_app']\n"


def find_free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Site:
    """Processes that share `directory` and an environment. Exiting the `with` block kills them."""

    def __init__(self, directory: Path, scripts_directory: Path | None = None, *, quiet: bool = False) -> None:
        self.directory, self.port, self.quiet = directory, find_free_port(), quiet
        self.url = f"http://127.0.0.1:{self.port}"
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._start_arguments: dict[str, tuple[Sequence[object], dict[str, Any]]] = {}
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_EXCLUDED_ENV_PREFIXES)}
        self.env["PERTINENT_DATA_DIR"] = str(directory / "data")
        # A daily backup would start at an arbitrary point of a test or measurement.
        self.env["PERTINENT_BACKUP_COUNT"] = "0"
        # A second web process would add a second of CPU time to each start.
        self.env["PERTINENT_WEB_PROCESSES"] = "1"
        # torch's threads busy-wait, which starves Chromium on a machine with few cores.
        self.env["OMP_NUM_THREADS"] = "1"
        self.env["PATH"] = f"{scripts_directory or sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *_: object) -> None:
        for name in reversed(list(self.processes)):
            self.kill_process(name)
        if exception_type or not self.quiet:
            for log_path in sorted(self.directory.glob("*.log")):
                print(f"--- {log_path.name}\n{log_path.read_text()[-20_000:]}")  # pytest shows it on failure.

    def install_tasks(self, source: str) -> None:
        """Add an app whose `tasks` module is `source` to the processes that start after this call."""
        directory = self.directory / "extra_app"
        directory.mkdir()
        (directory / "tasks.py").write_text(source)
        (directory / "settings.py").write_text(_EXTRA_APP_SETTINGS)
        self.env["DJANGO_SETTINGS_MODULE"] = "extra_app.settings"
        self.env["PYTHONPATH"] = f"{self.directory}{os.pathsep}{REPOSITORY_ROOT}"

    def resolve_command(self, command: Sequence[object]) -> list[str]:
        program, *arguments = map(str, command)
        return [shutil.which(program, path=self.env["PATH"]) or program, *arguments]

    def run_command(self, *command: object, env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self.resolve_command(command),
            capture_output=True,
            text=True,
            cwd=self.directory,
            env=self.env | (env or {}),
            timeout=TIMEOUT_SECONDS,
        )

    def run_pertinent(self, *arguments: object) -> str:
        """Run `pertinent ARGUMENTS`, assert that it succeeds, and return its standard output."""
        result = self.run_command("pertinent", *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def start_process(self, name: str, *command: object, env: dict[str, str] | None = None, **options: Any) -> None:
        self._start_arguments[name] = (command, {"env": env, **options})
        options.setdefault("cwd", self.directory)
        with (self.directory / f"{name}.log").open("w") as log_file:
            self.processes[name] = subprocess.Popen(
                self.resolve_command(command),
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=log_file,
                stderr=log_file,
                start_new_session=True,
                **options,
            )

    def restart_process(self, name: str) -> None:
        command, options = self._start_arguments[name]
        self.start_process(name, *command, **options)

    def kill_process(self, name: str) -> None:
        """Send SIGKILL to the process `name` and its children."""
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def read_log(self, name: str) -> str:
        return (self.directory / f"{name}.log").read_text()

    def wait_until[Result](self, condition: Callable[[], Result | None], description: str) -> Result:
        """Return the first truthy result of `condition`. Fail on timeout, or if a process exits."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not (result := condition()):
            for name, process in self.processes.items():
                assert process.poll() is None, f"Process {name} exited:\n{self.read_log(name)}"
            assert time.monotonic() < deadline, f"Timed out after {TIMEOUT_SECONDS} s waiting for {description}"
            time.sleep(0.05)
        return result

    def wait_for_server(self, name: str = "web") -> None:
        self.wait_until(lambda: "Pertinent is at" in self.read_log(name), "the server")

    def start_server(self, name: str = "web", port: int | None = None) -> str:
        """Start `pertinent serve`, wait until it listens, and return its URL."""
        self.start_process(name, "pertinent", "serve", "--port", port or self.port)
        self.wait_for_server(name)
        return f"http://127.0.0.1:{port or self.port}"

    def connect_database(self) -> Any:
        return sqlite3.connect(self.directory / "data/pertinent.sqlite3", timeout=60, isolation_level=None)

    def fetch_rows(self, sql: str) -> list[tuple[Any, ...]]:
        with closing(self.connect_database()) as connection:
            return connection.execute(sql).fetchall()

    def count_rows(self, from_clause: str) -> int:
        return self.fetch_rows(f"SELECT count(*) FROM {from_clause}")[0][0]

    def get_cpu_seconds(self) -> float:
        """Sum the CPU time of every process and of its children, running or exited."""
        seconds = 0.0
        for process in self.processes.values():
            parent = psutil.Process(process.pid)
            for member in (parent, *parent.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    seconds += sum(member.cpu_times()[:4])
        return seconds

    def wait_for_operator_link(self) -> str:
        return self.wait_until(lambda: re.search(r"http\S+/join/\S+/", self.read_log("web")), "the operator link")[0]


@contextmanager
def run_embedded_site(directory: Path) -> Iterator[Site]:
    with Site(directory) as site:
        site.start_server()
        yield site

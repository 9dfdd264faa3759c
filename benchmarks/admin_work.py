"""Measure the longest wait of a reader during each kind of admin work. `reading.py` runs it."""

import random
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import httpx2

from harness import invariants, study_setup, synthetic_data
from harness.clients import STUDY_SLUG, PhysicianClient
from harness.sites import Site

READER_COUNT = 10
_MEAN_DELAY_SECONDS = 0.25
_SCRIPT_HEADER = f"""
from annotation.models import Membership, Study, User
from annotation.services.accounts.tokens import create_token
from annotation.services.moderation.exclusions import exclude_reader
from annotation.services.moderation.ties import request_tie_break_reads
from annotation.services.participants.withdrawal import withdraw_from_study
study = Study.objects.get(slug="{STUDY_SLUG}")
"""
_TOKEN_SCRIPT = """
user = User.objects.create(email="admin@example.org")
Membership.objects.create(study=study, user=user, role="admin")
print(create_token(user=user, name="benchmark"))
"""


class _Readers:
    """Physicians who pause between requests. A wait lasts until the page shows a case again."""

    def __init__(self, physicians: list[PhysicianClient]) -> None:
        self.physicians = physicians
        self._waits: dict[PhysicianClient, list[float]] = {physician: [] for physician in physicians}

    def _send_requests(self, physician: PhysicianClient, stop_event: threading.Event) -> None:
        physician.keys = synthetic_data.AnswerKeyLookup()
        while not stop_event.wait(physician.rng.uniform(0, 2 * _MEAN_DELAY_SECONDS)):
            started_at = time.perf_counter()
            physician.send_next_request()
            while not physician.phase and not stop_event.wait(0.1):
                physician.open_reading_page()
            self._waits[physician].append(time.perf_counter() - started_at)

    @contextmanager
    def keep_reading(self) -> Iterator[None]:
        stop_event = threading.Event()
        with ThreadPoolExecutor(len(self.physicians)) as pool:
            self._futures = [pool.submit(self._send_requests, physician, stop_event) for physician in self.physicians]
            try:
                yield
            finally:
                stop_event.set()
        self._raise_failures()

    def _raise_failures(self) -> None:
        for future in self._futures:
            if future.done():
                future.result()

    def pop_waits(self, site: Site) -> list[float]:
        """Return the waits since the last call, in seconds, including those in progress."""
        counts = {physician: len(waits) for physician, waits in self._waits.items()}

        def has_each_finished() -> bool:
            self._raise_failures()
            return all(len(self._waits[physician]) > count for physician, count in counts.items())

        site.wait_until(has_each_finished, "every reader's request")
        return [waits.pop() for waits in self._waits.values() for _ in range(len(waits))]


class AdminWorkBenchmark:
    """Readers start on a few cases, and the admin imports `case_count` more, with about three reads each."""

    def __init__(self, directory: Path, case_count: int) -> None:
        first_count, rng = max(case_count // 10, 600), random.Random(0)
        cases = synthetic_data.generate_cases(first_count + case_count, rng)
        self.first_cases_path = synthetic_data.write_rows(directory / "first.csv", islice(cases, first_count))
        self.cases_path = synthetic_data.write_rows(directory / "more.csv", cases)
        reads = synthetic_data.generate_reads(first_count + case_count, rng)
        later_reads = (read for read in reads if int(read["case_id"][1:]) >= first_count)
        self.reads_path = synthetic_data.write_rows(directory / "reads.csv", later_reads)

    def _list_steps(self, site: Site) -> list[tuple[str, Callable[[], object]]]:
        """Return the steps in order. Those that use the API run in the web process, and the rest in a command's."""

        def run_command(*arguments: object) -> str:
            # Without the site's timeout, which a large import exceeds.
            command = site.resolve_command(["pertinent", *arguments])
            result = subprocess.run(command, env=site.env, cwd=site.directory, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            return result.stdout

        def run_script(source: str) -> str:
            return run_command("shell", "--no-imports", "-c", _SCRIPT_HEADER + source)

        def send_request(method: str, path: str, **options: Any) -> None:
            url = f"{site.url}/api/v1/studies/{STUDY_SLUG}/{path}"
            httpx2.request(method, url, headers=headers, timeout=None, trust_env=False, **options).raise_for_status()

        def call_api(method: str, path: str, **body: object) -> None:
            send_request(method, path, json=body)

        def upload_cases() -> None:
            with self.cases_path.open("rb") as file:
                send_request("POST", "imports/cases/", files={"file": file})

        def call_cohort_api(method: str, name: str, **body: object) -> None:
            [(cohort_id,)] = site.fetch_rows(f"SELECT id FROM annotation_cohort WHERE name = '{name}'")
            call_api(method, f"cohorts/{cohort_id}/", **body)

        headers = {"Authorization": f"Bearer {run_script(_TOKEN_SCRIPT).strip()}"}
        busiest_reader = f"study.readers.get(external_id='{synthetic_data.BUSIEST_READER_ID}')"
        undo_import = partial(run_command, "undo_import", STUDY_SLUG)
        return [
            ("none", partial(time.sleep, 5)),
            ("import_cases", partial(run_command, "import_cases", STUDY_SLUG, self.cases_path)),
            ("undo_cases", undo_import),
            ("upload_cases", upload_cases),
            (
                "import_reads",
                partial(run_command, "import_reads", STUDY_SLUG, self.reads_path, "--cohort-role", "voting"),
            ),
            ("new_cohort", partial(call_api, "POST", "cohorts/", name="own", read_target=2)),
            ("cohort_sample", partial(call_cohort_api, "PATCH", "own", selection="sample", sample_size=100)),
            ("cohort_role", partial(call_cohort_api, "PATCH", "trainees", role="compared")),
            ("cohort_role", partial(call_cohort_api, "PATCH", "trainees", role="voting", read_target=None)),
            ("read_target", partial(call_api, "PATCH", "", read_target=study_setup.READ_TARGET + 1)),
            ("read_target", partial(call_api, "PATCH", "", read_target=study_setup.READ_TARGET)),
            ("rebuild", partial(call_api, "PATCH", "", rule="mean")),
            ("exclusion", partial(run_script, f"exclude_reader(reader={busiest_reader})")),
            ("tie_requests", partial(run_script, "request_tie_break_reads(study=study)")),
            ("make_variants", partial(run_command, "make_variants", STUDY_SLUG, "relevant")),
            ("open_round", partial(run_command, "open_round", STUDY_SLUG, "relevant", "--cohort", "own")),
            ("delete_cohort", partial(call_cohort_api, "DELETE", "own")),
            ("export", partial(run_command, "export", STUDY_SLUG, site.directory / "export")),
            ("backup", partial(run_command, "backup")),
            ("withdrawal", partial(run_script, f"withdraw_from_study(reader={busiest_reader}, keep_reads=False)")),
            ("undo_reads", undo_import),
        ]

    def measure_site(self, site: Site) -> dict[str, Any]:
        """Return the longest wait and the duration of each kind of work, up to the end of its jobs."""
        readers = _Readers(study_setup.register_physicians(site, READER_COUNT))
        steps, rows = self._list_steps(site), dict[str, dict[str, int]]()
        with readers.keep_reading():
            for name, run_step in steps:
                started_at = time.perf_counter()
                run_step()
                # Readers enqueue rebuilds all the time.
                while site.count_rows("annotation_job WHERE task <> 'rebuild_consensus' AND error = ''"):
                    time.sleep(0.2)
                seconds = round(time.perf_counter() - started_at)
                row = {"max_wait_ms": round(1000 * max(readers.pop_waits(site))), "seconds": seconds}
                print(f"{name}: {row}", file=sys.stderr, flush=True)
                rows[name] = {key: max(value, rows.get(name, row)[key]) for key, value in row.items()}
        violations = invariants.list_lost_reads(site, readers.physicians)
        violations += [
            f"failed job: {error}" for (error,) in site.fetch_rows("SELECT error FROM annotation_job") if error
        ]
        for violation in violations:
            print(violation, file=sys.stderr)
        return {
            "max_wait_ms": max(row["max_wait_ms"] for row in rows.values()),
            "errors": len(violations) + sum(physician.error_count for physician in readers.physicians),
            "work": rows,
        }

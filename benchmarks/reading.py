"""Measure the reading loop over HTTP, against `pertinent serve` and against Potato.

python benchmarks/reading.py [--cases FILE] [--loops 1300] [--study-size 5000] [--only ROW]...

A loop is: answer, submit all labels, get the next case. Readers never pause. Each scenario runs on a new site in
TMPDIR, and Pertinent's time includes building every consensus. The `admin_work` rows instead give the longest wait of
ten readers, who do pause, during each kind of admin work on a synthetic study of --study-size cases.
"""

import argparse
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from benchmarks import reading_baseline
from benchmarks.admin_work import AdminWorkBenchmark
from benchmarks.reading_baseline import PotatoClient
from harness import invariants, study_setup
from harness.clients import STUDY_SLUG, PhysicianClient, RequestMeter
from harness.compose import ComposeSite, describe_missing_programs
from harness.sites import Site

LoadMetrics = dict[str, float]
DEFAULT_CASE_COUNT = 1300
# The `ReadingBenchmark` method of each scenario, and its keyword arguments.
SCENARIOS: dict[str, tuple[str, dict[str, Any]]] = {
    "pertinent": ("run_embedded", {}),
    "potato": ("run_potato", {}),
    "pertinent_one_reader": ("run_embedded", {"reader_count": 1}),
    "potato_one_reader": ("run_potato", {"reader_count": 1}),
    "pertinent_each_label": ("run_embedded", {"each_label": True}),
    "potato_each_label": ("run_potato", {"each_label": True}),
    "pertinent_postgresql": ("run_postgresql", {}),
    "pertinent_model_run": ("run_with_model", {}),
    "admin_work": ("run_admin_work", {"is_postgresql": False}),
    "admin_work_postgresql": ("run_admin_work", {"is_postgresql": True}),
}
# Runs on a connection with the site's own settings.
SYNC_CHECK_SCRIPT = """
from django.db import connection
queries = {"sqlite": ["PRAGMA synchronous"], "postgresql": ["SHOW fsync", "SHOW synchronous_commit"]}
print(all(connection.cursor().execute(sql).fetchone()[0] in (2, "on") for sql in queries[connection.vendor]))
"""


def measure_throughput(
    site: Site, readers: Sequence[PhysicianClient | PotatoClient], workload: Callable, wait_for_jobs: Callable
) -> LoadMetrics:
    meter = readers[0].meter
    meter.samples.clear()
    started_at, initial_cpu_seconds = time.perf_counter(), site.get_cpu_seconds()
    with ThreadPoolExecutor(len(readers)) as pool:
        loop_count = sum(pool.map(workload, readers))
    reads_finished_at = time.perf_counter()
    wait_for_jobs()
    jobs_finished_at = time.perf_counter()
    return {
        "cases_per_second": round(loop_count / (jobs_finished_at - started_at), 1),
        "cpu_ms_per_case": round(1000 * (site.get_cpu_seconds() - initial_cpu_seconds) / loop_count, 1),
        "median_ms": round(meter.compute_percentile(50), 1),
        "p95_ms": round(meter.compute_percentile(95), 1),
        "drain_ms": round(1000 * (jobs_finished_at - reads_finished_at)),
        "errors": sum(reader.error_count for reader in readers),
    }


class ReadingBenchmark:
    def __init__(self, directory: Path, options: argparse.Namespace) -> None:
        self.directory, self.options = directory, options
        self.cases_path = options.cases or study_setup.write_synthetic_cases(directory, DEFAULT_CASE_COUNT)
        self.parsed_cases: list[dict] = []

    @contextmanager
    def create_site(self, site_class: type[Site] = Site) -> Iterator[Any]:
        with site_class(Path(tempfile.mkdtemp(dir=self.directory)), quiet=True) as site:
            del site.env["OMP_NUM_THREADS"]
            site.env["PERTINENT_WEB_PROCESSES"] = str(self.options.web_processes)
            yield site

    def create_study(self, site: Site) -> None:
        study_setup.create_study_with_cases(site, self.cases_path)
        self.parsed_cases = study_setup.load_site_cases(site)
        if len(self.parsed_cases) < max(self.options.loops, 2 * self.options.readers):
            sys.exit(f"The file has {len(self.parsed_cases)} cases. Use a larger file, or a smaller --loops.")

    def build_workload(self, reader_count: int, each_label: bool) -> Callable[[Any], int]:
        loops_per_reader = max(self.options.loops // reader_count // (4 if each_label or reader_count == 1 else 1), 1)

        def workload(reader: PhysicianClient | PotatoClient) -> int:
            for _ in range(loops_per_reader):
                reader.read_case(each_label=each_label)
            return loops_per_reader

        return workload

    def measure_site(self, site: Site, physicians: list[PhysicianClient], each_label: bool = False) -> LoadMetrics:
        if site.run_pertinent("shell", "--no-imports", "-c", SYNC_CHECK_SCRIPT).strip() != "True":
            sys.exit("This site does not sync each write to disk.")

        def wait_for_jobs() -> None:
            site.wait_until(lambda: not site.count_rows("annotation_job WHERE queue = 'default'"), "jobs")

        metrics = measure_throughput(site, physicians, self.build_workload(len(physicians), each_label), wait_for_jobs)
        for violation in invariants.list_invariant_violations(site, physicians):
            print(violation, file=sys.stderr)
            metrics["errors"] += 1
        return metrics

    def run_embedded(self, reader_count: int, each_label: bool = False) -> LoadMetrics:
        with self.create_site() as site:
            self.create_study(site)
            site.start_server()
            return self.measure_site(site, study_setup.register_physicians(site, reader_count), each_label)

    def run_postgresql(self, reader_count: int) -> LoadMetrics | str:
        if message := describe_missing_programs():
            return message
        with self.create_site(ComposeSite) as site, site.run_postgres():
            self.create_study(site)
            site.start_services_and_wait("redis", "worker", "scheduler")
            site.start_server()
            return self.measure_site(site, study_setup.register_physicians(site, reader_count))

    def run_with_model(self, reader_count: int) -> LoadMetrics | str:
        if not find_spec("transformers"):
            return "the `models` extra is not installed"
        model = self.options.model or study_setup.save_random_model(self.directory, "smollm2-135m")
        with self.create_site() as site:
            self.create_study(site)
            site.start_server()
            physicians = study_setup.register_physicians(site, reader_count)
            site.start_process("command", "pertinent", "run_model", STUDY_SLUG, "--model", model, "--self-reports", 0)
            site.wait_until(lambda: study_setup.count_model_results(site), "the model's first result")
            site.kill_process("command")  # It only polls: the server runs the model.
            metrics = self.measure_site(site, physicians)
            result_count = study_setup.count_model_results(site)
            site.wait_until(lambda: study_setup.count_model_results(site) > result_count, "another model result")
            return metrics

    def run_admin_work(self, is_postgresql: bool, **_: int) -> dict[str, Any] | str:
        if is_postgresql and (message := describe_missing_programs()):
            return message
        with (
            self.create_site(ComposeSite if is_postgresql else Site) as site,
            site.run_postgres() if is_postgresql else nullcontext(),
        ):
            benchmark = AdminWorkBenchmark(site.directory, self.options.study_size)
            study_setup.create_study_with_cases(site, benchmark.first_cases_path)
            if is_postgresql:
                site.start_services_and_wait("redis", "worker", "scheduler")
            site.start_server()
            return benchmark.measure_site(site)

    def run_potato(self, reader_count: int, each_label: bool = False) -> LoadMetrics:
        program = self.options.potato or reading_baseline.install_potato()
        with self.create_site() as site:
            if not self.parsed_cases:
                self.create_study(site)
            reading_baseline.start_potato(site, program, self.parsed_cases)
            meter = RequestMeter()
            clients = [
                PotatoClient(site.url, meter, email=f"reader{index}@example.org") for index in range(reader_count)
            ]
            return measure_throughput(site, clients, self.build_workload(reader_count, each_label), lambda: None)


def summarize_scenarios(rows: dict[str, LoadMetrics]) -> dict[str, Any]:
    pertinent_metrics, potato_metrics = rows.get("pertinent", {}), rows.get("potato", {})
    return {
        "cases_per_second": pertinent_metrics.get("cases_per_second"),
        "potato_cases_per_second": potato_metrics.get("cases_per_second"),
        "p95_ms": pertinent_metrics.get("p95_ms"),
        "max_wait_ms": max((row["max_wait_ms"] for row in rows.values() if "max_wait_ms" in row), default=None),
        "errors": sum(row["errors"] for name, row in rows.items() if not name.startswith("potato")),
        "rows": rows,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--cases", type=Path, metavar="FILE", help=f"as for import_cases (default: {DEFAULT_CASE_COUNT:,} synthetic)")
    add(
        "--loops",
        type=int,
        default=DEFAULT_CASE_COUNT,
        help="per scenario; a quarter for *_one_reader and *_each_label",
    )
    add("--readers", type=int, default=16)
    add("--study-size", type=int, default=5000, metavar="CASES", help="for admin_work*; at least 200")
    add("--only", action="append", choices=SCENARIOS, metavar="ROW", help=", ".join(SCENARIOS))
    add("--web-processes", type=int, default=2, help="as PERTINENT_WEB_PROCESSES")
    add("--model", help="a Hub ID or a directory (default: random weights, in the shape of SmolLM2-135M)")
    add("--potato", type=Path, metavar="PROGRAM", help="default: installed with uv, in the cache directory")
    options = parser.parse_args()
    if min(options.loops, options.readers, options.web_processes) < 1:
        parser.error("--loops, --readers and --web-processes must be at least 1")
    if options.study_size < 200:
        parser.error("--study-size must be at least 200")
    if options.model and Path(options.model).is_dir():
        options.model = Path(options.model).resolve()

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind the stack, which stops the servers.
    rows = {}
    print(f"{os.cpu_count()} cores. CPU is that of all the site's processes; median and p95 are of one request.")
    print("| row | cases a second | CPU ms a case | median ms | p95 ms | drain ms | errors |\n" + "|---" * 7 + "|")
    with tempfile.TemporaryDirectory(prefix="pertinent-reading-") as directory:
        benchmark = ReadingBenchmark(Path(directory), options)
        for name in options.only or SCENARIOS:
            method, arguments = SCENARIOS[name]
            metrics = getattr(benchmark, method)(**{"reader_count": options.readers} | arguments)
            if isinstance(metrics, str):
                print(f"| {name} | not measured: {metrics} |", flush=True)
            elif "work" in metrics:
                rows[name] = metrics
                print(f"\n| {name} | max_wait_ms | seconds |\n|---|---|---|")
                for kind, row in metrics["work"].items():
                    print(f"| {kind} | {row['max_wait_ms']} | {row['seconds']} |", flush=True)
            else:
                rows[name] = metrics
                print("|", " | ".join(map(str, [name, *metrics.values()])), "|", flush=True)
    print(json.dumps(summarize_scenarios(rows)))
    sys.exit(1 if summarize_scenarios(rows)["errors"] else 0)


if __name__ == "__main__":
    main()

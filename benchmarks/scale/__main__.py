"""Measure the CPU time of every page, API endpoint, physician's request and command that grows with a study.

python -m benchmarks.scale [--cases 1300 20000 100000] [--databases sqlite postgresql] [--only GROUP...]

Each size gets a synthetic study of about 3.5 reads a case, by 200 readers. It is imported once, on SQLite, and its
backup is restored on each database. Times include PostgreSQL's server, which needs Linux. The table is printed as
the stages end, and the last line has every measurement, including each page's, as JSON.
"""

import argparse
import json
import shutil
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.scale import commands, stages
from benchmarks.scale.measurements import Measurements, StageConfig, format_measurement
from harness import synthetic_data
from harness.compose import ComposeSite
from harness.sites import Site

DATABASE_NAMES = {"sqlite": "SQLite", "postgresql": "PostgreSQL"}
MIN_CASE_COUNT = 2 * synthetic_data.UNREAD_CASE_COUNT


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--cases", type=int, nargs="+", default=[1300, 20_000], metavar="N")
    add("--databases", nargs="+", choices=DATABASE_NAMES, default=list(DATABASE_NAMES))
    add("--only", nargs="+", choices=stages.GROUPS, default=stages.DEFAULT_GROUPS, help="(default: %(default)s)")
    add("--repeats", type=int, default=3, help="requests of each page, after the first (default: 3)")
    add("--directory", type=Path, help="keep the sites in this directory, and reuse the backups that it has")
    options = parser.parse_args()
    if options.repeats < 1 or min(options.cases) < MIN_CASE_COUNT:
        parser.error(f"--repeats must be at least 1, and --cases at least {MIN_CASE_COUNT}")
    return options


def open_empty_site(exit_stack: ExitStack, options: argparse.Namespace, name: str, case_count: int) -> StageConfig:
    """Create the site `name`, which is on SQLite unless it is `postgresql`. It has no broker or worker."""
    directory, input_directory = (options.directory / f"{prefix}-{case_count}" for prefix in (name, "files"))
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    environment, postgres_pid = Site(directory).env, None
    if name == "postgresql":
        cluster = exit_stack.enter_context(ComposeSite(directory, quiet=True))
        exit_stack.enter_context(cluster.run_postgres())
        environment |= {key: cluster.env[key] for key in ("DATABASE_URL", "PGPASSWORD", "PGPORT")}
        postgres_pid = cluster.processes["postgres"].pid
    return StageConfig(case_count, directory, input_directory, environment, options.repeats, postgres_pid)


def print_row(cells: Iterable[str]) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def measure_stages(configs: dict[str, StageConfig], selected_stages: list[stages.Stage]) -> dict[str, Measurements]:
    """Print a table with a column for each of `configs`, and return its measurements by row and column."""
    print_row(["CPU time", *configs])
    print_row(["---"] * (len(configs) + 1))
    min_case_count, table = min(config.case_count for config in configs.values()), {}
    for stage in selected_stages:
        rows: dict[str, Measurements] = defaultdict(dict)
        for column, config in configs.items():
            if config.case_count == min_case_count or not stage.smallest_only:
                for feature, measurement in stages.run_stage(stage, config).items():
                    rows[feature][column] = measurement
        for feature, row in rows.items():
            print_row([feature, *(format_measurement(row.get(column, {})) for column in configs)])
        table.update(rows)
    print()
    return table


def build_missing_backups(exit_stack: ExitStack, options: argparse.Namespace) -> dict[str, Measurements]:
    configs = {f"Build, {count:,}": open_empty_site(exit_stack, options, "build", count) for count in options.cases}
    configs = {name: config for name, config in configs.items() if not commands.get_backup_path(config).exists()}
    table = measure_stages(configs, stages.BUILD_STAGES) if configs else {}
    for config in configs.values():
        (config.directory / commands.BACKUP_NAME).move(commands.get_backup_path(config))
    return table


def main() -> None:
    options, started_at = parse_options(), time.perf_counter()
    with ExitStack() as exit_stack:
        options.directory = Path(options.directory or exit_stack.enter_context(tempfile.TemporaryDirectory())).resolve()
        build_table = build_missing_backups(exit_stack, options)
        configs = {
            f"{DATABASE_NAMES[database]}, {count:,}": open_empty_site(exit_stack, options, database, count)
            for database in options.databases
            for count in options.cases
        }
        groups = (stages.REQUIRED_GROUP, *options.only)
        table = measure_stages(configs, [stage for stage in stages.STAGES if stage.group in groups])
    results_json = json.dumps({"seconds": time.perf_counter() - started_at, "build": build_table, "features": table})
    print(json.dumps(json.loads(results_json, parse_float=lambda text: round(float(text), 3))))


if __name__ == "__main__":
    main()

"""The ordered stages. Each runs in a new process, so it starts with no cache in memory."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pkgutil import resolve_name

import django

from benchmarks.scale.measurements import Measurements, StageConfig


@dataclass(frozen=True)
class Stage:
    group: str
    function: str
    arguments: tuple[str, ...] = ()
    smallest_only: bool = False


# These run once for each size, on SQLite. Every measured site is restored from their backup.
BUILD_STAGES = [
    Stage("build", "study_data:create_empty_study"),
    Stage("build", "input_files:write_import_files", ("csv",)),
    Stage("build", "commands:import_study_files"),
    Stage("build", "study_data:populate_page_data"),
    Stage("build", "commands:measure_backup"),
]
REQUIRED_GROUP = "restore"
STAGES = [
    Stage(REQUIRED_GROUP, "commands:measure_restore"),
    Stage(REQUIRED_GROUP, "study_data:analyze_database"),
    Stage("physician", "reading_requests:measure_relevance_readers"),
    Stage("report", "commands:measure_study_command", ("report",)),
    Stage("report", "commands:measure_study_command", ("report", "--latex", "paper")),
    Stage("pages", "pages:measure_pages"),
    Stage("export", "commands:measure_export"),
    Stage("backup", "commands:measure_backup"),
    Stage("moderation", "admin_actions:measure_admin_actions"),
    Stage("moderation", "commands:measure_study_command", ("reopen_cases",)),
    Stage("moderation", "commands:measure_figure_attachment"),
    Stage("moderation", "commands:measure_job_retry"),
    Stage("release", "commands:measure_study_command", ("export", "published", "--for-publishing")),
    Stage("serve", "startup:measure_server_startup", smallest_only=True),
    Stage("serve", "startup:measure_page_weight", smallest_only=True),
    Stage("help", "commands:measure_command_startup", smallest_only=True),
    *(
        Stage("formats", function, (suffix,), smallest_only=True)
        for suffix in ("csv", "tsv", "json", "jsonl", "xlsx", "parquet")
        for function in ("input_files:write_import_files", "commands:measure_file_format")
    ),
    Stage("triage", "study_data:create_triage_study"),
    Stage("triage", "reading_requests:measure_triage_reader"),
]
GROUPS = list(dict.fromkeys(stage.group for stage in STAGES))
DEFAULT_GROUPS = GROUPS[: GROUPS.index("release")]


def _call_stage_function(stage: Stage, config: StageConfig) -> Measurements:
    return resolve_name(f"benchmarks.scale.{stage.function}")(config, *stage.arguments) or {}


def _run_stage_with_django(stage: Stage, config: StageConfig) -> Measurements:
    os.environ.clear()
    os.environ.update(config.environment, DJANGO_SETTINGS_MODULE="pertinent.settings")
    django.setup()
    return _call_stage_function(stage, config)


def run_stage(stage: Stage, config: StageConfig) -> Measurements:
    if stage.function.startswith("commands:"):  # They start their own processes.
        return _call_stage_function(stage, config)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(_run_stage_with_django, stage, config).result()

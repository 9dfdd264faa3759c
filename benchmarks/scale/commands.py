"""Time commands and the Python API, each in a new process, start-up included."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.scale import input_files
from benchmarks.scale.measurements import Measurement, Measurements, StageConfig
from harness.clients import STUDY_SLUG
from pertinent.cli import COMMANDS

BACKUP_NAME, EXPORT_NAME = "site.zip", "export"


def time_process(config: StageConfig, *command: object) -> Measurement:
    server_start = config.get_server_cpu_seconds()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            list(map(str, command)), cwd=config.directory, env=config.environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        assert not process.returncode, f"{command} exited with {process.returncode}:\n{output.read()[-5000:]}"
    seconds = usage.ru_utime + usage.ru_stime + config.get_server_cpu_seconds() - server_start
    return {"cpu_seconds": seconds, "mb": usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)}


def time_command(config: StageConfig, *arguments: object) -> Measurement:
    return time_process(config, "pertinent", *arguments)


def measure_study_command(config: StageConfig, name: str, *arguments: str) -> Measurements:
    return {f"`{' '.join((name, *arguments))}`": time_command(config, name, STUDY_SLUG, *arguments)}


def import_study_files(config: StageConfig, slug: str = STUDY_SLUG, suffix: str = "csv") -> Measurements:
    measurements = {}
    for kind, name in input_files.IMPORT_COMMANDS.items():
        path = config.input_directory / f"{kind}.{suffix}"
        measurements[f"`{name}`, {suffix}"] = time_command(config, name, slug, path)
    return measurements


def measure_file_format(config: StageConfig, suffix: str) -> Measurements:
    time_command(config, "create_study", suffix)
    return import_study_files(config, suffix, suffix)


def get_backup_path(config: StageConfig) -> Path:
    return config.input_directory / BACKUP_NAME


def measure_backup(config: StageConfig) -> Measurements:
    return {"`backup`": time_command(config, "backup", BACKUP_NAME)}


def measure_restore(config: StageConfig) -> Measurements:
    return {"`restore`": time_command(config, "restore", get_backup_path(config))}


def measure_export(config: StageConfig) -> Measurements:
    measurements = {"`export`": time_command(config, "export", STUDY_SLUG, EXPORT_NAME)}
    if not config.postgres_pid:
        code = f"import pertinent; pertinent.compute_report(pertinent.load_release({EXPORT_NAME!r}))"
        measurements["`load_release` and `compute_report`"] = time_process(config, sys.executable, "-c", code)
    return measurements


def measure_figure_attachment(config: StageConfig) -> Measurements:
    directory = config.input_directory / input_files.MISSING_FIGURE_DIRECTORY
    return {"`attach_figures`": time_command(config, "attach_figures", STUDY_SLUG, directory)}


def measure_job_retry(config: StageConfig) -> Measurements:
    return {"`retry_jobs`": time_command(config, "retry_jobs")}


def measure_command_startup(config: StageConfig) -> Measurements:
    """Time `--help`, which imports a command's module."""
    return {f"`{name} --help`": time_command(config, name, "--help") for name in COMMANDS}

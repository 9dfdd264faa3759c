"""Time building and opening a report, on a simulated study and on one ten times its size.

python benchmarks/report.py [--cases 1300] [--models 6]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from django.test import Client

import pertinent
from benchmarks.in_process import create_temporary_site, fetch_page, measure_median_time

# These import models, so they must load after `django.setup()`.
lazy from annotation.services.studies.lifecycle import create_study
lazy from evaluation.services.releases.export_options import ExportOptions
lazy from evaluation.services.releases.output_directory import export_to_directory
lazy from evaluation.services.reports.report_cache import build_report
lazy from harness.study_simulation import StudySimulation


def benchmark_relevance_report(client: Client, case_count: int, model_count: int) -> None:
    study = create_study(slug=f"cases-{case_count}")
    StudySimulation(study, cases=case_count, models=model_count)
    print(f"{case_count:,} cases, {model_count} models")
    measure_median_time("build", lambda: build_report(study), 3)
    measure_median_time("open the report", lambda: fetch_page(client, f"/studies/{study.slug}/report/"), 9)
    measure_median_time("cases, by distance", lambda: fetch_page(client, f"/studies/{study.slug}/cases/?sort=far"), 9)
    with TemporaryDirectory() as directory:
        export_to_directory(study, Path(directory), ExportOptions())
        measure_median_time("load_release", lambda: pertinent.load_release(directory), 3)
        release = pertinent.load_release(directory)
    measure_median_time("compute_report", lambda: pertinent.compute_report(release), 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1300)
    parser.add_argument("--models", type=int, default=6)
    options = parser.parse_args()
    with create_temporary_site() as client:
        for case_count in (options.cases, 10 * options.cases):
            benchmark_relevance_report(client, case_count, options.models)


if __name__ == "__main__":
    main()

"""Write examples/demo-release from the demo's relevance study: `python scripts/build_demo_release.py`."""

import os
import tempfile
from pathlib import Path

import django

# These import models, so they must load after `django.setup()`.
lazy from evaluation.services.releases.export_options import ExportOptions
lazy from evaluation.services.releases.output_directory import export_to_directory
lazy from pertinent.demo.seed import seed_demo_studies
lazy from pertinent.operations.auto_migrate import initialize_site_and_migrate

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "examples/demo-release"


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.environ.update(
            DJANGO_SETTINGS_MODULE="pertinent.settings", PERTINENT_DATA_DIR=directory, DATABASE_URL="", REDIS_URL=""
        )
        django.setup()
        initialize_site_and_migrate()
        study = seed_demo_studies()
        # Most cases lack the read that the demo's visitor supplies, and the attached model has not run.
        study.min_reads = 2
        study.save()
        study.model_runs.all().delete()
        export_to_directory(study, OUTPUT_DIRECTORY, ExportOptions(format="jsonl"))


if __name__ == "__main__":
    main()

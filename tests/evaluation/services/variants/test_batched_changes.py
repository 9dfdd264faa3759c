"""Variants, rounds and runs give the same result in batches, and another process can resume them."""

import subprocess
import sys
from pathlib import Path

from annotation.services.consensus import changes
from annotation.services.participants.cohorts import delete_cohort, save_cohort
from evaluation.models import ModelRun
from evaluation.services.runs import scheduling
from evaluation.services.variants.pruned_variants import create_pruned_variants
from evaluation.services.variants.second_round import close_round, open_round
from tests.support.factories import add_case, add_read, add_reader

REPOSITORY_ROOT = Path(__file__).parents[4]


def test_round_and_run_in_batches(study, monkeypatch):
    readers = [add_reader(study) for _ in range(3)]
    for case in [add_case(study) for _ in range(3)]:
        for reader in readers:
            add_read(case, ["high", "low", "low"], reader=reader)
    monkeypatch.setattr(changes, "MAX_INLINE_CASE_COUNT", 0)
    monkeypatch.setattr(changes, "_CASES_PER_ROW", 2)

    assert create_pruned_variants(study=study, kind="relevant").created_count == 3
    cohort = save_cohort(study=study, name="second", selection="none")
    assert open_round(study=study, variant="relevant", cohort=cohort, read_target=2).capacity.needed_read_count == 12
    assert close_round(study=study, variant="relevant").cancelled_read_count == 12
    delete_cohort(study=study, cohort=cohort)
    assert (study.cohorts.count(), study.offers.count(), study.cases.count()) == (1, 3, 9)

    run = ModelRun.objects.create(study=study, name="m", model="a/b", backend="local", settings={})
    scheduling.start_model_run(run)
    changes.apply_pending_changes(study)
    scheduling.cancel_model_run(run)
    case_ids = scheduling.start_model_run(run)
    changes.apply_pending_changes(study)
    queued_ids = [pk for job in scheduling.filter_model_run_jobs(run) for pk in job.arguments["case_ids"]]
    assert sorted(queued_ids) == sorted(case_ids) == sorted(run.results.values_list("case_id", flat=True))
    assert len(case_ids) == 9


def test_tasks_modules_import_every_operation():
    paths = [path for app in ("annotation", "evaluation") for path in (REPOSITORY_ROOT / app).rglob("*.py")]
    modules = {
        ".".join(path.relative_to(REPOSITORY_ROOT).with_suffix("").parts)
        for path in paths
        if 'register_operation("' in path.read_text()
    }
    script = "import django, sys; django.setup(); import annotation.tasks, evaluation.tasks; print(*sys.modules)"
    command = ["env", "DJANGO_SETTINGS_MODULE=tests.settings", sys.executable, "-c", script]
    loaded = subprocess.run(command, cwd=REPOSITORY_ROOT, capture_output=True, text=True, check=True).stdout.split()
    assert modules and modules <= set(loaded)

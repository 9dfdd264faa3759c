"""Enqueue the current checks for each study that has variants."""

from typing import Any

from django.db import migrations


def enqueue_variant_checks(apps: Any, schema_editor: Any) -> None:
    cases, jobs = (
        apps.get_model("annotation", name).objects.using(schema_editor.connection.alias) for name in ("Case", "Job")
    )
    for study_id in sorted(cases.exclude(variant="").values_list("study_id", flat=True).distinct()):
        jobs.create(study_id=study_id, queue="default", task="check_stored_variants", arguments={})


class Migration(migrations.Migration):
    dependencies = [("evaluation", "0001_initial"), ("annotation", "0008_job_task_names")]

    operations = [migrations.RunPython(enqueue_variant_checks, migrations.RunPython.noop)]

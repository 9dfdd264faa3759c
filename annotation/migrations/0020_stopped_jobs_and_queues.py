from typing import Any

import django.utils.timezone
from django.db import migrations, models

TASKS_BY_QUEUE = {
    "uploads": ["check_upload", "import_upload"],
    "bulk": [
        *("refresh_reader_metrics", "erase_withdrawn_data", "check_stored_variants", "build_release"),
        *("refresh_report", "fit_linear_models", "fit_logistic_models"),
    ],
}


def move_jobs_to_new_queues(apps: Any, schema_editor: Any) -> None:
    jobs = apps.get_model("annotation", "Job").objects.using(schema_editor.connection.alias)
    for queue, task_names in TASKS_BY_QUEUE.items():
        jobs.filter(queue="default", task__in=task_names).update(queue=queue)


class Migration(migrations.Migration):
    dependencies = [("annotation", "0019_early_stopping_and_routing")]

    operations = [
        migrations.AlterField(
            model_name="job",
            name="due_at",
            field=models.DateTimeField(
                default=django.utils.timezone.now,
                help_text="Postponed by a lease or a failure; null if stopped.",
                null=True,
            ),
        ),
        migrations.RunPython(move_jobs_to_new_queues, migrations.RunPython.noop),
    ]

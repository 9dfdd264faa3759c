"""Replace the import path in each job row with a registered task name."""

from typing import Any

from django.db import migrations, models

# Stored import paths, split at the dots so that no refactoring tool takes them for references to code.
TASK_NAMES = {
    ("annotation", "backup", "erasure", "erase_withdrawn_readers"): "erase_withdrawn_data",
    ("annotation", "consensus", "rebuild"): "rebuild_consensus",
    ("annotation", "people", "mail", "send_invitations"): "mail_invitations",
    ("annotation", "people", "mail", "send_reminders"): "mail_reminders",
    ("annotation", "setup", "uploads", "check"): "check_upload",
    ("annotation", "setup", "uploads", "save"): "import_upload",
    ("annotation", "watching", "store", "refresh"): "refresh_reader_metrics",
    ("evaluation", "export", "releases", "build_queued"): "build_release",
    ("evaluation", "perturbations", "findings", "check_all"): "check_stored_variants",
    ("evaluation", "perturbations", "writing", "write"): "write_variants",
    ("evaluation", "reports", "fits", "fit_quickly"): "fit_linear_models",
    ("evaluation", "reports", "fits", "fit_slowly"): "fit_logistic_models",
    ("evaluation", "reports", "store", "refresh"): "refresh_report",
    ("evaluation", "runs", "scoring", "score"): "score_cases",
}


def replace_import_paths(apps: Any, schema_editor: Any) -> None:
    jobs = apps.get_model("annotation", "Job").objects.using(schema_editor.connection.alias)
    for path, name in TASK_NAMES.items():
        jobs.filter(task=".".join(path)).update(task=name)


class Migration(migrations.Migration):
    dependencies = [("annotation", "0007_read_versions_and_timers")]

    operations = [
        migrations.RenameField(model_name="job", old_name="function", new_name="task"),
        migrations.AlterField(
            model_name="job", name="task", field=models.CharField(help_text="A registered task name.", max_length=200)
        ),
        migrations.RunPython(replace_import_paths, migrations.RunPython.noop),
    ]

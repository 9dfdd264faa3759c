from typing import Any

from django.db import migrations, models


def start_timers(apps: Any, schema_editor: Any) -> None:
    """Give unfinished reads a default timer, so that no time is estimated for a device that had none."""
    reads = apps.get_model("annotation", "Read").objects.using(schema_editor.connection.alias)
    for phase, field in (("answering", "answer_seconds"), ("labelling", "label_seconds")):
        reads.filter(state=phase, timers={}, **{field: None}).update(timers={phase: {"0": 0}})


class Migration(migrations.Migration):
    dependencies = [("annotation", "0009_session_backend_and_cache_entries")]

    operations = [
        migrations.AddField(
            model_name="offer",
            name="closed",
            field=models.BooleanField(default=False, help_text="Requests no more reads: `target` tracks `counted`."),
        ),
        migrations.AddField(
            model_name="offer",
            name="max_filled_slots",
            field=models.PositiveIntegerField(
                default=0, help_text="Peak slots filled by non-imported reads. Lowering `target` keeps them."
            ),
        ),
        migrations.RunPython(start_timers, migrations.RunPython.noop),
    ]

from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def fill_existing_rows(apps: Any, schema_editor: Any) -> None:
    """Existing studies keep the fixed rule, and a `specialty` column that was imported as metadata now applies."""
    alias = schema_editor.connection.alias
    studies, reads, cases = (
        apps.get_model("annotation", name)._base_manager.using(alias) for name in ("Study", "Read", "Case")
    )
    studies.update(stopping="fixed")
    reads.filter(imported=False, purpose__in=["study", "adjudication"]).update(policy="fixed")
    for key in ("specialty", "Specialty"):
        for pk, value in list(cases.filter(metadata__has_key=key).values_list("pk", f"metadata__{key}")):
            if isinstance(value, str):
                cases.filter(pk=pk).update(specialty=value.strip()[:200])


class Migration(migrations.Migration):
    dependencies = [
        ("annotation", "0018_pending_changes"),
    ]

    operations = [
        migrations.AddField(
            model_name="case",
            name="specialty",
            field=models.CharField(
                blank=True, help_text="Its specialists get it first, if in trouble.", max_length=200
            ),
        ),
        migrations.AddField(
            model_name="offer",
            name="reopened_at_attempts",
            field=models.PositiveIntegerField(
                help_text="`attempts` at the last reopening. A reopened offer is never set aside as unlikely.",
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="offer",
            name="route",
            field=models.TextField(blank=True, help_text="If in trouble, its normalized specialty or `ANY_SPECIALTY`."),
        ),
        migrations.AddField(
            model_name="offer",
            name="stop_probability",
            field=models.FloatField(
                help_text="If set aside early, its estimated probability of success; 0 if out of reach.", null=True
            ),
        ),
        migrations.AddField(
            model_name="read",
            name="policy",
            field=models.CharField(
                blank=True,
                choices=[
                    ("fixed", "In queue order, under the fixed cap"),
                    ("early", "In queue order, under early stopping"),
                    ("routed", "By the reader's accuracy or specialty, under early stopping"),
                ],
                help_text="How it was assigned. Empty if unknown, or without an offer.",
                max_length=8,
            ),
        ),
        migrations.AddField(
            model_name="reader",
            name="routing_priority",
            field=models.PositiveSmallIntegerField(
                default=1, editable=False, help_text="A `routing.Priority`, which a job derives."
            ),
        ),
        migrations.AddField(
            model_name="study",
            name="policy_answer_count",
            field=models.PositiveIntegerField(
                default=0, editable=False, help_text="The answers that the last `refresh_assignment_policy` job used."
            ),
        ),
        migrations.AddField(
            model_name="study",
            name="policy_change_count",
            field=models.PositiveIntegerField(
                default=0, editable=False, help_text="Changes of cases since that job was last enqueued."
            ),
        ),
        migrations.AddField(
            model_name="study",
            name="stopping",
            field=models.CharField(
                choices=[
                    ("early", "Early: once a consensus is out of reach or very unlikely"),
                    ("fixed", "Fixed: once it has used all its attempts"),
                ],
                default="early",
                help_text="When a case is set aside. `early` also routes cases.",
                max_length=8,
            ),
        ),
        migrations.AlterField(
            model_name="reader",
            name="specialty",
            field=models.CharField(blank=True, help_text="One or more, separated by commas.", max_length=200),
        ),
        migrations.CreateModel(
            name="SourceRule",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("source", models.CharField(blank=True, max_length=200)),
                ("alpha", models.FloatField()),
                ("beta", models.FloatField()),
                ("min_yield", models.FloatField()),
                (
                    "study",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="source_rules",
                        to="annotation.study",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("study", "source"), name="source_rule_source")],
            },
        ),
        migrations.RunPython(fill_existing_rows, migrations.RunPython.noop),
    ]

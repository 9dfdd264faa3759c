import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("annotation", "0015_dont_know_and_read_questions"),
    ]

    operations = [
        migrations.CreateModel(
            name="Changeset",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("is_committed", models.BooleanField(default=False)),
            ],
        ),
        migrations.RemoveIndex(
            model_name="case",
            name="case_purpose",
        ),
        migrations.RemoveIndex(
            model_name="case",
            name="case_variant",
        ),
        migrations.RemoveIndex(
            model_name="offer",
            name="offer_queue",
        ),
        migrations.RemoveIndex(
            model_name="offer",
            name="offer_conditions",
        ),
        migrations.RemoveIndex(
            model_name="read",
            name="read_progress",
        ),
        migrations.AddField(
            model_name="case",
            name="changeset_mark",
            field=models.IntegerField(
                editable=False, help_text="A mark of a `Changeset`. It has no effect once that is deleted.", null=True
            ),
        ),
        migrations.AddField(
            model_name="cohort",
            name="changeset_mark",
            field=models.IntegerField(
                editable=False, help_text="A mark of a `Changeset`. It has no effect once that is deleted.", null=True
            ),
        ),
        migrations.AddField(
            model_name="import",
            name="changeset_mark",
            field=models.IntegerField(
                editable=False, help_text="A mark of a `Changeset`. It has no effect once that is deleted.", null=True
            ),
        ),
        migrations.AddField(
            model_name="offer",
            name="changeset_mark",
            field=models.IntegerField(
                editable=False, help_text="A mark of a `Changeset`. It has no effect once that is deleted.", null=True
            ),
        ),
        migrations.AddField(
            model_name="read",
            name="changeset_mark",
            field=models.IntegerField(
                editable=False, help_text="A mark of a `Changeset`. It has no effect once that is deleted.", null=True
            ),
        ),
        migrations.AddField(
            model_name="reader",
            name="changeset_mark",
            field=models.IntegerField(
                editable=False, help_text="A mark of a `Changeset`. It has no effect once that is deleted.", null=True
            ),
        ),
        migrations.AddField(
            model_name="tag",
            name="changeset_mark",
            field=models.IntegerField(
                editable=False, help_text="A mark of a `Changeset`. It has no effect once that is deleted.", null=True
            ),
        ),
        migrations.AddIndex(
            model_name="case",
            index=models.Index(
                fields=["study", "purpose", "retired", "review", "source", "variant", "revision", "changeset_mark"],
                name="case_purpose",
            ),
        ),
        migrations.AddIndex(
            model_name="case",
            index=models.Index(fields=["study", "variant", "changeset_mark"], name="case_variant"),
        ),
        migrations.AddIndex(
            model_name="case",
            index=models.Index(
                condition=models.Q(("changeset_mark__isnull", False)), fields=["changeset_mark"], name="case_mark"
            ),
        ),
        migrations.AddIndex(
            model_name="offer",
            index=models.Index(
                fields=["study", "state", "cohort", "rank", "family", "changeset_mark"], name="offer_queue"
            ),
        ),
        migrations.AddIndex(
            model_name="offer",
            index=models.Index(
                fields=["study", "state", "variant", "cohort", "rank", "family", "changeset_mark"],
                name="offer_conditions",
            ),
        ),
        migrations.AddIndex(
            model_name="offer",
            index=models.Index(
                condition=models.Q(("changeset_mark__isnull", False)), fields=["changeset_mark"], name="offer_mark"
            ),
        ),
        migrations.AddIndex(
            model_name="read",
            index=models.Index(
                fields=[
                    "reader",
                    "state",
                    "correct",
                    "purpose",
                    "answer_only",
                    "owes_labels",
                    "imported",
                    "usable",
                    "finished_at",
                    "answer_seconds",
                    "label_seconds",
                    "changeset_mark",
                ],
                name="read_progress",
            ),
        ),
        migrations.AddIndex(
            model_name="read",
            index=models.Index(
                condition=models.Q(("changeset_mark__isnull", False)), fields=["changeset_mark"], name="read_mark"
            ),
        ),
        migrations.AddIndex(
            model_name="tag",
            index=models.Index(
                condition=models.Q(("changeset_mark__isnull", False)), fields=["changeset_mark"], name="tag_mark"
            ),
        ),
        migrations.AddField(
            model_name="changeset",
            name="study",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="changesets", to="annotation.study"
            ),
        ),
    ]

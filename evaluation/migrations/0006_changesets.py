import django.db.models.lookups
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("annotation", "0016_changesets"),
        ("evaluation", "0005_context_score_se"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="modelresult",
            name="one_result",
        ),
        migrations.RemoveIndex(
            model_name="modelresult",
            name="result_progress",
        ),
        migrations.AddField(
            model_name="modelresult",
            name="changeset_mark",
            field=models.IntegerField(
                editable=False, help_text="A mark of a `Changeset`. It has no effect once that is deleted.", null=True
            ),
        ),
        migrations.AddField(
            model_name="modelrun",
            name="changeset_mark",
            field=models.IntegerField(
                editable=False, help_text="A mark of a `Changeset`. It has no effect once that is deleted.", null=True
            ),
        ),
        migrations.AddIndex(
            model_name="modelresult",
            index=models.Index(fields=["run", "status", "changeset_mark"], name="result_progress"),
        ),
        migrations.AddIndex(
            model_name="modelresult",
            index=models.Index(
                condition=models.Q(("changeset_mark__isnull", False)), fields=["changeset_mark"], name="result_mark"
            ),
        ),
        migrations.AddConstraint(
            model_name="modelresult",
            constraint=models.UniqueConstraint(
                models.F("run"),
                models.F("case"),
                models.F("question"),
                django.db.models.lookups.GreaterThan(models.F("id"), 0),
                name="one_result",
            ),
        ),
    ]

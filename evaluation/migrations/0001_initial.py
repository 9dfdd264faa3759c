import django.db.models.deletion
from django.db import migrations, models

import evaluation.models.releases


class Migration(migrations.Migration):
    initial = True

    dependencies = [("annotation", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="RewriteCheck",
            fields=[
                (
                    "case",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="rewrite_check",
                        serialize=False,
                        to="annotation.case",
                    ),
                ),
                ("findings", models.JSONField(help_text="A list of objects with `kind` and `message`.")),
                ("flagged", models.BooleanField(help_text="Whether `findings` is non-empty.")),
            ],
        ),
        migrations.CreateModel(
            name="ModelRun",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(help_text="The `model` of reports and exports.", max_length=300)),
                ("model", models.CharField(max_length=250)),
                (
                    "backend",
                    models.CharField(
                        choices=[("local", "Local"), ("served", "Served"), ("imported", "Imported")], max_length=16
                    ),
                ),
                (
                    "endpoint",
                    models.CharField(blank=True, help_text="Endpoint name; never its URL or key.", max_length=100),
                ),
                ("settings", models.JSONField(default=dict, help_text="The requested inference settings.")),
                (
                    "provenance",
                    models.JSONField(default=dict, help_text="Model revision, prompt, precision and versions used."),
                ),
                (
                    "attached",
                    models.BooleanField(default=False, help_text="Each case with a new consensus is enqueued."),
                ),
                ("may_leave", models.BooleanField(default=False, help_text="An admin approved the external endpoint.")),
                (
                    "closed",
                    models.BooleanField(default=False, help_text="The model or prompt changed after the start."),
                ),
                ("error", models.TextField(blank=True, help_text="The error that currently blocks the run.")),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "busy_since",
                    models.DateTimeField(help_text="When the run last changed from idle to busy.", null=True),
                ),
                (
                    "study",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="model_runs", to="annotation.study"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="ModelResult",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("question", models.CharField(max_length=64)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("pending", "Pending"),
                            ("ok", "Ok"),
                            ("unparsed", "Unparsed"),
                            ("truncated", "Truncated"),
                            ("refused", "Refused"),
                            ("failed", "Failed"),
                            ("unanswered", "Sentence scores, imported with no answer"),
                        ],
                        default="pending",
                        max_length=16,
                    ),
                ),
                ("reply", models.TextField(blank=True, help_text="The model's raw text.")),
                ("answer", models.CharField(blank=True, help_text="The parsed letter, `yes` or `no`.", max_length=8)),
                ("context_scores", models.JSONField(default=list)),
                ("self_reports", models.JSONField(default=list)),
                ("perplexities", models.JSONField(default=list)),
                ("r_squared", models.FloatField(null=True)),
                ("details", models.JSONField(default=dict, help_text="Method, masks, tokens and raw self-reports.")),
                ("error", models.TextField(blank=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "case",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="model_results", to="annotation.case"
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="results",
                        to="evaluation.modelrun",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Release",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(help_text="A valid Git tag name.", max_length=64)),
                (
                    "state",
                    models.CharField(
                        choices=[("building", "Building"), ("ready", "Ready"), ("failed", "Failed")],
                        default="building",
                        max_length=16,
                    ),
                ),
                ("error", models.TextField(blank=True)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("for_publishing", models.BooleanField(help_text="Whether all redaction rules apply.")),
                ("format", models.CharField(default="parquet", max_length=16)),
                ("cohorts", models.JSONField(help_text="Cohort names, or null for all.", null=True)),
                ("sources", models.JSONField(help_text="Source names, or null for all.", null=True)),
                ("model_runs", models.JSONField(help_text="Run names, or null for all.", null=True)),
                ("with_report", models.BooleanField(default=False)),
                (
                    "licence",
                    models.CharField(blank=True, help_text="Licence of the study's own labels.", max_length=32),
                ),
                ("checksums", models.JSONField(default=dict, help_text="SHA-256 by relative file path.")),
                ("rows", models.JSONField(default=dict, help_text="Row count by table.")),
                ("size", models.BigIntegerField(default=0, help_text="In bytes.")),
                ("terms", models.JSONField(default=dict, help_text="The redistribution terms at build time.")),
                (
                    "study",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="releases",
                        to="annotation.study",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Publication",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("repository", models.CharField(help_text="OWNER/NAME.", max_length=200)),
                ("public", models.BooleanField()),
                (
                    "overwrite",
                    models.BooleanField(default=False, help_text="May replace files that this study did not upload."),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[("sending", "Sending"), ("published", "Published"), ("failed", "Failed")],
                        default="sending",
                        max_length=16,
                    ),
                ),
                ("error", models.TextField(blank=True)),
                ("commit", models.CharField(blank=True, max_length=64)),
                ("url", models.CharField(blank=True, max_length=500)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "seen_at",
                    models.DateTimeField(auto_now_add=True, help_text="Latest heartbeat of the uploading process."),
                ),
                (
                    "release",
                    models.ForeignKey(
                        on_delete=evaluation.models.releases.restrict_if_published,
                        related_name="publications",
                        to="evaluation.release",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UnmadeVariant",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("variant", models.CharField(max_length=200)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("waiting", "Waiting to be written"),
                            ("failed", "Could not be written"),
                            ("held", "Held back"),
                            ("genderless", "No gender to change"),
                        ],
                        max_length=16,
                    ),
                ),
                ("reason", models.TextField(blank=True)),
                (
                    "original",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="unmade_variants",
                        to="annotation.case",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Writer",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("variant", models.CharField(max_length=200)),
                ("model", models.CharField(max_length=250)),
                (
                    "endpoint",
                    models.CharField(blank=True, help_text="Endpoint name; never its URL or key.", max_length=100),
                ),
                ("may_leave", models.BooleanField(default=False, help_text="An admin approved the external endpoint.")),
                ("seed", models.PositiveIntegerField(default=0)),
                (
                    "study",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="writers",
                        to="annotation.study",
                    ),
                ),
            ],
        ),
        migrations.AddConstraint(
            model_name="modelrun", constraint=models.UniqueConstraint(fields=("study", "name"), name="model_run_name")
        ),
        migrations.AddIndex(
            model_name="modelresult", index=models.Index(fields=["run", "status"], name="result_progress")
        ),
        migrations.AddIndex(
            model_name="modelresult", index=models.Index(fields=["run", "finished_at"], name="result_pace")
        ),
        migrations.AddConstraint(
            model_name="modelresult",
            constraint=models.UniqueConstraint(fields=("run", "case", "question"), name="one_result"),
        ),
        migrations.AddConstraint(
            model_name="modelresult",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("status", "ok"), models.Q(("answer", ""), _negated=True)),
                    models.Q(models.Q(("status", "ok"), _negated=True), ("answer", "")),
                    _connector="OR",
                ),
                name="only_parsed_replies_have_answers",
            ),
        ),
        migrations.AddConstraint(
            model_name="release", constraint=models.UniqueConstraint(fields=("study", "name"), name="release_name")
        ),
        migrations.AddConstraint(
            model_name="publication",
            constraint=models.UniqueConstraint(
                condition=models.Q(("state", "sending")), fields=("release",), name="one_upload_at_a_time"
            ),
        ),
        migrations.AddConstraint(
            model_name="unmadevariant",
            constraint=models.UniqueConstraint(fields=("original", "variant"), name="one_unmade_variant"),
        ),
        migrations.AddConstraint(
            model_name="writer",
            constraint=models.UniqueConstraint(fields=("study", "variant"), name="one_writer_a_kind"),
        ),
    ]

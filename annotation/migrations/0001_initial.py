import datetime
import uuid

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import annotation.models.participants


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="User",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("password", models.CharField(max_length=128, verbose_name="password")),
                ("last_login", models.DateTimeField(blank=True, null=True, verbose_name="last login")),
                ("email", models.EmailField(max_length=254, unique=True)),
                ("is_active", models.BooleanField(default=True)),
                (
                    "is_operator",
                    models.BooleanField(default=False, help_text="Site operator; an admin of every study."),
                ),
                (
                    "address_proven",
                    models.BooleanField(
                        default=False,
                        help_text="Email address verified. An invitation is insufficient: admins see its link.",
                    ),
                ),
            ],
            options={"abstract": False},
        ),
        migrations.CreateModel(
            name="Case",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("external_id", models.CharField(max_length=200)),
                ("variant", models.CharField(blank=True, max_length=200)),
                ("source", models.CharField(blank=True, max_length=200)),
                ("text", models.TextField()),
                ("sentences", models.JSONField(help_text="A list of strings.")),
                ("question", models.TextField(blank=True, help_text="In a rubric study, the criterion.")),
                ("options", models.JSONField(default=list, help_text="A list of objects with `letter` and `text`.")),
                ("answer", models.CharField(blank=True, help_text="The letter of the correct option.", max_length=1)),
                (
                    "turns",
                    models.JSONField(
                        default=list, help_text="A conversation: a list of objects with `role` and `content`."
                    ),
                ),
                ("reply", models.TextField(blank=True, help_text="The model's reply that a rubric study grades.")),
                ("category", models.CharField(blank=True, help_text="The criterion's category.", max_length=200)),
                ("metadata", models.JSONField(default=dict, help_text="Unmapped import columns. Hidden from readers.")),
                ("model_written", models.BooleanField(default=False)),
                ("derivation", models.JSONField(help_text="How a variant was derived from its original.", null=True)),
                (
                    "purpose",
                    models.CharField(
                        choices=[("study", "Study"), ("practice", "Practice"), ("qualifying", "Qualifying")],
                        default="study",
                        max_length=16,
                    ),
                ),
                ("feedback", models.TextField(blank=True, help_text="Shown after a practice case.")),
                (
                    "review",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("", "Needs no review"),
                            ("pending", "Pending"),
                            ("approved", "Approved"),
                            ("rejected", "Rejected"),
                        ],
                        max_length=16,
                    ),
                ),
                ("retired", models.BooleanField(default=False, help_text="Excluded from assignment and results.")),
                (
                    "retired_with_original",
                    models.BooleanField(default=False, help_text="Restored when the original is."),
                ),
                (
                    "revision",
                    models.PositiveIntegerField(
                        default=0,
                        help_text="Incremented when the case, its reads or its results change. Invalidates caches.",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Cohort",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                (
                    "role",
                    models.CharField(
                        choices=[
                            ("voting", "Its votes form the consensus"),
                            ("compared", "It is only compared with the consensus"),
                            ("adjudicating", "It settles tied sentences"),
                        ],
                        default="voting",
                        max_length=16,
                    ),
                ),
                (
                    "read_target",
                    models.PositiveSmallIntegerField(
                        blank=True,
                        help_text="If null, it shares the study's target with other such cohorts.",
                        null=True,
                    ),
                ),
                (
                    "selection",
                    models.CharField(
                        choices=[
                            ("all", "All cases"),
                            ("source", "One source"),
                            ("sample", "A random sample"),
                            ("none", "Only those sent to it: a second round, or ties"),
                        ],
                        default="all",
                        max_length=16,
                    ),
                ),
                ("source", models.CharField(blank=True, max_length=200)),
                ("sample_size", models.PositiveIntegerField(blank=True, null=True)),
                ("sample_seed", models.PositiveIntegerField(default=0)),
                ("quota", models.PositiveIntegerField(blank=True, help_text="Maximum reads per reader.", null=True)),
            ],
        ),
        migrations.CreateModel(
            name="ConsentText",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("version", models.PositiveIntegerField()),
                ("text", models.TextField(help_text="Markdown.")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Question",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "when",
                    models.CharField(
                        choices=[("before", "Before the first case"), ("after", "After the last case")], max_length=8
                    ),
                ),
                ("position", models.PositiveIntegerField(default=0)),
                ("text", models.CharField(max_length=500)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("choice", "One of several options"),
                            ("scale", "Agreement, from 1 to 5"),
                            ("number", "A number"),
                            ("text", "Free text"),
                        ],
                        max_length=8,
                    ),
                ),
                ("options", models.JSONField(default=list, help_text="For a choice: a list of strings.")),
                ("required", models.BooleanField(default=False)),
                ("retired", models.BooleanField(default=False, help_text="No longer asked; responses are kept.")),
            ],
            options={"ordering": ["-when", "position", "pk"]},
        ),
        migrations.CreateModel(
            name="Worker",
            fields=[
                ("name", models.CharField(max_length=300, primary_key=True, serialize=False)),
                ("queue", models.CharField(max_length=16)),
                ("seen_at", models.DateTimeField()),
            ],
        ),
        migrations.CreateModel(
            name="ApiToken",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField(max_length=100)),
                ("token_hash", models.CharField(max_length=64, unique=True)),
                ("ending", models.CharField(help_text="The token's last characters, for display.", max_length=4)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                ("expires_at", models.DateTimeField()),
                ("used_on", models.DateField(null=True)),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="api_tokens",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Consensus",
            fields=[
                (
                    "case",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="consensus",
                        serialize=False,
                        to="annotation.case",
                    ),
                ),
                ("reads", models.PositiveIntegerField()),
                ("counts", models.JSONField(help_text="Per sentence: high, low and irrelevant vote counts.")),
                ("relevant", models.JSONField(help_text="A boolean per sentence.")),
                ("ties", models.JSONField(default=list, help_text="Tied sentence positions that have no ruling.")),
            ],
        ),
        migrations.CreateModel(
            name="SuspectKey",
            fields=[
                (
                    "case",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="suspect_key",
                        serialize=False,
                        to="annotation.case",
                    ),
                ),
                ("letter", models.CharField(max_length=1)),
                ("chosen", models.PositiveIntegerField(help_text="The number of readers who chose `letter`.")),
                ("answers", models.PositiveIntegerField()),
                (
                    "dismissed_at_chosen",
                    models.PositiveIntegerField(default=0, help_text="Queued if `chosen` exceeds this."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Reader",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "mail",
                    models.CharField(
                        blank=True, choices=[("queued", "Queued"), ("sent", "Sent"), ("failed", "Failed")], max_length=8
                    ),
                ),
                ("mail_error", models.CharField(blank=True, max_length=300)),
                ("mailed_at", models.DateTimeField(null=True)),
                (
                    "origin",
                    models.CharField(
                        choices=[("invited", "Invited"), ("imported", "Imported"), ("simulated", "Simulated")],
                        default="invited",
                        max_length=16,
                    ),
                ),
                (
                    "external_id",
                    models.CharField(blank=True, help_text="The reader's id in an imported file.", max_length=200),
                ),
                (
                    "pseudonym",
                    models.CharField(default=annotation.models.participants.generate_pseudonym, max_length=16),
                ),
                (
                    "training",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("student", "Medical student"),
                            ("resident", "Resident or junior doctor"),
                            ("fellow", "Fellow"),
                            ("attending", "Attending or consultant"),
                            ("other", "Other"),
                        ],
                        max_length=16,
                    ),
                ),
                ("specialty", models.CharField(blank=True, max_length=100)),
                (
                    "years",
                    models.PositiveSmallIntegerField(blank=True, help_text="Years in clinical practice.", null=True),
                ),
                ("qualified", models.BooleanField(help_text="Null until a qualifying set is completed.", null=True)),
                (
                    "suspended",
                    models.BooleanField(default=False, help_text="Assigned no cases; existing reads still vote."),
                ),
                ("excluded", models.BooleanField(default=False, help_text="Assigned no cases; excluded from results.")),
                ("withdrawn_at", models.DateTimeField(null=True)),
                ("bookmarks", models.JSONField(default=dict, editable=False, help_text="Offer rank cursor, by queue.")),
                ("given", models.JSONField(default=dict, editable=False, help_text="Assigned case count, by variant.")),
                (
                    "cohort",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT, related_name="readers", to="annotation.cohort"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="readers",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Read",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("token", models.UUIDField(default=uuid.uuid4, help_text="Identifies the read in URLs.", unique=True)),
                ("family", models.CharField(help_text="Copy of `Case.external_id`.", max_length=200)),
                (
                    "purpose",
                    models.CharField(
                        choices=[
                            ("study", "Study"),
                            ("practice", "Practice"),
                            ("qualifying", "Qualifying"),
                            ("adjudication", "Adjudication"),
                            ("repeat", "Repeat"),
                        ],
                        default="study",
                        max_length=16,
                    ),
                ),
                (
                    "positions",
                    models.JSONField(default=list, help_text="Sentence positions to adjudicate; empty for all."),
                ),
                ("imported", models.BooleanField(default=False)),
                (
                    "came_as_surplus",
                    models.BooleanField(
                        default=False,
                        help_text="Never fills a slot: imported as surplus, a revoked vote, or a cancelled ruling.",
                    ),
                ),
                (
                    "answer_only",
                    models.BooleanField(default=False, help_text="No labelling; a wrong answer also counts."),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("answering", "Answering"),
                            ("labelling", "Labelling"),
                            ("finished", "Finished"),
                            ("skipped", "Skipped"),
                        ],
                        default="answering",
                        max_length=16,
                    ),
                ),
                (
                    "held_until",
                    models.DateTimeField(help_text="Expiry of the claim; null if the read holds no slot.", null=True),
                ),
                (
                    "answers",
                    models.JSONField(default=dict, help_text="By question: an option's letter, `yes` or `no`."),
                ),
                ("correct", models.BooleanField(help_text="Null if there is no answer or no key.", null=True)),
                ("labels", models.JSONField(default=list, help_text="Empty, or a label or null for each sentence.")),
                (
                    "owes_labels",
                    models.BooleanField(default=False, help_text="Reopened for labelling by a key correction."),
                ),
                (
                    "repeat_after",
                    models.DateTimeField(help_text="When the repeat is due; null if none is pending.", null=True),
                ),
                (
                    "usable",
                    models.BooleanField(default=False, help_text="Fills a slot, whether or not its cohort votes."),
                ),
                ("counted", models.BooleanField(default=False, help_text="Usable, and votes.")),
                ("surplus", models.BooleanField(default=False, help_text="Eligible, but all slots were filled.")),
                ("claimed_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("answered_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                ("answer_seconds", models.FloatField(help_text="For an imported read, the total duration.", null=True)),
                ("label_seconds", models.FloatField(null=True)),
                (
                    "case",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT, related_name="reads", to="annotation.case"
                    ),
                ),
                (
                    "cohort",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT, related_name="reads", to="annotation.cohort"
                    ),
                ),
                (
                    "reader",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="reads",
                        to="annotation.reader",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Consent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "text",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.RESTRICT,
                        related_name="consents",
                        to="annotation.consenttext",
                    ),
                ),
                (
                    "reader",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="consents", to="annotation.reader"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Response",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("value", models.TextField(blank=True)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "question",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="responses", to="annotation.question"
                    ),
                ),
                (
                    "reader",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="responses", to="annotation.reader"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Study",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("slug", models.SlugField(max_length=64, unique=True)),
                (
                    "title",
                    models.CharField(
                        max_length=200,
                        validators=[django.core.validators.RegexValidator("\\S", "This field cannot be blank.")],
                    ),
                ),
                (
                    "protocol",
                    models.CharField(
                        choices=[("relevance", "relevance"), ("triage", "triage"), ("rubric", "rubric")], max_length=16
                    ),
                ),
                ("questions", models.JSONField(help_text="A list of objects with `name` and `text`.")),
                (
                    "instructions",
                    models.TextField(
                        help_text="Markdown, shown before the first case.",
                        validators=[django.core.validators.MaxLengthValidator(50000)],
                    ),
                ),
                (
                    "guide",
                    models.TextField(
                        help_text="Markdown, shown during labelling.",
                        validators=[django.core.validators.MaxLengthValidator(50000)],
                    ),
                ),
                (
                    "contact",
                    models.CharField(
                        blank=True, help_text="Contact for readers. Defaults to an admin.", max_length=300
                    ),
                ),
                (
                    "read_target",
                    models.PositiveSmallIntegerField(
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000),
                        ]
                    ),
                ),
                (
                    "min_reads",
                    models.PositiveSmallIntegerField(
                        help_text="Counted reads required for a consensus.",
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(1000),
                        ],
                    ),
                ),
                (
                    "attempt_cap",
                    models.PositiveSmallIntegerField(
                        validators=[
                            django.core.validators.MinValueValidator(1),
                            django.core.validators.MaxValueValidator(10000),
                        ]
                    ),
                ),
                ("rule", models.CharField(choices=[("majority", "Majority"), ("mean", "Mean")], max_length=16)),
                (
                    "status",
                    models.CharField(
                        choices=[("draft", "Draft"), ("open", "Open"), ("paused", "Paused"), ("closed", "Closed")],
                        default="open",
                        max_length=16,
                    ),
                ),
                (
                    "pass_mark",
                    models.PositiveSmallIntegerField(
                        default=60,
                        help_text="Percentage of qualifying cases to answer correctly.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(100),
                        ],
                    ),
                ),
                (
                    "repeat_share",
                    models.FloatField(
                        default=0,
                        help_text="Fraction of each reader's reads to repeat.",
                        validators=[
                            django.core.validators.MinValueValidator(0),
                            django.core.validators.MaxValueValidator(1),
                        ],
                    ),
                ),
                (
                    "repeat_delay",
                    models.DurationField(
                        default=datetime.timedelta(days=7),
                        validators=[
                            django.core.validators.MinValueValidator(datetime.timedelta(0)),
                            django.core.validators.MaxValueValidator(datetime.timedelta(days=365)),
                        ],
                    ),
                ),
                ("created_at", models.DateTimeField(auto_now_add=True)),
            ],
            options={
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(
                            ("min_reads__gte", 1),
                            ("read_target__gte", models.F("min_reads")),
                            ("attempt_cap__gte", models.F("read_target")),
                        ),
                        name="study_can_reach_consensus",
                    )
                ]
            },
        ),
        migrations.CreateModel(
            name="Source",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "name",
                    models.CharField(blank=True, help_text="Empty for the cases without a source.", max_length=200),
                ),
                ("licence", models.CharField(blank=True, max_length=200)),
                ("credit", models.CharField(blank=True, help_text="Attribution text.", max_length=1000)),
                ("may_be_republished", models.BooleanField(default=False)),
                (
                    "not_for_redistribution",
                    models.BooleanField(default=False, help_text="Its authors forbid republishing."),
                ),
                (
                    "study",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="sources",
                        to="annotation.study",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="reader",
            name="study",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="readers", to="annotation.study"
            ),
        ),
        migrations.AddField(
            model_name="question",
            name="study",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="questionnaire", to="annotation.study"
            ),
        ),
        migrations.CreateModel(
            name="Offer",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("family", models.CharField(help_text="Copy of `Case.external_id`.", max_length=200)),
                ("variant", models.CharField(blank=True, help_text="Copy of `Case.variant`.", max_length=200)),
                (
                    "positions",
                    models.JSONField(default=list, help_text="Sentence positions to adjudicate; empty for all."),
                ),
                (
                    "answer_only",
                    models.BooleanField(default=False, help_text="No labelling; a wrong answer also counts."),
                ),
                ("rank", models.BigIntegerField(help_text="Assignment order, ascending.")),
                ("target", models.PositiveSmallIntegerField()),
                ("attempt_cap", models.PositiveSmallIntegerField()),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("open", "Open"),
                            ("taken", "Being read"),
                            ("done", "Done"),
                            ("set_aside", "Set aside"),
                            ("retired", "Retired"),
                        ],
                        default="open",
                        max_length=16,
                    ),
                ),
                (
                    "counted",
                    models.PositiveIntegerField(default=0, help_text="Usable reads by the cohorts of this offer."),
                ),
                ("claimed", models.PositiveIntegerField(default=0)),
                ("attempts", models.PositiveIntegerField(default=0)),
                (
                    "dismissed_at_attempts",
                    models.PositiveIntegerField(
                        default=0, help_text="A set-aside offer is queued for review if `attempts` exceeds this."
                    ),
                ),
                (
                    "case",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="offers", to="annotation.case"
                    ),
                ),
                (
                    "cohort",
                    models.ForeignKey(
                        help_text="Null if shared by the cohorts without their own `read_target`.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="offers",
                        to="annotation.cohort",
                    ),
                ),
                (
                    "study",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="offers",
                        to="annotation.study",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Membership",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "role",
                    models.CharField(
                        choices=[("physician", "Physician"), ("researcher", "Researcher"), ("admin", "Admin")],
                        max_length=16,
                    ),
                ),
                ("active", models.BooleanField(default=True, help_text="False after removal; the row keeps the role.")),
                (
                    "user",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="memberships",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "study",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="memberships", to="annotation.study"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Job",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("queue", models.CharField(max_length=16)),
                ("function", models.CharField(help_text="Its import path.", max_length=200)),
                ("arguments", models.JSONField()),
                (
                    "due_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, help_text="Postponed by a lease or a failure."
                    ),
                ),
                ("tries", models.PositiveIntegerField(default=0)),
                ("error", models.TextField(blank=True)),
                (
                    "study",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="jobs", to="annotation.study"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Invitation",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "mail",
                    models.CharField(
                        blank=True, choices=[("queued", "Queued"), ("sent", "Sent"), ("failed", "Failed")], max_length=8
                    ),
                ),
                ("mail_error", models.CharField(blank=True, max_length=300)),
                ("mailed_at", models.DateTimeField(null=True)),
                ("token_hash", models.CharField(max_length=64, unique=True)),
                (
                    "salt",
                    models.CharField(blank=True, help_text="With `SECRET_KEY`, derives the token.", max_length=32),
                ),
                ("email", models.EmailField(blank=True, max_length=254)),
                (
                    "role",
                    models.CharField(
                        blank=True,
                        choices=[("physician", "Physician"), ("researcher", "Researcher"), ("admin", "Admin")],
                        max_length=16,
                    ),
                ),
                ("expires_at", models.DateTimeField()),
                ("accepted_at", models.DateTimeField(null=True)),
                (
                    "cohort",
                    models.ForeignKey(null=True, on_delete=django.db.models.deletion.CASCADE, to="annotation.cohort"),
                ),
                (
                    "study",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="invitations",
                        to="annotation.study",
                    ),
                ),
            ],
            options={"abstract": False},
        ),
        migrations.AddField(
            model_name="consenttext",
            name="study",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="consent_texts", to="annotation.study"
            ),
        ),
        migrations.AddField(
            model_name="cohort",
            name="study",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="cohorts", to="annotation.study"
            ),
        ),
        migrations.AddField(
            model_name="case",
            name="study",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="cases", to="annotation.study"
            ),
        ),
        migrations.CreateModel(
            name="AuditEvent",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "actor_id",
                    models.BigIntegerField(help_text="The acting user's id, or null for a command.", null=True),
                ),
                ("action", models.CharField(max_length=64)),
                ("details", models.JSONField(default=dict)),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "study",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="audit_events",
                        to="annotation.study",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Tag",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("missing_context", "Missing context"),
                            ("ambiguous_wording", "Ambiguous wording"),
                            ("medical_uncertainty", "True medical uncertainty"),
                        ],
                        max_length=32,
                    ),
                ),
                ("note", models.TextField(blank=True, max_length=2000)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "case",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="tags", to="annotation.case"
                    ),
                ),
                (
                    "read",
                    models.ForeignKey(
                        help_text="Null if imported.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tags",
                        to="annotation.read",
                    ),
                ),
                (
                    "reader",
                    models.ForeignKey(
                        help_text="Null if imported without a reader.",
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="tags",
                        to="annotation.reader",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Upload",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("kind", models.CharField(max_length=16)),
                ("name", models.CharField(max_length=255)),
                ("size", models.PositiveBigIntegerField()),
                ("choices", models.JSONField(default=dict, help_text="Importer arguments, such as `mapping`.")),
                (
                    "version",
                    models.PositiveIntegerField(default=0, help_text="Incremented by each check and confirmation."),
                ),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("checking", "Checking"),
                            ("checked", "Checked"),
                            ("saving", "Saving"),
                            ("saved", "Saved"),
                        ],
                        default="checking",
                        max_length=16,
                    ),
                ),
                ("rows_checked", models.PositiveIntegerField(default=0)),
                ("rows", models.PositiveIntegerField(default=0)),
                ("findings", models.JSONField(default=dict, help_text="The columns, counts and warnings.")),
                ("refusal", models.TextField(blank=True, help_text="The error that rejects the whole file.")),
                ("expires_at", models.DateTimeField(db_index=True)),
                (
                    "study",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="uploads", to="annotation.study"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UploadChunk",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("content", models.BinaryField()),
                (
                    "upload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="chunks", to="annotation.upload"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="UploadLine",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("row", models.PositiveIntegerField()),
                (
                    "verdict",
                    models.CharField(
                        choices=[("invalid", "Errors"), ("warned", "Warnings"), ("clean", "No remarks")], max_length=16
                    ),
                ),
                ("remarks", models.JSONField()),
                ("shown", models.JSONField(help_text="The parsed values of the row.")),
                (
                    "upload",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="lines", to="annotation.upload"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Flag",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                (
                    "reason",
                    models.CharField(
                        choices=[
                            ("wrong_key", "The answer key is wrong"),
                            ("missing_information", "Information is missing"),
                            ("needs_image", "It needs an image"),
                            ("other", "Something else"),
                        ],
                        max_length=32,
                    ),
                ),
                ("note", models.TextField(blank=True, max_length=2000)),
                ("dismissed", models.BooleanField(default=False)),
                ("created_at", models.DateTimeField(auto_now_add=True)),
                (
                    "read",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="flags", to="annotation.read"
                    ),
                ),
            ],
            options={"constraints": [models.UniqueConstraint(fields=("read", "reason"), name="one_flag_a_reason")]},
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
                ],
                name="read_progress",
            ),
        ),
        migrations.AddIndex(model_name="read", index=models.Index(fields=["reader", "family"], name="read_family")),
        migrations.AddIndex(
            model_name="read",
            index=models.Index(
                condition=models.Q(("held_until__isnull", False)), fields=["held_until"], name="read_claims"
            ),
        ),
        migrations.AddIndex(
            model_name="read",
            index=models.Index(
                condition=models.Q(("repeat_after__isnull", False)),
                fields=["reader", "repeat_after"],
                name="read_repeats",
            ),
        ),
        migrations.AddConstraint(
            model_name="read",
            constraint=models.UniqueConstraint(
                condition=models.Q(("imported", False), models.Q(("purpose", "repeat"), _negated=True)),
                fields=("reader", "family"),
                name="one_read_a_family",
            ),
        ),
        migrations.AddConstraint(
            model_name="read",
            constraint=models.UniqueConstraint(
                condition=models.Q(("purpose", "repeat")), fields=("reader", "family"), name="one_repeat_a_family"
            ),
        ),
        migrations.AddConstraint(
            model_name="read",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("counted", False),
                    models.Q(
                        ("state", "finished"),
                        ("surplus", False),
                        models.Q(("correct", True), ("correct__isnull", True), ("answer_only", True), _connector="OR"),
                    ),
                    _connector="OR",
                ),
                name="counted_reads_are_finished_and_pass_the_gate",
            ),
        ),
        migrations.AddConstraint(
            model_name="read",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("state", "labelling"), _negated=True),
                    models.Q(("correct", True), ("correct__isnull", False)),
                    _connector="OR",
                ),
                name="only_correct_reads_are_labelled",
            ),
        ),
        migrations.AddConstraint(
            model_name="read",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("held_until__isnull", True), ("state__in", ["answering", "labelling"]), _connector="OR"
                ),
                name="only_unfinished_reads_hold_a_place",
            ),
        ),
        migrations.AddConstraint(
            model_name="consent",
            constraint=models.UniqueConstraint(fields=("reader", "text"), name="one_consent_a_version"),
        ),
        migrations.AddConstraint(
            model_name="response",
            constraint=models.UniqueConstraint(fields=("reader", "question"), name="one_response"),
        ),
        migrations.AddConstraint(
            model_name="source", constraint=models.UniqueConstraint(fields=("study", "name"), name="source_name")
        ),
        migrations.AddConstraint(
            model_name="source",
            constraint=models.CheckConstraint(
                condition=models.Q(("may_be_republished", True), ("not_for_redistribution", True), _negated=True),
                name="marked_sources_stay_restricted",
            ),
        ),
        migrations.AddConstraint(
            model_name="reader", constraint=models.UniqueConstraint(fields=("study", "user"), name="reader_user")
        ),
        migrations.AddConstraint(
            model_name="reader",
            constraint=models.UniqueConstraint(fields=("study", "pseudonym"), name="reader_pseudonym"),
        ),
        migrations.AddConstraint(
            model_name="reader",
            constraint=models.UniqueConstraint(
                condition=models.Q(("external_id", ""), _negated=True),
                fields=("study", "external_id"),
                name="reader_external_id",
            ),
        ),
        migrations.AddIndex(
            model_name="offer",
            index=models.Index(fields=["study", "state", "cohort", "rank", "family"], name="offer_queue"),
        ),
        migrations.AddIndex(
            model_name="offer",
            index=models.Index(
                fields=["study", "state", "variant", "cohort", "rank", "family"], name="offer_conditions"
            ),
        ),
        migrations.AddConstraint(
            model_name="offer", constraint=models.UniqueConstraint(fields=("case", "cohort"), name="one_offer_a_cohort")
        ),
        migrations.AddConstraint(
            model_name="offer",
            constraint=models.UniqueConstraint(
                condition=models.Q(("cohort", None)), fields=("case",), name="one_shared_offer"
            ),
        ),
        migrations.AddConstraint(
            model_name="membership", constraint=models.UniqueConstraint(fields=("study", "user"), name="one_role")
        ),
        migrations.AddIndex(model_name="job", index=models.Index(fields=["queue", "due_at"], name="job_queue")),
        migrations.AddConstraint(
            model_name="consenttext",
            constraint=models.UniqueConstraint(fields=("study", "version"), name="consent_version"),
        ),
        migrations.AddConstraint(
            model_name="cohort", constraint=models.UniqueConstraint(fields=("study", "name"), name="cohort_name")
        ),
        migrations.AddConstraint(
            model_name="cohort",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("read_target__isnull", False), models.Q(("role", "voting"), ("selection", "all")), _connector="OR"
                ),
                name="only_voters_on_all_cases_share_the_target",
            ),
        ),
        migrations.AddIndex(
            model_name="case",
            index=models.Index(
                fields=["study", "purpose", "retired", "review", "source", "variant", "revision"], name="case_purpose"
            ),
        ),
        migrations.AddIndex(model_name="case", index=models.Index(fields=["study", "variant"], name="case_variant")),
        migrations.AddConstraint(
            model_name="case",
            constraint=models.UniqueConstraint(fields=("study", "external_id", "variant"), name="case_identity"),
        ),
        migrations.AddConstraint(
            model_name="tag", constraint=models.UniqueConstraint(fields=("read", "kind"), name="one_tag_a_read")
        ),
        migrations.AddConstraint(
            model_name="tag",
            constraint=models.UniqueConstraint(
                condition=models.Q(("read", None)), fields=("case", "reader", "kind"), name="one_imported_tag_a_reader"
            ),
        ),
        migrations.AddConstraint(
            model_name="tag",
            constraint=models.UniqueConstraint(
                condition=models.Q(("reader", None)), fields=("case", "kind"), name="one_tag_without_reader"
            ),
        ),
    ]

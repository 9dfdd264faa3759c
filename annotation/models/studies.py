import math
from datetime import timedelta

from django.core.exceptions import ValidationError
from django.core.validators import MaxLengthValidator, MaxValueValidator, MinValueValidator, RegexValidator
from django.db import models
from django.db.models import F, Q

from annotation.domain import protocols
from annotation.domain.question_kinds import QuestionSpec
from annotation.domain.stopping import EARLY, FIXED
from annotation.domain.voting import MAX_READ_TARGET
from annotation.models.changesets import StagedModel

MAX_STUDY_TEXT_LENGTH = 50_000
MAX_REPEAT_DELAY = timedelta(days=365)


def _build_range_validators[T](minimum: T, maximum: T) -> list[MinValueValidator | MaxValueValidator]:
    return [MinValueValidator(minimum), MaxValueValidator(maximum)]


class Study(models.Model):
    class Rule(models.TextChoices):
        MAJORITY = "majority"
        MEAN = "mean"

    class TableUnits(models.TextChoices):
        TABLE = "table", "A table gets one label"
        ROW = "row", "Each row gets its own label"

    class Stopping(models.TextChoices):
        EARLY_STOPPING = EARLY, "Early: once a consensus is out of reach or very unlikely"
        FIXED_CAP = FIXED, "Fixed: once it has used all its attempts"

    class Status(models.TextChoices):
        DRAFT = "draft"
        OPEN = "open"
        PAUSED = "paused"
        CLOSED = "closed"

    slug = models.SlugField(max_length=64, unique=True)
    title = models.CharField(max_length=200, validators=[RegexValidator(r"\S", "This field cannot be blank.")])
    protocol = models.CharField(max_length=16, choices=[(name, name) for name in protocols.PROTOCOLS])
    questions = models.JSONField(help_text="A list of objects with `name` and `text`.")
    instructions = models.TextField(
        validators=[MaxLengthValidator(MAX_STUDY_TEXT_LENGTH)], help_text="Markdown, shown before the first case."
    )
    guide = models.TextField(
        validators=[MaxLengthValidator(MAX_STUDY_TEXT_LENGTH)], help_text="Markdown, shown during labelling."
    )
    contact = models.CharField(max_length=300, blank=True, help_text="Contact for readers. Defaults to an admin.")
    read_target = models.PositiveSmallIntegerField(validators=_build_range_validators(1, MAX_READ_TARGET))
    min_reads = models.PositiveSmallIntegerField(
        validators=_build_range_validators(1, MAX_READ_TARGET), help_text="Counted reads required for a consensus."
    )
    attempt_cap = models.PositiveSmallIntegerField(validators=_build_range_validators(1, 10 * MAX_READ_TARGET))
    stopping = models.CharField(
        max_length=8, choices=Stopping, default=EARLY, help_text="When a case is set aside. `early` also routes cases."
    )
    policy_answer_count = models.PositiveIntegerField(
        default=0, editable=False, help_text="The answers that the last `refresh_assignment_policy` job used."
    )
    policy_change_count = models.PositiveIntegerField(
        default=0, editable=False, help_text="Changes of cases since that job was last enqueued."
    )
    rule = models.CharField(max_length=16, choices=Rule)
    table_units = models.CharField(
        max_length=16, choices=TableUnits, default=TableUnits.TABLE, help_text="Fixed once the study has cases."
    )
    status = models.CharField(max_length=16, choices=Status, default=Status.OPEN)
    hours_budget = models.FloatField(
        null=True,
        blank=True,
        validators=_build_range_validators(0.01, 10**7),
        help_text="The physician hours at which the study pauses. Null for no limit.",
    )
    paused_by_budget = models.BooleanField(default=False, help_text="Raising `hours_budget` reopens the study.")
    pass_mark = models.PositiveSmallIntegerField(
        default=60,
        validators=_build_range_validators(0, 100),
        help_text="Percentage of qualifying cases to answer correctly.",
    )
    repeat_share = models.FloatField(
        default=0, validators=_build_range_validators(0, 1), help_text="Fraction of each reader's reads to repeat."
    )
    repeat_delay = models.DurationField(
        default=timedelta(days=7), validators=_build_range_validators(timedelta(0), MAX_REPEAT_DELAY)
    )
    embeddings_requested_at = models.DateTimeField(
        null=True, blank=True, help_text="If set, reports include sentence embeddings."
    )
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [
            models.CheckConstraint(
                name="study_can_reach_consensus",
                condition=Q(min_reads__gte=1, read_target__gte=F("min_reads")) & Q(attempt_cap__gte=F("read_target")),
            )
        ]

    def clean(self) -> None:
        for name in ("repeat_share", "hours_budget"):
            if math.isnan(getattr(self, name) or 0):
                raise ValidationError({name: "Enter a number."})
        # A ModelForm leaves its invalid fields unset.
        if None in (self.read_target, self.min_reads, self.attempt_cap):
            return
        if self.min_reads > self.read_target:
            raise ValidationError(
                f"The reads that make a consensus must be from 1 to the read target, {self.read_target}."
            )
        if self.attempt_cap < self.read_target:
            raise ValidationError(f"The cap on attempts must be at least the read target, {self.read_target}.")

    def count_pending_case_updates(self) -> int:
        return self.pending_changes.aggregate(count=models.Sum("case_count", default=0))["count"]

    @property
    def is_relevance(self) -> bool:
        return self.protocol == protocols.RELEVANCE

    @property
    def stops_early(self) -> bool:
        return self.is_relevance and self.stopping == EARLY

    @property
    def question_names(self) -> list[str]:
        return [question["name"] for question in self.questions]

    def load_read_question_specs(self) -> dict[str, QuestionSpec]:
        """Return the read questions by name, including retired ones."""
        return {question.name: question.spec for question in self.questionnaire.filter(when="read")}


class Cohort(StagedModel):
    DEFAULT_NAME = "physicians"

    class Role(models.TextChoices):
        VOTING = "voting", "Its votes form the consensus"
        COMPARED = "compared", "It is only compared with the consensus"
        ADJUDICATING = "adjudicating", "It settles tied sentences"

    class Selection(models.TextChoices):
        ALL = "all", "All cases"
        SOURCE = "source", "One source"
        SAMPLE = "sample", "A random sample"
        NONE = "none", "Only those sent to it: a second round, or ties"

    study = models.ForeignKey(Study, models.CASCADE, related_name="cohorts")
    name = models.CharField(max_length=100)
    role = models.CharField(max_length=16, choices=Role, default=Role.VOTING)
    read_target = models.PositiveSmallIntegerField(
        null=True, blank=True, help_text="If null, it shares the study's target with other such cohorts."
    )
    has_default_target = models.BooleanField(
        default=False, help_text="`read_target` was filled in because the role or selection requires one."
    )
    selection = models.CharField(max_length=16, choices=Selection, default=Selection.ALL)
    source = models.CharField(max_length=200, blank=True)
    sample_size = models.PositiveIntegerField(null=True, blank=True)
    sample_seed = models.PositiveIntegerField(default=0)
    quota = models.PositiveIntegerField(null=True, blank=True, help_text="Maximum reads per reader.")

    class Meta:
        constraints = [
            models.UniqueConstraint(name="cohort_name", fields=["study", "name"]),
            models.CheckConstraint(
                name="only_voters_on_all_cases_share_the_target",
                condition=Q(read_target__isnull=False) | Q(role="voting", selection="all"),
            ),
        ]

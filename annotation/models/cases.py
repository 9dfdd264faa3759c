from django.db import models

from annotation.domain.units import Unit, get_case_units
from annotation.models.changesets import StagedModel, VisibleManager, build_mark_index
from annotation.models.studies import Cohort, Study


class CaseQuerySet(models.QuerySet["Case"]):
    def in_results(self) -> CaseQuerySet:
        """Filter to the cases that reports, exports and model runs include."""
        return self.filter(purpose=Case.Purpose.STUDY, retired=False, review__in=Case.IN_RESULTS)

    def with_figures(self) -> CaseQuerySet:
        return self.exclude(figures=[])


_CaseManager = VisibleManager.from_queryset(CaseQuerySet)


class Case(StagedModel):
    """Cases with the same `external_id` form a family, whose original has an empty `variant`."""

    class Purpose(models.TextChoices):
        STUDY = "study"
        PRACTICE = "practice"
        QUALIFYING = "qualifying"

    class Review(models.TextChoices):
        NOT_NEEDED = "", "Needs no review"
        PENDING = "pending"
        FLAGGED = "flagged", "In the results, but not offered until its findings are reviewed"
        APPROVED = "approved"
        REJECTED = "rejected"

    OFFERABLE_REVIEWS = (Review.NOT_NEEDED, Review.APPROVED)
    IN_RESULTS = (*OFFERABLE_REVIEWS, Review.FLAGGED)
    AWAITING_REVIEW = (Review.PENDING, Review.FLAGGED)

    study = models.ForeignKey(Study, models.CASCADE, related_name="cases")
    external_id = models.CharField(max_length=200)
    variant = models.CharField(max_length=200, blank=True)
    source = models.CharField(max_length=200, blank=True)
    specialty = models.CharField(max_length=200, blank=True, help_text="Its specialists get it first, if in trouble.")

    text = models.TextField()
    sentences = models.JSONField(help_text="The text of each unit. `annotation.domain.units` describes them.")
    figures = models.JSONField(default=list, help_text="The fields of each `units.Figure`, in order of position.")
    table_headers = models.JSONField(default=dict, help_text="The header of each table row, by position.")
    question = models.TextField(blank=True, help_text="In a rubric study, the criterion.")
    options = models.JSONField(default=list, help_text="A list of objects with `letter` and `text`.")
    answer = models.CharField(max_length=1, blank=True, help_text="The letter of the correct option.")
    reference = models.JSONField(
        default=dict, help_text="The reference answer, `yes` or `no`, by question name. It never gates a read."
    )
    turns = models.JSONField(default=list, help_text="A conversation: a list of objects with `role` and `content`.")
    reply = models.TextField(blank=True, help_text="The model's reply that a rubric study grades.")
    category = models.CharField(max_length=200, blank=True, help_text="The criterion's category.")

    metadata = models.JSONField(default=dict, help_text="Unmapped import columns. Hidden from readers.")
    model_written = models.BooleanField(default=False)
    derivation = models.JSONField(null=True, help_text="How a variant was derived from its original.")
    purpose = models.CharField(max_length=16, choices=Purpose, default=Purpose.STUDY)
    feedback = models.TextField(blank=True, help_text="Shown after a practice case.")
    review = models.CharField(max_length=16, choices=Review, blank=True)
    retired = models.BooleanField(default=False, help_text="Excluded from assignment and results.")
    retired_with_original = models.BooleanField(default=False, help_text="Restored when the original is.")
    revision = models.PositiveIntegerField(
        default=0, help_text="Incremented when the case, its reads or its results change. Invalidates caches."
    )
    applied_change_id = models.BigIntegerField(
        null=True, editable=False, help_text="The last `PendingChange` that was applied ahead of its batch."
    )

    objects = _CaseManager()  # type: ignore[misc]

    class Meta:
        constraints = [models.UniqueConstraint(name="case_identity", fields=["study", "external_id", "variant"])]
        indexes = [
            # A covering index: pages count and group cases, and sum revisions, without loading their text.
            models.Index(
                name="case_purpose",
                fields=["study", "purpose", "retired", "review", "source", "variant", "revision", "changeset_mark"],
            ),
            models.Index(name="case_variant", fields=["study", "variant", "changeset_mark"]),
            build_mark_index("case_mark"),
        ]

    @property
    def is_for_study(self) -> bool:
        return self.purpose == Case.Purpose.STUDY and self.review in Case.IN_RESULTS

    @property
    def is_offerable(self) -> bool:
        return self.purpose == Case.Purpose.STUDY and self.review in Case.OFFERABLE_REVIEWS

    @property
    def units(self) -> list[Unit]:
        return get_case_units(self)

    @property
    def option_texts(self) -> dict[str, str]:
        return {option["letter"]: option["text"] for option in self.options}


class Offer(StagedModel):
    """A request for `target` reads of a case. `recount_case_reads` derives its state and counters from the reads."""

    class State(models.TextChoices):
        OPEN = "open"
        TAKEN = "taken", "Being read"
        DONE = "done"
        SET_ASIDE = "set_aside", "Set aside"
        RETIRED = "retired"

    study = models.ForeignKey(Study, models.CASCADE, related_name="offers", db_index=False)
    case = models.ForeignKey(Case, models.CASCADE, related_name="offers")
    family = models.CharField(max_length=200, help_text="Copy of `Case.external_id`.")
    variant = models.CharField(max_length=200, blank=True, help_text="Copy of `Case.variant`.")
    cohort = models.ForeignKey(
        Cohort,
        models.CASCADE,
        null=True,
        related_name="offers",
        help_text="Null if shared by the cohorts without their own `read_target`.",
    )
    positions = models.JSONField(default=list, help_text="Sentence positions to adjudicate; empty for all.")
    answer_only = models.BooleanField(default=False, help_text="No labelling; a wrong answer also counts.")
    rank = models.BigIntegerField(help_text="Assignment order, ascending.")
    target = models.PositiveSmallIntegerField()
    extra_reads = models.PositiveSmallIntegerField(
        default=0, help_text="The part of `target` that was requested to settle ties."
    )
    attempt_cap = models.PositiveSmallIntegerField()
    reopened_at_attempts = models.PositiveIntegerField(
        null=True, help_text="`attempts` at the last reopening. A reopened offer is never set aside as unlikely."
    )
    closed = models.BooleanField(default=False, help_text="Requests no more reads: `target` tracks `counted`.")

    state = models.CharField(max_length=16, choices=State, default=State.OPEN)
    counted = models.PositiveIntegerField(default=0, help_text="Usable reads by the cohorts of this offer.")
    max_filled_slots = models.PositiveIntegerField(
        default=0, help_text="Peak slots filled by non-imported reads. Lowering `target` keeps them."
    )
    claimed = models.PositiveIntegerField(default=0)
    attempts = models.PositiveIntegerField(default=0)
    stop_probability = models.FloatField(
        null=True, help_text="If set aside early, its estimated probability of success; 0 if out of reach."
    )
    route = models.TextField(blank=True, help_text="If in trouble, its normalized specialty or `ANY_SPECIALTY`.")
    dismissed_at_attempts = models.PositiveIntegerField(
        default=0, help_text="A set-aside offer is queued for review if `attempts` exceeds this."
    )

    class Meta:
        constraints = [
            models.UniqueConstraint(name="one_offer_a_cohort", fields=["case", "cohort"]),
            models.UniqueConstraint(name="one_shared_offer", fields=["case"], condition=models.Q(cohort=None)),
        ]
        indexes = [
            models.Index(name="offer_queue", fields=["study", "state", "cohort", "rank", "family", "changeset_mark"]),
            models.Index(
                name="offer_conditions",
                fields=["study", "state", "variant", "cohort", "rank", "family", "changeset_mark"],
            ),
            build_mark_index("offer_mark"),
        ]


class Consensus(models.Model):
    """Derived by `rebuild_consensus`. The row exists only while the case has `Study.min_reads` counted reads."""

    case = models.OneToOneField(Case, models.CASCADE, primary_key=True, related_name="consensus")
    reads = models.PositiveIntegerField()
    counts = models.JSONField(help_text="Per sentence: high, low and irrelevant vote counts.")
    relevant = models.JSONField(help_text="A boolean per sentence.")
    ties = models.JSONField(default=list, help_text="Tied sentence positions that have no ruling.")


class IdentifierConfirmation(models.Model):
    """An admin's confirmation that a case with suspected patient identifiers may be shared."""

    case = models.OneToOneField(Case, models.CASCADE, primary_key=True, related_name="identifier_confirmation")
    digest = models.CharField(
        max_length=64, help_text="SHA-256 of the confirmed content. The confirmation applies only while it matches."
    )


class SuspectKey(models.Model):
    """A derived row that exists while most readers of a case chose the same option other than its key."""

    case = models.OneToOneField(Case, models.CASCADE, primary_key=True, related_name="suspect_key")
    letter = models.CharField(max_length=1)
    chosen = models.PositiveIntegerField(help_text="The number of readers who chose `letter`.")
    answers = models.PositiveIntegerField()
    dismissed_at_chosen = models.PositiveIntegerField(default=0, help_text="Queued if `chosen` exceeds this.")

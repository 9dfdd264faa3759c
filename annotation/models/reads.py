import uuid

from django.db import models
from django.db.models import Q
from django.utils import timezone

from annotation.models.cases import Case
from annotation.models.changesets import StagedModel, VisibleManager, build_mark_index
from annotation.models.participants import Reader
from annotation.models.studies import Cohort


class ReadQuerySet(models.QuerySet["Read"]):
    def finished(self) -> ReadQuerySet:
        """Filter to finished reads, including those that a key correction reopened for labelling."""
        return self.filter(Q(state=Read.State.FINISHED) | Q(owes_labels=True))

    def dont_know(self) -> ReadQuerySet:
        return self.filter(state=Read.State.DONT_KNOW)

    def completed(self) -> ReadQuerySet:
        """Filter to the reads that count as a reader's work: finished ones, and those ended with "I don't know"."""
        return self.finished() | self.dont_know()

    def abandoned(self) -> ReadQuerySet:
        """Filter to study reads that were answered correctly and hold no slot for their unfinished labelling."""
        return self.filter(state=Read.State.LABELLING, purpose=Read.Purpose.STUDY, held_until=None)

    def answered(self) -> ReadQuerySet:
        """Filter to the reads that count in accuracy: finished ones, and those whose labelling was given up.

        A wrong answer finishes at once, so omitting the latter would understate accuracy.
        """
        skipped = Q(state=Read.State.SKIPPED, purpose=Read.Purpose.STUDY, correct__isnull=False)
        return self.finished() | self.filter(skipped) | self.abandoned()

    def in_results(self) -> ReadQuerySet:
        """Filter to the correct and wrong reads in results. Combine with `CaseQuerySet.in_results`."""
        return self.answered().filter(purpose=Read.Purpose.STUDY, reader__excluded=False)

    def dont_know_in_results(self) -> ReadQuerySet:
        """Filter as `in_results` does, to the reads that results count apart from all rates."""
        return self.dont_know().filter(purpose=Read.Purpose.STUDY, reader__excluded=False)


_ReadManager = VisibleManager.from_queryset(ReadQuerySet)


class Read(StagedModel):
    class State(models.TextChoices):
        ANSWERING = "answering"
        LABELLING = "labelling"
        FINISHED = "finished"
        SKIPPED = "skipped"
        # An attempt with no answer: it is neither correct nor wrong, and fills no slot.
        DONT_KNOW = "dont_know", "Did not know"

    class Purpose(models.TextChoices):
        STUDY = "study"
        PRACTICE = "practice"
        QUALIFYING = "qualifying"
        ADJUDICATION = "adjudication"
        REPEAT = "repeat"

    class Policy(models.TextChoices):
        FIXED = "fixed", "In queue order, under the fixed cap"
        EARLY = "early", "In queue order, under early stopping"
        ROUTED = "routed", "By the reader's accuracy or specialty, under early stopping"

    UNFINISHED = (State.ANSWERING, State.LABELLING)
    UNDOABLE = (State.SKIPPED, State.DONT_KNOW)
    OFFERED_PURPOSES = (Purpose.STUDY, Purpose.ADJUDICATION)
    ONBOARDING_PURPOSES = (Purpose.PRACTICE, Purpose.QUALIFYING)

    token = models.UUIDField(default=uuid.uuid4, unique=True, help_text="Identifies the read in URLs.")
    case = models.ForeignKey(Case, models.RESTRICT, related_name="reads")
    family = models.CharField(max_length=200, help_text="Copy of `Case.external_id`.")
    reader = models.ForeignKey(Reader, models.RESTRICT, related_name="reads", db_index=False)
    cohort = models.ForeignKey(Cohort, models.RESTRICT, related_name="reads")
    purpose = models.CharField(max_length=16, choices=Purpose, default=Purpose.STUDY)
    positions = models.JSONField(default=list, help_text="Sentence positions to adjudicate; empty for all.")
    imported = models.BooleanField(default=False)
    policy = models.CharField(
        max_length=8,
        choices=Policy,
        blank=True,
        help_text="How it was assigned. Empty if unknown, or without an offer.",
    )
    came_as_surplus = models.BooleanField(
        default=False, help_text="Never fills a slot: imported as surplus, a revoked vote, or a cancelled ruling."
    )
    answer_only = models.BooleanField(default=False, help_text="No labelling; a wrong answer also counts.")

    state = models.CharField(max_length=16, choices=State, default=State.ANSWERING)
    held_until = models.DateTimeField(null=True, help_text="Expiry of the claim; null if the read holds no slot.")
    answers = models.JSONField(default=dict, help_text="By question: an option's letter, `yes` or `no`.")
    correct = models.BooleanField(null=True, help_text="Null if there is no answer or no key.")
    labels = models.JSONField(default=list, help_text="Empty, or a label or null for each sentence.")
    responses = models.JSONField(
        default=dict, help_text="Text by `Question.name`. They are drafts while the read has no answer."
    )
    edit_versions = models.JSONField(default=dict, help_text="Version of the latest edit, by form field.")
    awaits_submit = models.BooleanField(
        default=False, help_text="True from the start of labelling until the reader is notified of its end."
    )
    owes_labels = models.BooleanField(default=False, help_text="Reopened for labelling by a key correction.")
    repeat_after = models.DateTimeField(null=True, help_text="When the repeat is due; null if none is pending.")

    # Derived by `recount_case_reads`.
    usable = models.BooleanField(default=False, help_text="Fills a slot, whether or not its cohort votes.")
    counted = models.BooleanField(default=False, help_text="Usable, and votes.")
    surplus = models.BooleanField(default=False, help_text="Eligible, but all slots were filled.")

    claimed_at = models.DateTimeField(default=timezone.now)
    answered_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    answer_seconds = models.FloatField(null=True, help_text="For an imported read, the total duration.")
    label_seconds = models.FloatField(null=True)
    timers = models.JSONField(default=dict, help_text="Active seconds, by phase and timer start.")

    objects = _ReadManager()  # type: ignore[misc]

    class Meta:
        constraints = [
            # Imported reads are exempt: another platform may have shown a reader the same case twice.
            models.UniqueConstraint(
                name="one_read_a_family",
                fields=["reader", "family"],
                condition=Q(imported=False) & ~Q(purpose="repeat"),
            ),
            models.UniqueConstraint(
                name="one_repeat_a_family", fields=["reader", "family"], condition=Q(purpose="repeat")
            ),
            models.CheckConstraint(
                name="counted_reads_are_finished_and_pass_the_gate",
                condition=Q(counted=False)
                | Q(state="finished", surplus=False)
                & (Q(correct=True) | Q(correct__isnull=True) | Q(answer_only=True)),
            ),
            models.CheckConstraint(
                name="only_correct_reads_are_labelled",
                condition=~Q(state="labelling") | Q(correct=True, correct__isnull=False),
            ),
            models.CheckConstraint(
                name="dont_know_reads_are_ungraded", condition=~Q(state="dont_know") | Q(correct__isnull=True)
            ),
            models.CheckConstraint(
                name="only_unfinished_reads_hold_a_place",
                condition=Q(held_until__isnull=True) | Q(state__in=["answering", "labelling"]),
            ),
        ]
        indexes = [
            # A covering index for `aggregate_reads_by_reader`, in the order of its GROUP BY clause.
            models.Index(
                name="read_progress",
                fields=[
                    *("reader", "state", "correct", "purpose", "answer_only", "owes_labels", "imported"),
                    *("usable", "finished_at", "answer_seconds", "label_seconds", "changeset_mark"),
                ],
            ),
            build_mark_index("read_mark"),
            models.Index(name="read_family", fields=["reader", "family"]),
            models.Index(name="read_claims", fields=["held_until"], condition=Q(held_until__isnull=False)),
            models.Index(
                name="read_repeats", fields=["reader", "repeat_after"], condition=Q(repeat_after__isnull=False)
            ),
        ]

    @property
    def asked_positions(self) -> list[int]:
        return self.positions or list(range(1, len(self.labels) + 1))


class Flag(models.Model):
    class Reason(models.TextChoices):
        WRONG_KEY = "wrong_key", "The answer key is wrong"
        MISSING_INFORMATION = "missing_information", "Information is missing"
        NEEDS_IMAGE = "needs_image", "It needs an image"
        OTHER = "other", "Something else"

    read = models.ForeignKey(Read, models.CASCADE, related_name="flags")
    reason = models.CharField(max_length=32, choices=Reason)
    note = models.TextField(blank=True, max_length=2000)
    dismissed = models.BooleanField(default=False)
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        constraints = [models.UniqueConstraint(name="one_flag_a_reason", fields=["read", "reason"])]

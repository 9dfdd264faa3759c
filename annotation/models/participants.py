import secrets

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Q
from django.db.models.functions import Lower

from annotation.domain.routing import Priority
from annotation.models.changesets import StagedModel
from annotation.models.studies import Cohort, Study
from annotation.models.users import User

MAX_PANEL_SIGNUP_COUNT = 100_000


class Role(models.TextChoices):
    PHYSICIAN = "physician"
    RESEARCHER = "researcher"
    ADMIN = "admin"


class Membership(models.Model):
    """A user has one role per study, so that nobody who can see the answer keys can also read cases."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="memberships")
    user = models.ForeignKey(User, models.CASCADE, related_name="memberships")
    role = models.CharField(max_length=16, choices=Role)
    active = models.BooleanField(default=True, help_text="False after removal; the row keeps the role.")

    class Meta:
        constraints = [models.UniqueConstraint(name="one_role", fields=["study", "user"])]


def generate_pseudonym() -> str:
    # The prefix stops a spreadsheet from parsing it as a number.
    return "r-" + secrets.token_hex(5)


class MailStatusModel(models.Model):
    """The delivery status of the latest email to this recipient."""

    class Mail(models.TextChoices):
        QUEUED = "queued"
        SENT = "sent"
        FAILED = "failed"

    mail = models.CharField(max_length=8, choices=Mail, blank=True)
    mail_error = models.CharField(max_length=300, blank=True)
    mailed_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True


class PanelLink(models.Model):
    """A cohort's reusable sign-up link. The row outlives its cohort, because readers get their code from it."""

    study = models.ForeignKey(Study, models.CASCADE, related_name="panel_links")
    cohort = models.OneToOneField(Cohort, models.SET_NULL, null=True, related_name="panel_link")
    token_hash = models.CharField(max_length=64, unique=True)
    salt = models.CharField(max_length=32, help_text="With `SECRET_KEY`, derives the token.")
    max_signups = models.PositiveIntegerField(
        validators=[MinValueValidator(1), MaxValueValidator(MAX_PANEL_SIGNUP_COUNT)],
        help_text="The cap on sign-ups. A rejected one does not count.",
    )
    completion_code = models.CharField(max_length=100, help_text="Shown to a participant who has finished.")
    expires_at = models.DateTimeField()
    revoked_at = models.DateTimeField(null=True, blank=True)


class Reader(StagedModel, MailStatusModel):
    """The author of reads in one study. Only a reader with a `user` can sign in."""

    class Origin(models.TextChoices):
        INVITED = "invited"
        IMPORTED = "imported"
        SIMULATED = "simulated"

    class Approval(models.TextChoices):
        PENDING = "pending"
        APPROVED = "approved"
        REJECTED = "rejected"

    UNAPPROVED = (Approval.PENDING, Approval.REJECTED)

    class Training(models.TextChoices):
        STUDENT = "student", "Medical student"
        RESIDENT = "resident", "Resident or junior doctor"
        FELLOW = "fellow", "Fellow"
        ATTENDING = "attending", "Attending or consultant"
        OTHER = "other", "Other"

    study = models.ForeignKey(Study, models.CASCADE, related_name="readers")
    cohort = models.ForeignKey(Cohort, models.RESTRICT, related_name="readers")
    user = models.ForeignKey(User, models.SET_NULL, null=True, related_name="readers")
    origin = models.CharField(max_length=16, choices=Origin, default=Origin.INVITED)
    external_id = models.CharField(max_length=200, blank=True, help_text="The reader's id in an imported file.")
    pseudonym = models.CharField(max_length=16, default=generate_pseudonym)
    training = models.CharField(max_length=16, choices=Training, blank=True)
    specialty = models.CharField(max_length=200, blank=True, help_text="One or more, separated by commas.")
    years = models.PositiveSmallIntegerField(null=True, blank=True, help_text="Years in clinical practice.")
    qualified = models.BooleanField(null=True, help_text="Null until a qualifying set is completed.")
    suspended = models.BooleanField(default=False, help_text="Assigned no cases; existing reads still vote.")
    excluded = models.BooleanField(default=False, help_text="Assigned no cases; excluded from results.")
    withdrawn_at = models.DateTimeField(null=True)

    # Empty unless the reader signed up through a panel link.
    panel_link = models.ForeignKey(PanelLink, models.RESTRICT, null=True, related_name="readers")
    participant_id = models.CharField(max_length=100, blank=True, help_text="The reader's id at the panel.")
    approval = models.CharField(max_length=16, choices=Approval, blank=True)
    completed_at = models.DateTimeField(null=True, help_text="When the completion code was first shown.")

    # Caches of the assignment service, which recomputes them if they are empty.
    bookmarks = models.JSONField(default=dict, editable=False, help_text="Offer rank cursor, by queue.")
    routing_priority = models.PositiveSmallIntegerField(
        default=Priority.OWN_SPECIALTIES.value, editable=False, help_text="A `routing.Priority`, which a job derives."
    )
    given = models.JSONField(default=dict, editable=False, help_text="Assigned case count, by variant.")

    class Meta:
        constraints = [
            models.UniqueConstraint(name="reader_user", fields=["study", "user"]),
            models.UniqueConstraint(name="reader_pseudonym", fields=["study", "pseudonym"]),
            models.UniqueConstraint(
                name="reader_external_id", fields=["study", "external_id"], condition=~Q(external_id="")
            ),
            models.UniqueConstraint(
                "study", Lower("participant_id"), name="reader_participant_id", condition=~Q(participant_id="")
            ),
        ]


class UnrevokedInvitationManager(models.Manager["Invitation"]):
    def get_queryset(self) -> models.QuerySet[Invitation]:
        return super().get_queryset().filter(revoked_at=None)


class Invitation(MailStatusModel):
    """A single-use link. If `study` is null, accepting it creates the site operator."""

    token_hash = models.CharField(max_length=64, unique=True)
    salt = models.CharField(max_length=32, blank=True, help_text="With `SECRET_KEY`, derives the token.")
    study = models.ForeignKey(Study, models.CASCADE, null=True, related_name="invitations")
    cohort = models.ForeignKey(Cohort, models.SET_NULL, null=True)
    email = models.EmailField(blank=True)
    role = models.CharField(max_length=16, choices=Role, blank=True)
    expires_at = models.DateTimeField()
    accepted_at = models.DateTimeField(null=True)
    revoked_at = models.DateTimeField(null=True, help_text="The row is kept for the audit log.")

    objects = UnrevokedInvitationManager()
    including_revoked = models.Manager["Invitation"]()

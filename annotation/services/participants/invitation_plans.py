"""Compute the outcome of inviting each address. The preview page shows the plan, and `invite_users` executes it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from django.conf import settings
from django.db.models import TextChoices
from django.template.defaultfilters import pluralize

from annotation.database import iter_batches
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Cohort, Invitation, Role, Study, User
from annotation.services.accounts.signup_accounts import filter_unapproved_users
from annotation.services.participants import address_lists, invitation_tokens

_MAX_NAMED_ADDRESSES = 5


class InvitationOutcome(TextChoices):
    """The label describes a completed outcome. Only the first four write to the database."""

    CREATED = "created", "Invited"
    RETRIED = "retried", "Mailing the existing link to"
    MOVED = "moved", "Changed the cohort, and kept the link, of"
    REPLACED = "replaced", "Changed the role, and replaced the link, of"
    UNCHANGED = "unchanged", "Already invited, so left unchanged:"
    CONFLICT = "conflict", "Already invited to another role or cohort, so left unchanged:"
    MEMBER = "member", "Already in the study, so left unchanged:"
    REFUSED = "refused", "Cannot be invited:"


MAILED_OUTCOMES = (InvitationOutcome.CREATED, InvitationOutcome.RETRIED, InvitationOutcome.REPLACED)


@dataclass
class PlanEntry:
    email: str
    outcome: InvitationOutcome
    # The unaccepted invitation for `email`, if there is one.
    invitation: Invitation | None = None
    error_message: str = ""


def plan_invitations(
    *, study: Study, emails: Sequence[str], role: str, cohort: str | None, replace: Collection[str] = ()
) -> list[PlanEntry]:
    """Return one entry per address, without writing. A valid invitation changes only if its address is in `replace`."""
    if role not in Role.values:
        raise InvalidInputError(f"A role is one of {', '.join(Role.values)}.")
    if cohort and role != Role.PHYSICIAN:
        raise InvalidInputError("Only physicians belong to a cohort.")
    addresses = list(dict.fromkeys(map(address_lists.clean_email_address, emails)))
    replaceable = set(map(address_lists.clean_email_address, replace))
    cohorts = study.cohorts.filter(name__iexact=(cohort or "").strip() or Cohort.DEFAULT_NAME)
    # None for staff, and for a cohort that `invite_users` has yet to create.
    cohort_id = cohorts.values_list("pk", flat=True).first() if role == Role.PHYSICIAN else None
    pending_by_email = {row.email: row for row in study.invitations.filter(accepted_at=None).select_related("cohort")}
    accounts = User.objects.exclude(pk__in=filter_unapproved_users())
    users = {user.email: user for batch in iter_batches(addresses) for user in accounts.filter(email__in=batch)}
    member_ids = set(study.memberships.filter(active=True).values_list("user_id", flat=True))

    def plan_entry(email: str) -> PlanEntry:
        if user := users.get(email):
            try:
                _validate_invitee(study, user, role, cohort_id)
            except InvalidInputError as error:
                return PlanEntry(email, InvitationOutcome.REFUSED, error_message=str(error))
            if user.pk in member_ids:
                return PlanEntry(email, InvitationOutcome.MEMBER)
        invitation = pending_by_email.get(email)
        return PlanEntry(email, _plan_invitation_outcome(invitation, role, cohort_id, email in replaceable), invitation)

    return list(map(plan_entry, addresses))


def _plan_invitation_outcome(
    invitation: Invitation | None, role: str, cohort_id: int | None, replace: bool
) -> InvitationOutcome:
    if invitation is None or invitation_tokens.get_invitation_link(invitation) is None:
        return InvitationOutcome.CREATED
    if (invitation.role, invitation.cohort_id) == (role, cohort_id):
        needs_mail = settings.MAIL_ENABLED and invitation.mail in ("", Invitation.Mail.FAILED)
        return InvitationOutcome.RETRIED if needs_mail else InvitationOutcome.UNCHANGED
    if not replace:
        return InvitationOutcome.CONFLICT
    return InvitationOutcome.MOVED if invitation.role == role else InvitationOutcome.REPLACED


def _validate_invitee(study: Study, user: User, role: str, cohort_id: int | None) -> None:
    validate_no_role_conflict(study, user, role)
    reader = study.readers.filter(user=user).first()
    if reader and reader.cohort_id != cohort_id:
        raise InvalidInputError(f"{user.email} already reads in the cohort {reader.cohort.name}.")
    if not user.is_active:
        raise InvalidInputError(f"{user.email} has a deactivated account. The site's operator can reactivate it.")


def validate_no_role_conflict(study: Study, user: User, role: str) -> None:
    """Reject a conflicting `role`. Removed staff can return as admin or researcher, but never as physician."""
    if user.is_operator and role == Role.PHYSICIAN:
        raise InvalidInputError(
            f"{user.email} runs this site and can see every key, so cannot be a physician in a study."
        )
    if membership := study.memberships.filter(user=user).exclude(role=role).first():
        if membership.active:
            raise InvalidInputError(f"{user.email} already has the role {membership.role} in {study.slug}.")
        if Role.PHYSICIAN in (role, membership.role):
            raise InvalidInputError(f"{user.email} has had the role {membership.role} here, so cannot be a {role}.")


def describe_invitation_outcomes(outcomes: dict[str, InvitationOutcome]) -> dict[InvitationOutcome, str]:
    """Return one sentence for each outcome that occurs in `outcomes`, which is keyed by address."""
    sentences = {}
    for outcome in InvitationOutcome:
        if emails := [email for email in outcomes if outcomes[email] == outcome]:
            names = ", ".join(emails[:_MAX_NAMED_ADDRESSES])
            if len(emails) > _MAX_NAMED_ADDRESSES:
                names += f" and {len(emails) - _MAX_NAMED_ADDRESSES:,} more"
            count = f"{len(emails):,} {pluralize(len(emails), 'person,people')}"
            sentences[outcome] = f"{outcome.label} {count} ({names})."
    return sentences

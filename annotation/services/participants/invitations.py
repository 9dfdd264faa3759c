"""Single-use links, which create an account or add one to a study."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from annotation.database import iter_batches, lock_rows
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.hashing import hash_text
from annotation.models import Cohort, Invitation, Membership, Reader, Role, Study, User
from annotation.services import audit
from annotation.services.accounts.signup_accounts import filter_unapproved_users
from annotation.services.participants import invitation_plans, invitation_tokens, mail, withdrawal
from annotation.services.studies.lifecycle import get_or_create_cohort

_AUDIT_ACTIONS = {
    invitation_plans.InvitationOutcome.CREATED: "invitation.created",
    invitation_plans.InvitationOutcome.RETRIED: "invitation.reminded",
    invitation_plans.InvitationOutcome.MOVED: "invitation.changed",
    invitation_plans.InvitationOutcome.REPLACED: "invitation.changed",
}


class InvitationLinks(dict[str, str]):
    """The link of each address that is invited to the requested role and cohort."""

    # For every requested address, including those that have no link here.
    outcomes: dict[str, invitation_plans.InvitationOutcome]


@transaction.atomic
def issue_operator_signup_link() -> str | None:
    """Return a new link that creates the operator, or None if one exists. Earlier links are deleted."""
    Invitation.objects.filter(study=None).delete()
    has_operator = User.objects.filter(is_operator=True).exists()
    return None if has_operator else invitation_tokens.issue_invitation_link(Invitation())


@transaction.atomic
def invite_users(
    *, study: Study, emails: Sequence[str], role: str, cohort: str | None = None, replace: Collection[str] = ()
) -> InvitationLinks:
    """Execute `plan_invitations` and enqueue the emails. One `REFUSED` address rolls back the whole call."""
    lock_rows(Study.objects.filter(pk=study.pk))
    lock_rows(study.invitations.filter(accepted_at=None))
    plan = invitation_plans.plan_invitations(study=study, emails=emails, role=role, cohort=cohort, replace=replace)
    has_changes = any(entry.outcome in _AUDIT_ACTIONS for entry in plan)
    target_cohort = get_or_create_cohort(study, cohort) if has_changes and role == Role.PHYSICIAN else None
    result = InvitationLinks()
    result.outcomes = {entry.email: entry.outcome for entry in plan}
    ids_by_action, ids_to_mail = defaultdict(list), []
    for entry in plan:
        if entry.outcome == invitation_plans.InvitationOutcome.REFUSED:
            raise InvalidInputError(entry.error_message)
        if entry.outcome in (invitation_plans.InvitationOutcome.MEMBER, invitation_plans.InvitationOutcome.CONFLICT):
            continue
        invitation = entry.invitation or Invitation(study=study, email=entry.email)
        if entry.outcome in _AUDIT_ACTIONS:
            invitation.role, invitation.cohort = role, target_cohort
            if entry.outcome in (
                invitation_plans.InvitationOutcome.CREATED,
                invitation_plans.InvitationOutcome.REPLACED,
            ):
                invitation_tokens.save_with_new_token(invitation)
            elif entry.outcome == invitation_plans.InvitationOutcome.MOVED:
                invitation.save(update_fields=["cohort"])
            ids_by_action[_AUDIT_ACTIONS[entry.outcome]].append(invitation.pk)
            if entry.outcome in invitation_plans.MAILED_OUTCOMES:
                ids_to_mail.append(invitation.pk)
        token = invitation_tokens.derive_invitation_token(invitation)
        result[entry.email] = invitation_tokens.build_invitation_url(token)
    for action, ids in ids_by_action.items():
        audit.record_audit_event(study, action, role=role, cohort=target_cohort and target_cohort.pk, invitations=ids)
    _enqueue_invitation_emails(study, ids_to_mail)
    return result


def _enqueue_invitation_emails(study: Study, invitation_ids: Collection[int]) -> None:
    for batch in iter_batches(invitation_ids) if settings.MAIL_ENABLED else ():
        mail.enqueue_emails("mail_invitations", study, study.invitations.filter(pk__in=batch))


@transaction.atomic
def resend_invitations(*, study: Study, invitation_ids: Collection[int]) -> int:
    """Replace each pending invitation's link and reset its expiry. Return the number replaced."""
    selected = study.invitations.filter(pk__in=invitation_ids, accepted_at=None)
    lock_rows(selected)
    for invitation in selected:
        invitation_tokens.save_with_new_token(invitation)
    if ids := [invitation.pk for invitation in selected]:
        audit.record_audit_event(study, "invitation.resent", invitations=ids)
    _enqueue_invitation_emails(study, ids)
    return len(ids)


@transaction.atomic
def send_invitation_reminders(*, study: Study, invitation_ids: Collection[int]) -> int:
    """Enqueue another email for each invitation whose link is valid. Return the number enqueued."""
    mail.require_mail_server()
    selected = study.invitations.filter(pk__in=invitation_ids).exclude(mail=Invitation.Mail.QUEUED)
    inactive_emails = User.objects.filter(is_active=False).values("email")
    ids = [row.pk for row in selected.exclude(email__in=inactive_emails) if invitation_tokens.get_invitation_link(row)]
    if ids:
        audit.record_audit_event(study, "invitation.reminded", invitations=ids)
    _enqueue_invitation_emails(study, ids)
    return len(ids)


@transaction.atomic
def revoke_invitation(*, study: Study, invitation: Invitation) -> None:
    if not study.invitations.filter(pk=invitation.pk, accepted_at=None).update(revoked_at=timezone.now()):
        raise InvalidInputError("That invitation has already been used or revoked.")
    audit.record_audit_event(study, "invitation.revoked", invitation=invitation.pk)


def find_invitation(token: str) -> Invitation | None:
    return Invitation.including_revoked.filter(token_hash=hash_text(token)).select_related("study", "cohort").first()


def _erase_unapproved_account(email: str) -> None:
    """Withdraw the unapproved sign-ups that have `email`, which deletes their account. They have no reads."""
    readers = Reader.objects.filter(user__in=filter_unapproved_users().filter(email=email))
    # An approval takes the study's lock, so `readers` is evaluated again under it.
    lock_rows(Study.objects.filter(pk__in=readers.values("study")))
    for reader in readers:
        withdrawal.withdraw_from_study(reader=reader, keep_reads=False)


@transaction.atomic
def accept_invitation(*, invitation: Invitation, user: User) -> None:
    """Consume `invitation` for `user`, saving `user` if it is new."""
    if user.pk is None:
        _erase_unapproved_account(user.email)
    now = timezone.now()
    usable = Invitation.objects.filter(token_hash=invitation.token_hash, accepted_at=None, expires_at__gt=now)
    if not usable.update(accepted_at=now):
        raise InvalidInputError("This link has been used or has expired.")
    # A concurrent `invite_users` can change the cohort without changing the link.
    invitation.refresh_from_db(fields=["cohort"])
    if invitation.study is None:
        user.is_operator = True
    user.save()
    if invitation.study is not None:
        add_study_member(study=invitation.study, user=user, role=invitation.role, cohort=invitation.cohort)
        with audit.omit_audit_actor(user if invitation.role == Role.PHYSICIAN else None):
            audit.record_audit_event(
                invitation.study, "invitation.accepted", invitation=invitation.pk, role=invitation.role
            )


def filter_valid_invitations(email: str) -> QuerySet[Invitation]:
    return Invitation.objects.filter(email=email, accepted_at=None, expires_at__gt=timezone.now())


@transaction.atomic
def create_invited_sso_user(*, email: str) -> User:
    """Create a user without a password for a verified `email`, and accept its latest invitation to each study."""
    latest_by_study = {invitation.study_id: invitation for invitation in filter_valid_invitations(email).order_by("pk")}
    if not latest_by_study:
        raise InvalidInputError(f"{email} has no account or invitation here. Ask your study's admin for one.")
    user = User(email=email, address_proven=True)
    user.set_unusable_password()
    for invitation in latest_by_study.values():
        accept_invitation(invitation=invitation, user=user)
    audit.record_audit_event(None, "account.created_by_sso", user=user.pk)
    return user


def add_study_member(*, study: Study, user: User, role: str, cohort: Cohort | None) -> None:
    invitation_plans.validate_no_role_conflict(study, user, role)
    Membership.objects.update_or_create(study=study, user=user, defaults={"role": role, "active": True})
    if role == Role.PHYSICIAN:
        assert cohort
        Reader.objects.get_or_create(study=study, user=user, defaults={"cohort": cohort})

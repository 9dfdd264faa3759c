"""Account changes that only an operator can make."""

from allauth.mfa.models import Authenticator
from django.db import transaction

from annotation.database import lock_rows
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Role, User
from annotation.services import audit
from annotation.services.accounts import sessions, tokens


@transaction.atomic
def deactivate_user(*, user: User) -> None:
    operators = User.objects.filter(is_operator=True, is_active=True)
    lock_rows(operators)
    if user.is_operator and not operators.exclude(pk=user.pk).exists():
        raise InvalidInputError(f"{user.email} is the only operator. Make another first.")
    if User.objects.filter(pk=user.pk, is_active=True).update(is_active=False, password_mail_error=""):
        tokens.revoke_user_tokens(user=user)
        sessions.delete_user_sessions(user)
        audit.record_audit_event(None, "account.deactivated", user=user.pk)


@transaction.atomic
def reactivate_user(*, user: User) -> None:
    if User.objects.filter(pk=user.pk, is_active=False).update(is_active=True):
        audit.record_audit_event(None, "account.reactivated", user=user.pk)


@transaction.atomic
def grant_operator_role(*, user: User) -> None:
    """Make `user` an operator. Irreversible, because a user who has seen answer keys must not become a physician."""
    if user.memberships.filter(role=Role.PHYSICIAN).exists():
        raise InvalidInputError(f"{user.email} is a physician in a study, and an operator can see every key.")
    if User.objects.filter(pk=user.pk, is_operator=False).update(is_operator=True):
        audit.record_audit_event(None, "account.made_operator", user=user.pk)


@transaction.atomic
def remove_totp(*, user: User) -> None:
    if not Authenticator.objects.filter(user=user).delete()[0]:
        raise InvalidInputError(f"{user.email} has no authenticator app.")
    # The lost device may still have a session.
    sessions.delete_user_sessions(user)
    audit.record_audit_event(None, "account.totp_removed", user=user.pk)

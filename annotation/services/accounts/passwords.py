"""Password reset. Study admins have no part in it, so they cannot take over an account."""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from allauth.account import signals
from allauth.mfa.models import Authenticator
from django.conf import settings
from django.contrib.auth.signals import user_logged_in
from django.contrib.auth.tokens import default_token_generator
from django.core.mail import send_mail
from django.db import connection, transaction
from django.dispatch import receiver
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import urlsafe_base64_encode

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import describe_mail_error
from annotation.models import User
from annotation.services import audit, base_url
from annotation.services.accounts import signup_accounts, tokens

log = logging.getLogger(__name__)

# Mail is sent in the background, so that response times do not reveal which addresses have an account.
mail_executor = ThreadPoolExecutor(1, "password-mail")


def get_reset_link_expiry_days() -> int:
    return timedelta(seconds=settings.PASSWORD_RESET_TIMEOUT).days


def build_reset_link(user: User) -> str:
    """Return a link that a password change or a login of `user` invalidates."""
    url_arguments = [urlsafe_base64_encode(str(user.pk).encode()), default_token_generator.make_token(user)]
    return base_url.build_absolute_url(reverse("reset_password", args=url_arguments))


def issue_reset_link(*, user: User) -> str:
    """Return a reset link for the operator to forward, and record the audit event."""
    if not user.is_active:
        raise InvalidInputError(f"The account {user.email} is deactivated.")
    clear_password_mail_error(user)
    audit.record_audit_event(None, "account.reset_link_issued", user=user.pk)
    return build_reset_link(user)


def send_reset_link(*, email: str) -> None:
    if user := User.objects.filter(email=email.lower(), is_active=True).first():
        body = render_to_string(
            "account/password_mail.txt", {"link": build_reset_link(user), "days": get_reset_link_expiry_days()}
        )
        mail_executor.submit(_send_reset_email, user, body)


def _send_reset_email(user: User, body: str) -> None:
    """Send `body`, on the `mail_executor` thread. Only operators see a failure, which reveals the account."""
    try:
        send_mail("Choose a new password for Pertinent", body, None, [user.email])
        clear_password_mail_error(user)
    except Exception as error:  # The executor would discard it.
        log.error("Failed to send a password reset email: %s", error)
        with transaction.atomic():
            if User.objects.filter(pk=user.pk).update(password_mail_error=describe_mail_error(error)):
                audit.record_audit_event(None, "account.password_mail_failed", user=user.pk)
    finally:
        connection.close()


@receiver(user_logged_in)
def clear_password_mail_error(user: User, **_: Any) -> None:
    if user.password_mail_error:
        User.objects.filter(pk=user.pk).update(password_mail_error="")


def get_template_context(request: HttpRequest) -> dict[str, Callable[[], int]]:
    """Return a callable, so that the query runs only in a template that uses it."""
    return {"count_password_mail_failures": lambda: User.objects.exclude(password_mail_error="").count()}


@receiver([signals.password_changed, signals.password_set])
def record_password_change(signal: object, user: User, **_: Any) -> None:
    action = "account.password_set" if signal is signals.password_set else "account.password_changed"
    audit.record_audit_event(None, action, user=user.pk)


@transaction.atomic
def replace_password(*, user: User, password: str | None) -> None:
    """Set the password of a `user` who has proved their address, and revoke their tokens and SSO binding."""
    # Whoever entered the address at a panel link could otherwise lock its owner out with an authenticator.
    if Authenticator.objects.filter(user__in=signup_accounts.filter_signup_users().filter(pk=user.pk)).delete()[0]:
        audit.record_audit_event(None, "account.totp_removed", user=user.pk)
    user.set_password(password)
    user.address_proven, user.sso_subject = True, ""
    user.save(update_fields=["password", "address_proven", "sso_subject"])
    tokens.revoke_user_tokens(user=user)
    audit.record_audit_event(None, "account.password_reset", user=user.pk)

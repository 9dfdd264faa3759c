"""TOTP authentication: encrypt the secrets, record changes, and decide which users require it."""

import base64
import logging
import secrets
from typing import Any

from allauth.mfa import signals
from allauth.mfa.adapter import DefaultMFAAdapter
from allauth.mfa.models import Authenticator
from cryptography.fernet import Fernet, InvalidToken
from django.conf import settings
from django.dispatch import receiver
from django.http import HttpRequest
from django.utils.crypto import salted_hmac

from annotation.models import Role, User
from annotation.services import audit

log = logging.getLogger(__name__)

MFA_VERIFIED_SESSION_KEY = "gave_a_code"


def _build_totp_secret_cipher() -> Fernet:
    return Fernet(base64.urlsafe_b64encode(salted_hmac("two-step", "secrets", algorithm="sha256").digest()))


class EncryptingAdapter(DefaultMFAAdapter):
    def encrypt(self, text: str) -> str:
        return _build_totp_secret_cipher().encrypt(text.encode()).decode()

    def decrypt(self, encrypted_text: str) -> str:
        try:
            return _build_totp_secret_cipher().decrypt(encrypted_text).decode()
        except InvalidToken:
            log.error("Cannot decrypt a TOTP secret with the current secret key. Remove that account's authenticator.")
            # Fail closed: no code matches a random secret.
            return base64.b32encode(secrets.token_bytes(20)).decode()

    def can_delete_authenticator(self, authenticator: Authenticator) -> bool:
        return not requires_totp(authenticator.user)


def requires_totp(user: User) -> bool:
    return settings.REQUIRE_TOTP and (
        user.is_operator or user.memberships.filter(role=Role.ADMIN, active=True).exists()
    )


def has_totp(user: User) -> bool:
    return Authenticator.objects.filter(user=user, type=Authenticator.Type.TOTP).exists()


@receiver([signals.authenticator_used, signals.authenticator_added])
def mark_mfa_verified(request: HttpRequest, user: User, **_: Any) -> None:
    request.session[MFA_VERIFIED_SESSION_KEY] = user.pk


@receiver([signals.authenticator_added, signals.authenticator_removed])
def record_totp_change(signal: object, user: User, authenticator: Authenticator, **_: Any) -> None:
    if authenticator.type == Authenticator.Type.TOTP:
        verb = "added" if signal is signals.authenticator_added else "removed"
        audit.record_audit_event(None, f"account.totp_{verb}", user=user.pk)

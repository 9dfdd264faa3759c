"""API tokens. Only a SHA-256 digest is stored; with 256 random bits, a slow hash adds no security."""

import secrets
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.hashing import hash_text
from annotation.models import ApiToken, User
from annotation.services import audit

# Makes a token recognizable to secret scanners.
_TOKEN_PREFIX = "pertinent_"
MAX_TOKEN_COUNT = 20


@transaction.atomic
def create_token(*, user: User, name: str, days: int = 90) -> str:
    if user.api_tokens.count() >= MAX_TOKEN_COUNT:
        raise InvalidInputError(f"An account has at most {MAX_TOKEN_COUNT} tokens. Revoke one first.")
    secret = _TOKEN_PREFIX + secrets.token_urlsafe(32)
    expiry = timezone.now() + timedelta(days=days)
    token = user.api_tokens.create(name=name, token_hash=hash_text(secret), ending=secret[-4:], expires_at=expiry)
    audit.record_audit_event(None, "token.created", token=token.pk, user=user.pk, days=days)
    return secret


@transaction.atomic
def revoke_token(*, token: ApiToken) -> None:
    audit.record_audit_event(None, "token.revoked", token=token.pk, user=token.user_id)
    token.delete()


def revoke_user_tokens(*, user: User) -> None:
    for token in user.api_tokens.all():
        revoke_token(token=token)


def authenticate_token(secret: str) -> User | None:
    now = timezone.now()
    valid_tokens = ApiToken.objects.filter(expires_at__gt=now, user__is_active=True)
    if (token := valid_tokens.select_related("user").filter(token_hash=hash_text(secret)).first()) is None:
        return None
    if token.used_on != now.date():
        ApiToken.objects.filter(pk=token.pk).update(used_on=now.date())
    return token.user

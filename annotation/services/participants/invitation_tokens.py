"""Invitation tokens. The database stores a salt and a digest; deriving the token also needs the secret key."""

import re
import secrets
from datetime import timedelta

from django.urls import reverse
from django.utils import timezone
from django.utils.crypto import salted_hmac

from annotation.database import insert_instance, update_rows_by_id
from annotation.domain.hashing import hash_text
from annotation.models import Invitation, PanelLink
from annotation.services import base_url

INVITATION_LIFETIME = timedelta(days=14)
_TOKEN_LENGTH = 36


def derive_invitation_token(invitation: Invitation | PanelLink) -> str:
    return salted_hmac("invitation", invitation.salt, algorithm="sha256").hexdigest()[:_TOKEN_LENGTH]


def is_invitation_token_format(token: str) -> bool:
    return re.fullmatch(f"[0-9a-f]{{{_TOKEN_LENGTH}}}", token) is not None


def build_invitation_url(token: str) -> str:
    return base_url.build_absolute_url(reverse("invitation", args=[token]))


def rotate_invitation_token(invitation: Invitation | PanelLink) -> str:
    """Set a new `salt` and `token_hash`, without saving, and return the token."""
    invitation.salt = secrets.token_hex(16)
    token = derive_invitation_token(invitation)
    invitation.token_hash = hash_text(token)
    return token


def save_with_new_token(invitation: Invitation) -> str:
    """Save the invitation with a new token, which replaces any earlier one. Plain SQL keeps a long list quick."""
    token = rotate_invitation_token(invitation)
    invitation.expires_at = timezone.now() + INVITATION_LIFETIME
    invitation.mail, invitation.mail_error, invitation.mailed_at = "", "", None
    if invitation.pk:
        fields = (field.attname for field in Invitation._meta.concrete_fields if not field.primary_key)
        update_rows_by_id(Invitation, [invitation.pk], {name: getattr(invitation, name) for name in fields})
    else:
        insert_instance(invitation)
    return token


def issue_invitation_link(invitation: Invitation) -> str:
    return build_invitation_url(save_with_new_token(invitation))


def get_invitation_link(invitation: Invitation) -> str | None:
    """Return the link, or None if it is accepted or expired, or if the secret key has changed."""
    token = derive_invitation_token(invitation)
    is_open = invitation.accepted_at is None and invitation.expires_at > timezone.now()
    return build_invitation_url(token) if is_open and hash_text(token) == invitation.token_hash else None

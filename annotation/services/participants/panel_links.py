"""Create, change and revoke a cohort's panel link."""

import secrets
from datetime import datetime

from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.hashing import hash_text
from annotation.models import Cohort, PanelLink, Reader
from annotation.services import audit, base_url
from annotation.services.consensus import offers
from annotation.services.participants import invitation_tokens
from annotation.services.studies.lifecycle import require_no_cohort_deletion


def find_panel_link(token: str) -> PanelLink | None:
    return PanelLink.objects.filter(token_hash=hash_text(token)).select_related("study", "cohort").first()


def find_cohort_panel_link(cohort: Cohort) -> PanelLink | None:
    return PanelLink.objects.filter(cohort=cohort).first()


def count_signups(link: PanelLink) -> int:
    """Count the sign-ups toward `max_signups`. An approved reader still counts after withdrawing."""
    is_waiting = Q(approval=Reader.Approval.PENDING, withdrawn_at=None)
    return link.readers.filter(is_waiting | Q(approval=Reader.Approval.APPROVED)).count()


def _is_link_revoked(link: PanelLink) -> bool:
    """Return whether `link` is revoked. Deleting its cohort, or changing the secret key, revokes it too."""
    is_derivable = hash_text(invitation_tokens.derive_invitation_token(link)) == link.token_hash
    return bool(link.revoked_at) or link.cohort_id is None or not is_derivable


def get_link_state(link: PanelLink) -> str:
    """Return `revoked`, `expired`, `full` or `open`."""
    if _is_link_revoked(link):
        return "revoked"
    if link.expires_at <= timezone.now():
        return "expired"
    return "full" if count_signups(link) >= link.max_signups else "open"


def get_link_url(link: PanelLink) -> str | None:
    if _is_link_revoked(link):
        return None
    return base_url.build_absolute_url(reverse("panel_signup", args=[invitation_tokens.derive_invitation_token(link)]))


@transaction.atomic
def save_panel_link(
    *, cohort: Cohort, max_signups: int, expires_at: datetime | None = None, completion_code: str = ""
) -> PanelLink:
    """Create or update the link of `cohort`. A revoked link gets a new URL; its sign-ups still count.

    An omitted `expires_at` or `completion_code` keeps the stored value, or else gets a default.
    """
    offers.lock_study(cohort.study_id)
    require_no_cohort_deletion(cohort)
    now = timezone.now()
    link = find_cohort_panel_link(cohort) or PanelLink(study=cohort.study, cohort=cohort)
    if is_new := _is_link_revoked(link):
        invitation_tokens.rotate_invitation_token(link)
        link.revoked_at, link.expires_at = None, now + invitation_tokens.INVITATION_LIFETIME
    if expires_at and expires_at != link.expires_at and expires_at <= now:
        raise InvalidInputError("The link's expiry must be in the future.")
    link.max_signups, link.expires_at = max_signups, expires_at or link.expires_at
    link.completion_code = completion_code.strip() or link.completion_code or secrets.token_hex(4).upper()
    try:
        link.clean_fields()
    except ValidationError as error:
        name, messages = next(iter(error.message_dict.items()))
        raise InvalidInputError(f"{name}: {messages[0]}") from None
    link.save()
    action = "panel_link.created" if is_new else "panel_link.changed"
    audit.record_audit_event(cohort.study, action, cohort=cohort.pk, max_signups=max_signups)
    return link


@transaction.atomic
def revoke_panel_link(*, cohort: Cohort) -> None:
    """Stop new sign-ups. Existing ones are unaffected."""
    offers.lock_study(cohort.study_id)
    if PanelLink.objects.filter(cohort=cohort, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record_audit_event(cohort.study, "panel_link.revoked", cohort=cohort.pk)

"""Staff memberships. Removal only deactivates one, so that former staff cannot rejoin as physicians."""

from django.db import transaction

from annotation.database import lock_rows
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Membership, Role, Study
from annotation.services import audit
from annotation.services.participants import invitations


def _require_remaining_admin(study: Study, membership: Membership) -> None:
    # The lock serializes two admins who remove each other concurrently.
    lock_rows(Study.objects.filter(pk=study.pk))
    admins = study.memberships.filter(role=Role.ADMIN, active=True, user__is_active=True)
    if list(admins.values_list("pk", flat=True)) == [membership.pk]:
        raise InvalidInputError("A study needs an admin. Make someone else one first.")


@transaction.atomic
def remove_staff(*, study: Study, membership: Membership) -> None:
    if membership.role == Role.PHYSICIAN:
        raise InvalidInputError("A physician is suspended or withdrawn, not removed.")
    _require_remaining_admin(study, membership)
    for invitation in study.invitations.filter(email=membership.user.email, accepted_at=None):
        invitations.revoke_invitation(study=study, invitation=invitation)
    if study.memberships.filter(pk=membership.pk, active=True).update(active=False):
        audit.record_audit_event(study, "staff.removed", user=membership.user_id)


@transaction.atomic
def set_staff_role(*, study: Study, membership: Membership, role: str) -> None:
    """Set the role of `membership`, and reactivate it if it was removed."""
    if role not in Role.values or Role.PHYSICIAN in (membership.role, role):
        raise InvalidInputError("Nobody can be both a physician and someone who sees a study's keys.")
    if role != Role.ADMIN:
        _require_remaining_admin(study, membership)
    study.memberships.filter(pk=membership.pk).update(role=role, active=True)
    audit.record_audit_event(study, "staff.appointed", user=membership.user_id, role=role)

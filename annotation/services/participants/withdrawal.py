"""Withdraw a reader: erase their identity, and keep or delete their reads."""

from django.conf import settings
from django.db import transaction
from django.db.models.functions import Coalesce, Now
from django.utils import timezone

from annotation import jobs
from annotation.database import lock_rows
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Flag, Import, Invitation, Read, Reader, Study, Tag, User
from annotation.services import audit
from annotation.services.accounts import sessions
from annotation.services.consensus import changes, offers
from annotation.services.consensus.operations import register_operation
from annotation.services.reads.responses import erase_free_text

_ERASED_READER_VALUES = {
    "user": None,
    "external_id": "",
    "participant_id": "",
    "training": "",
    "specialty": "",
    "years": None,
    "mail": "",
    "mail_error": "",
    "mailed_at": None,
}


@transaction.atomic
def withdraw_from_study(*, reader: Reader, keep_reads: bool) -> None:
    """Irreversibly erase `reader`, except for the pseudonym, the consent records and, if `keep_reads`, the reads."""
    if settings.DEMO:
        raise InvalidInputError("Nobody can withdraw from the demo.")
    row = Reader.objects.filter(pk=reader.pk)
    offers.lock_study(reader.study_id)
    lock_rows(row)
    reader = row.select_related("study", "user").get()
    study, user = reader.study, reader.user
    case_ids = set(reader.reads.values_list("case_id", flat=True))
    case_ids.update(reader.tags.values_list("case_id", flat=True))
    changes.enqueue_change(study, case_ids, "withdraw_reads", reader_id=reader.pk, keep_reads=keep_reads)
    Flag.objects.filter(read__reader=reader).exclude(note="").update(note="")
    reader.tags.exclude(note="").update(note="")
    reader.responses.all().delete()
    if reader.external_id:
        # A file can be named after its reader.
        study.imports.filter(kind__in=[Import.Kind.READS, Import.Kind.TAGS]).update(file_name="")
    row.update(withdrawn_at=reader.withdrawn_at or timezone.now(), **_ERASED_READER_VALUES)
    # No release has an unapproved sign-up, and an invitation to its unverified address may be another person's.
    is_unapproved = reader.approval in Reader.UNAPPROVED
    with audit.omit_audit_actor(user):
        action = "reader.signup_erased" if is_unapproved else "reader.withdrawn"
        audit.record_audit_event(study, action, reader=reader.pk, reads="kept" if keep_reads else "removed")
    if user:
        erase_user_from_study(study, user, keep_invitations=is_unapproved)
    jobs.enqueue_job("erase_withdrawn_data", study)


@register_operation("withdraw_reads", is_local=True)
def _withdraw_reads(study: Study, case_ids: list[int], *, reader_id: int, keep_reads: bool) -> None:
    # With `reader` in the filter, SQLite would scan all of their reads for each batch.
    rows = Read.objects.filter(case__in=case_ids).values_list("pk", "reader_id")
    reads = Read.objects.filter(pk__in=[pk for pk, owner_id in rows if owner_id == reader_id])
    if keep_reads:
        erase_free_text(study, reads)
        # An answered read becomes skipped and counts in accuracy. A flagged, unanswered one stays an expired claim.
        reads.filter(state=Read.State.ANSWERING, flags=None).delete()
        reads.update(held_until=None, repeat_after=None)
        labelling = reads.filter(state=Read.State.LABELLING)
        labelling.update(state=Read.State.SKIPPED, finished_at=Coalesce("finished_at", Now()))
    else:
        Tag.objects.filter(reader=reader_id, case__in=case_ids).delete()
        reads.delete()


def erase_user_from_study(study: Study, user: User, *, keep_invitations: bool = False) -> None:
    if not keep_invitations:
        Invitation.including_revoked.filter(study=study, email=user.email).delete()
    study.memberships.filter(user=user).delete()
    if not user.is_operator and not user.memberships.exists():
        sessions.delete_user_sessions(user)
        user.delete()

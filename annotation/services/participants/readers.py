"""Actions on a study's readers: move, suspend, admit, remind and set specialties."""

from collections.abc import Collection
from datetime import timedelta

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.routing import MAX_SPECIALTY_LENGTH
from annotation.models import Cohort, Reader, Study
from annotation.services import audit
from annotation.services.assignment import progress
from annotation.services.consensus import offers
from annotation.services.participants import mail
from annotation.services.studies.lifecycle import require_no_cohort_deletion

_MIN_REMINDER_INTERVAL = timedelta(hours=20)


def _filter_readers_with_accounts(study: Study, reader_ids: Collection[int]) -> QuerySet[Reader]:
    return study.readers.filter(pk__in=reader_ids).exclude(user=None)


def _update_readers(study: Study, readers: QuerySet[Reader], action: str, **values: bool | int) -> int:
    offers.lock_study(study.pk)
    if ids := list(readers.exclude(**values).values_list("pk", flat=True)):
        study.readers.filter(pk__in=ids).update(**values)
        audit.record_audit_event(study, action, readers=ids, **values)
    return len(ids)


@transaction.atomic
def move_readers_to_cohort(*, study: Study, reader_ids: Collection[int], cohort: Cohort) -> int:
    """Move readers to `cohort`. Finished reads keep theirs; see `claims.revoke_vote_if_ineligible` for the rest."""
    if cohort.study_id != study.pk:
        raise InvalidInputError("That cohort is not in this study.")
    offers.lock_study(study.pk)
    require_no_cohort_deletion(cohort)
    return _update_readers(study, _filter_readers_with_accounts(study, reader_ids), "reader.moved", cohort=cohort.pk)


@transaction.atomic
def suspend_readers(*, study: Study, reader_ids: Collection[int], suspended: bool = True) -> int:
    action = "reader.suspended" if suspended else "reader.resumed"
    return _update_readers(study, _filter_readers_with_accounts(study, reader_ids), action, suspended=suspended)


@transaction.atomic
def admit_unqualified_readers(*, study: Study, reader_ids: Collection[int]) -> int:
    """Mark readers who failed the qualifying set as qualified."""
    failed = _filter_readers_with_accounts(study, reader_ids).filter(qualified=False)
    return _update_readers(study, failed, "reader.admitted", qualified=True)


def set_reader_specialties(*, reader: Reader, specialties: str) -> None:
    """Set the comma-separated specialties by which cases in trouble are routed to `reader`."""
    specialties = " ".join(specialties.replace("\0", "").split())
    if len(specialties) > MAX_SPECIALTY_LENGTH:
        raise InvalidInputError(f"Not saved: specialties have at most {MAX_SPECIALTY_LENGTH} characters in all.")
    if not Reader.objects.filter(pk=reader.pk, withdrawn_at=None).update(specialty=specialties):
        raise InvalidInputError("This reader has withdrawn, so their profile stays empty.")
    reader.specialty = specialties


def remind_readers(*, study: Study, reader_ids: Collection[int]) -> int:
    """Enqueue a reminder for each reader with an available case, at most once per `_MIN_REMINDER_INTERVAL`."""
    mail.require_mail_server()
    cutoff = timezone.now() - _MIN_REMINDER_INTERVAL
    due_readers = _filter_readers_with_accounts(study, reader_ids).exclude(mailed_at__gt=cutoff)
    readers = due_readers.filter(user__is_active=True).exclude(mail=Reader.Mail.QUEUED).select_related("cohort")
    available_ids = [reader.pk for reader in readers if progress.has_available_cases(reader)]
    with transaction.atomic():
        offers.lock_study(study.pk)
        if ids := list(readers.filter(pk__in=available_ids).values_list("pk", flat=True)):
            audit.record_audit_event(study, "reader.reminded", readers=ids)
        return mail.enqueue_emails("mail_reminders", study, study.readers.filter(pk__in=ids))

from django.db import transaction

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Reader
from annotation.services import audit
from annotation.services.consensus import changes, offers


@transaction.atomic
def exclude_reader(*, reader: Reader) -> int:
    """Exclude `reader`, whose slots go to surplus reads or reopen. Return the number of cases affected."""
    return _set_reader_excluded(reader, "reader.excluded", excluded=True)


@transaction.atomic
def undo_exclusion(*, reader: Reader) -> int:
    """Include `reader` again. Slots go to the earliest finished reads, so their replacements become surplus."""
    return _set_reader_excluded(reader, "reader.exclusion_undone", excluded=False)


def _set_reader_excluded(reader: Reader, action: str, *, excluded: bool) -> int:
    offers.lock_study(reader.study_id)
    # The update also locks the reader, so no new claim can be missing from `case_ids`.
    if not Reader.objects.filter(pk=reader.pk, excluded=not excluded).update(excluded=excluded):
        raise InvalidInputError("This reader is already excluded." if excluded else "This reader is not excluded.")
    reader.excluded = excluded
    case_ids = set(reader.reads.values_list("case_id", flat=True))
    changes.enqueue_change(reader.study, case_ids)
    # The stopping thresholds were fitted with, or without, this reader's answers.
    if reader.study.stops_early and case_ids:
        jobs.enqueue_job("refresh_assignment_policy", reader.study)
    audit.record_audit_event(reader.study, action, reader=reader.pk, cases=len(case_ids))
    return len(case_ids)

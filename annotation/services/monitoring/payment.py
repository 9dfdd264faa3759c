"""The payment sheet. It lists all of a reader's work, whether or not it counts in the results."""

from collections import defaultdict
from typing import NamedTuple

from annotation.models import Read, Reader, Study
from annotation.services import audit
from annotation.services.monitoring.read_totals import ReadGroup, aggregate_reads_by_reader


class PaymentRow(NamedTuple):
    """The field names are the column names of the CSV file."""

    reader: str
    pseudonym: str
    cohort: str
    origin: str
    standing: str
    reads: int
    practice_and_qualifying_reads: int
    skips: int
    active_minutes: float
    active_hours: float
    participant_id: str
    completed_on: str
    dont_know_reads: int


def get_reader_identifying_name(reader: Reader) -> str:
    """Return the identifying name of `reader`, which only admins may see."""
    return reader.user.email if reader.user else reader.external_id or reader.pseudonym


def get_reader_status(reader: Reader) -> str:
    statuses = {"withdrawn": reader.withdrawn_at, "excluded": reader.excluded, "suspended": reader.suspended}
    statuses[reader.approval] = reader.approval in Reader.UNAPPROVED
    return next((status for status, applies in statuses.items() if applies), "")


def export_payment_rows(*, study: Study) -> list[PaymentRow]:
    """Return a row per human reader, and record an audit event because the rows identify people."""
    groups_by_reader: dict[int, list[ReadGroup]] = defaultdict(list)
    for group in aggregate_reads_by_reader(study):
        groups_by_reader[group.reader_id].append(group)
    readers = study.readers.exclude(origin=Reader.Origin.SIMULATED).select_related("user", "cohort")
    rows = [
        _build_payment_row(reader, groups_by_reader[reader.pk])
        for reader in sorted(readers, key=get_reader_identifying_name)
    ]
    audit.record_audit_event(study, "payment_sheet.downloaded", readers=len(rows))
    return rows


def _build_payment_row(reader: Reader, groups: list[ReadGroup]) -> PaymentRow:
    seconds = sum(group.seconds for group in groups)
    return PaymentRow(
        *(
            get_reader_identifying_name(reader),
            reader.pseudonym,
            reader.cohort.name,
            reader.origin,
            get_reader_status(reader),
        ),
        sum(group.read_count for group in groups if group.is_completed),
        sum(group.read_count for group in groups if group.is_completed and group.purpose in Read.ONBOARDING_PURPOSES),
        sum(group.read_count for group in groups if group.is_skipped),
        round(seconds / 60, 1),
        round(seconds / 3600, 2),
        reader.participant_id,
        reader.completed_at.date().isoformat() if reader.completed_at else "",
        sum(group.read_count for group in groups if group.is_dont_know),
    )

"""Selecting the new reads of a file or release, and staging them with their readers and cohorts."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from django.utils import timezone

from annotation.database import analyze_grown_table, build_id_list_sql, write_in_batches
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.models import Cohort, Read, Reader
from annotation.parsers.case_index import IndexedCase
from annotation.parsers.cell_parsers import normalize_id_text
from annotation.parsers.import_results import ParseResult
from annotation.parsers.read_parser import ReadDraft
from annotation.parsers.spool import Spool, SpooledDict
from annotation.services import audit
from annotation.services.imports import changesets
from annotation.services.imports.history import PendingImport
from annotation.services.imports.locking import require_no_withdrawn_reader
from annotation.services.participants.cohorts import build_cohort

MAX_READER_COUNT = 100_000
MAX_COHORT_COUNT = 1_000


class ReadPlan[Draft: ReadDraft]:
    """The reads that an import adds. A reader has one read for each case and purpose."""

    def __init__(self, pending: PendingImport, parsed: ParseResult[Draft]) -> None:
        self.pending, self.study = pending, pending.study
        self.new_reads: Spool[Draft] = Spool()
        # These two are by normalized name. `readers` has those of `new_reads`, which are unsaved if they are new.
        readers = self.study.readers.exclude(external_id="").select_related("cohort")
        self.stored_readers = {normalize_id_text(reader.external_id): reader for reader in readers}
        self.readers: dict[str, Reader] = {}
        self._cases: dict[int, IndexedCase] = {}
        # The cohorts of `new_reads`, by casefolded name.
        self.cohorts: dict[str, Cohort] = {}
        # By case, reader and purpose: the row number, or 0 for the study, and the content.
        self._known_reads: SpooledDict[tuple[int, str, str], tuple[Any, ...]] = SpooledDict()
        if self.stored_readers:
            case_ids = build_id_list_sql({draft.case.pk for _, draft in parsed.valid})
            rows = Read.objects.filter(case_id__in=case_ids, imported=True).values_list(
                "case_id", "reader__external_id", "purpose", "answers", "labels", "responses"
            )
            for case_id, reader, purpose, *content in rows.iterator():
                self._known_reads[case_id, normalize_id_text(reader), purpose] = (0, *content)

    def add_read(self, row_number: int, draft: Draft, purpose: str = Read.Purpose.STUDY) -> bool:
        """Add `draft` and return True if it is new. Reject its row if it differs from a known read."""
        name, summary = normalize_id_text(draft.reader), self.pending.summary
        entry = (row_number, draft.answers, draft.labels, draft.responses)
        known = self._known_reads.setdefault((draft.case.pk, name, str(purpose)), entry)
        if known is not entry:
            if draft.is_stored_as(*known[1:]):
                summary.unchanged += purpose != Read.Purpose.ADJUDICATION
            else:
                origin = f"row {known[0]}" if known[0] else "the study"
                cause = f"{origin} already has another read of {draft.case} by {format_quoted(draft.reader)}"
                summary.reject_row(row_number, cause)
            return False
        cohort = self._find_or_add_cohort(draft.cohort)
        if name not in self.readers:
            _require_below_limit(len(self.readers), MAX_READER_COUNT, "reader")
            self.readers[name] = self.stored_readers.get(name) or Reader(
                study=self.study, cohort=cohort, origin=Reader.Origin.IMPORTED, external_id=draft.reader
            )
        self._cases[draft.case.pk] = draft.case
        self.new_reads.append(draft)
        return True

    def _find_or_add_cohort(self, name: str) -> Cohort:
        if (key := name.casefold()) not in self.cohorts:
            _require_below_limit(len(self.cohorts), MAX_COHORT_COUNT, "cohort")
            self.cohorts[key] = self.study.cohorts.filter(name__iexact=name).first() or Cohort(name=name)
        return self.cohorts[key]

    @contextmanager
    def write(self, roles: Mapping[str, str], get_fields: Callable[[Draft, Cohort], dict[str, Any]]) -> Iterator[None]:
        """Stage the reads, and open the transaction that commits them.

        `roles` has the role of each new cohort, by name. `get_fields` returns a read's remaining values.
        """
        new_cohorts = self._stage_cohorts(roles)
        self._stage_readers()
        retired_case_ids = set(self.study.cases.filter(retired=True).values_list("pk", flat=True))
        rows = (self._build_row(draft, get_fields, retired_case_ids) for draft in self.new_reads)
        timestamps = dict.fromkeys(("claimed_at", "answered_at", "finished_at"), timezone.now())
        changesets.stage_rows(self.pending.changeset, Read, rows, imported=True, **timestamps)
        with self.pending.commit(self._cases.values(), recount=True):
            require_no_withdrawn_reader(self.study, {reader.pk for reader in self.readers.values()})
            for cohort in (cohort for cohort in new_cohorts if cohort.role != Cohort.Role.VOTING):
                audit.record_audit_event(self.study, "cohort.created", cohort=cohort.pk, fields=["name", "role"])
            if self.new_reads:
                audit.record_audit_event(self.study, "reads.imported", reads=self.pending.summary.added)
            yield

    def _stage_cohorts(self, roles: Mapping[str, str]) -> list[Cohort]:
        new_cohorts = {}
        for key, name in ((key, cohort.name) for key, cohort in self.cohorts.items() if not cohort.pk):
            selection = Cohort.Selection.ALL if roles[name] == Cohort.Role.VOTING else Cohort.Selection.NONE
            new_cohorts[key] = build_cohort(self.study, name=name, role=roles[name], selection=selection)
            new_cohorts[key].changeset_mark = self.pending.changeset.addition_mark
        self.cohorts |= new_cohorts
        return Cohort.objects.bulk_create(new_cohorts.values())

    def _stage_readers(self) -> None:
        new_readers = [reader for reader in self.readers.values() if not reader.pk]
        for reader in new_readers:
            reader.cohort = self.cohorts[reader.cohort.name.casefold()]
            reader.changeset_mark = self.pending.changeset.addition_mark
        write_in_batches(new_readers, Reader.objects.bulk_create)
        analyze_grown_table(changesets.filter_added_rows(self.pending.changeset, Reader))

    def _build_row(
        self, draft: Draft, get_fields: Callable[[Draft, Cohort], dict[str, Any]], retired_case_ids: set[int]
    ) -> dict[str, Any]:
        reader, cohort = self.readers[normalize_id_text(draft.reader)], self.cohorts[draft.cohort.casefold()]
        row = {
            "token": uuid4(),
            "case": draft.case.pk,
            "family": draft.case.external_id,
            "reader": reader.pk,
            "cohort": cohort.pk,
            "state": draft.state,
            "answers": draft.answers,
            "responses": draft.responses,
            "correct": draft.correct,
            "labels": draft.labels,
            "answer_seconds": draft.seconds,
        } | get_fields(draft, cohort)
        # The values that the recount will find, so that the reads are right from the moment when they are visible.
        purpose = row.get("purpose", Read.Purpose.STUDY)
        is_eligible = row["state"] == Read.State.FINISHED and (row["answer_only"] or row["correct"] is not False)
        is_eligible = is_eligible and purpose in Read.OFFERED_PURPOSES and not reader.excluded
        row["usable"] = is_usable = is_eligible and not row.get("came_as_surplus")
        row["surplus"] = is_eligible and not is_usable
        has_vote = purpose == Read.Purpose.STUDY and (row["answer_only"] or cohort.role == Cohort.Role.VOTING)
        row["counted"] = is_usable and has_vote and draft.case.pk not in retired_case_ids
        return row


def _require_below_limit(count: int, max_count: int, noun: str) -> None:
    if count >= max_count:
        raise InvalidInputError(f"The file has over {max_count:,} {noun}s. Check its {noun} column.")

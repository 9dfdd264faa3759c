"""Running an import as a changeset, and recording what it adds."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

from django.db import transaction
from django.db.models import Max, Min, QuerySet
from django.utils import timezone

from annotation.database import list_ids, open_db_snapshot
from annotation.models import Case, Changeset, Cohort, Import, Offer, Read, Reader, Study, Tag
from annotation.parsers.case_index import IndexedCase
from annotation.parsers.cell_parsers import sanitize_cell_value
from annotation.parsers.import_results import ImportSummary
from annotation.services.consensus import offers
from annotation.services.consensus.changes import enqueue_change
from annotation.services.imports import changesets
from annotation.services.imports.locking import CaseGuard, build_conflict_error

_commit_hook: ContextVar[Callable[[ImportSummary], object] | None] = ContextVar("import_commit_hook", default=None)


def filter_reads_from_imports(study: Study) -> QuerySet[Read]:
    return Read.objects.filter(case__study=study, imported=True)


def filter_readers_from_imports(study: Study) -> QuerySet[Reader]:
    return study.readers.exclude(origin=Reader.Origin.INVITED)


def filter_tags_from_imports(study: Study) -> QuerySet[Tag]:
    return Tag.objects.filter(case__study=study, read=None)


def bind_commit_hook(hook: Callable[[ImportSummary], object]) -> AbstractContextManager[object]:
    """Call `hook` in the transaction that commits an import, even an empty one. An exception cancels the import."""
    return _commit_hook.set(hook)


class PendingImport:
    """An import whose rows are hidden until `commit`."""

    def __init__(self, study: Study, kind: str, summary: ImportSummary) -> None:
        self.study, self.kind, self.summary = study, kind, summary
        # The values of the record's fields. The block of `commit` may add to `id_ranges`.
        self.changes: dict[str, Any] = {}
        self.id_ranges: dict[str, list[int]] = {}

    @cached_property
    def changeset(self) -> Changeset:
        return Changeset.objects.create(study=self.study)

    @contextmanager
    def commit(self, cases: Collection[IndexedCase] = (), *, recount: bool = False) -> Iterator[dict[str, Any]]:
        """Open the transaction that reveals the rows after the block, unless one of `cases` has been edited.

        The block may add to the yielded `Import.changes`. With `recount`, the cases' derived state follows.
        """
        changeset, record, guard = self.changeset, self._record, CaseGuard(self.study, cases)
        guard.require_unchanged()
        late_changes: dict[str, Any] = {}
        with transaction.atomic():
            offers.lock_study(self.study.pk)
            current = Study.objects.filter(pk=self.study.pk).first()
            if not current or _get_parser_settings(current) != _get_parser_settings(self.study):
                raise build_conflict_error("the study")
            guard.require_unchanged()
            yield late_changes
            changesets.commit_changeset(changeset)
            if recount:
                enqueue_change(self.study, [case.pk for case in cases])
            if record:
                fields = {"changes": self.changes | late_changes} if late_changes else {}
                Import.objects.filter(pk=record.pk).update(
                    created_at=timezone.now(), summary=str(self.summary), id_ranges=self.id_ranges, **fields
                )
                self.summary.import_id = record.pk
            if hook := _commit_hook.get():
                hook(self.summary)

    @cached_property
    def _record(self) -> Import | None:
        # Wait for the transactions that have allocated IDs within the ranges.
        with transaction.atomic():
            offers.lock_study(self.study.pk)
        id_ranges = self.id_ranges
        for model in (model for model in changesets.list_staged_models() if model not in (Offer, Import)):
            rows = changesets.filter_added_rows(self.changeset, model).filter(pk__gt=0)
            first_id, last_id = rows.aggregate(Min("pk"), Max("pk")).values()
            if first_id:
                id_ranges[model._meta.label] = [first_id, last_id]
            if first_id and model in (Case, Cohort, Reader):
                other_rows = model.objects.filter(study=self.study, pk__range=(first_id, last_id))
                id_ranges[model._meta.label] += list_ids(other_rows)
        if not (id_ranges or self.summary.added or self.summary.completed):
            return None
        return self.study.imports.create(
            kind=self.kind,
            summary=str(self.summary),
            id_ranges=id_ranges,
            changes=self.changes,
            changeset_mark=self.changeset.addition_mark,
        )


def _get_parser_settings(study: Study) -> object:
    return study.question_names, study.table_units


@contextmanager
def open_import(study: Study, kind: str, summary: ImportSummary) -> Iterator[PendingImport]:
    """Exclude the study's other imports for the block. A dry run reads a snapshot, and takes no lock."""
    with open_db_snapshot() if summary.dry_run else changesets.lock_imports(study):
        yield PendingImport(study, kind, summary)


def set_import_file_name(summary: ImportSummary, file_name: str) -> None:
    if summary.import_id:
        Import.objects.filter(pk=summary.import_id).update(file_name=sanitize_cell_value(file_name)[-255:])

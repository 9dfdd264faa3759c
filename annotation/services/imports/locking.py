"""Detecting changes to cases and readers between an import's parsing and its commit."""

from collections.abc import Container, Iterable, Iterator

from django.db.models import QuerySet

from annotation.database import iter_batches
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.units import build_units, merge_rows_into_tables
from annotation.models import Case, Study
from annotation.parsers.case_index import CaseIndex, IndexedCase

_EDITABLE_CASE_FIELDS = ("sentences", "options", "answer", "figures", "table_headers", "question", "reply")


def iter_indexed_cases(cases: QuerySet[Case]) -> Iterator[IndexedCase]:
    """Yield `cases`, each with the revision and fingerprint that `CaseGuard` compares."""
    rows = cases.values_list("pk", "external_id", "variant", "revision", *_EDITABLE_CASE_FIELDS)
    for pk, external_id, variant, revision, *content in rows.iterator():
        sentences, options, answer, figures, table_headers, *_ = content
        texts = {option["letter"]: option["text"] for option in options}
        merged = merge_rows_into_tables(build_units(sentences, figures, table_headers)) if table_headers else []
        yield (
            IndexedCase(
                pk,
                external_id,
                variant,
                len(sentences),
                texts,
                answer,
                fingerprint=hash(repr(content)),
                figure_positions=tuple(figure["position"] for figure in figures),
                figure_hashes=tuple(figure["sha256"] for figure in figures),
                whole_table_unit_count=len(merged) or None,
                revision=revision,
            )
        )


def load_case_index(study: Study) -> CaseIndex:
    if not (case_index := CaseIndex(iter_indexed_cases(study.cases.all()))):
        raise InvalidInputError(f"The study {study.slug} has no cases yet. Run `pertinent import_cases` first.")
    return case_index


def build_conflict_error(subject: object) -> InvalidInputError:
    return InvalidInputError(f"Nothing was saved: {subject} was changed meanwhile. Try again.")


def require_no_withdrawn_reader(study: Study, reader_ids: Container[int | None]) -> None:
    """Raise if a reader has withdrawn, which left their hidden rows in place. The caller holds the study lock."""
    if any(pk in reader_ids for pk in study.readers.exclude(withdrawn_at=None).values_list("pk", flat=True)):
        raise build_conflict_error("one of the file's readers")


class CaseGuard:
    def __init__(self, study: Study, cases: Iterable[IndexedCase]) -> None:
        self._study, self._cases = study, {case.pk: case for case in cases}
        self._checked_revisions = {pk: case.revision for pk, case in self._cases.items()}

    def require_unchanged(self) -> None:
        """Raise `InvalidInputError` if a case was edited or deleted after it was indexed.

        Only cases with a new revision are loaded, so a call before taking the study lock makes the next one quick.
        """
        revisions = dict(self._study.cases.values_list("pk", "revision")) if self._cases else {}
        changed_ids = [pk for pk, revision in self._checked_revisions.items() if revisions.get(pk) != revision]
        for batch in iter_batches(changed_ids):
            rows = Case.objects.filter(pk__in=batch).values_list("pk", *_EDITABLE_CASE_FIELDS)
            fingerprints = {pk: hash(repr(content)) for pk, *content in rows}
            for pk in batch:
                if fingerprints.get(pk) != self._cases[pk].fingerprint:
                    raise build_conflict_error(self._cases[pk])
                self._checked_revisions[pk] = revisions[pk]

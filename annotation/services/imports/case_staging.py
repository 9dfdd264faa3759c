"""Staging new cases with their variant checks and offers."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from annotation.database import analyze_grown_table, iter_batches, list_ids, write_in_batches
from annotation.models import Case, Changeset, Cohort, Offer, Study
from annotation.services.consensus import offers
from annotation.services.consensus.changes import apply_pending_changes
from annotation.services.imports import changesets
from annotation.services.imports.history import PendingImport
from annotation.signals import variants_staged

# To bound memory use, a cohort's incomplete sample is filled from an import's first so many cases.
_MAX_LOADED_CASE_COUNT = 200_000


class _SettingsChangedError(Exception):
    pass


def stage_cases(
    changeset: Changeset, rows: Iterable[dict[str, Any]], findings: Mapping[tuple[str, str], list[Any]]
) -> None:
    """Insert `rows`, and the `findings` of the checked variants, which are by external ID and variant."""
    changesets.stage_rows(changeset, Case, rows, study=changeset.study_id)
    identities = ((case.pk, (case.external_id, case.variant)) for case in _iter_staged_cases(changeset))
    write_in_batches(
        ((pk, findings[identity]) for pk, identity in identities if identity in findings) if findings else (),
        lambda batch: variants_staged.send(Case, findings=dict(batch)),
    )


def _iter_staged_cases(changeset: Changeset) -> Iterator[Case]:
    cases = Case.including_hidden.only("external_id", "variant", "source", "purpose", "review").order_by("pk")
    for batch in iter_batches(list_ids(changesets.filter_added_rows(changeset, Case))):
        yield from cases.filter(pk__in=batch)


def commit_with_offers(pending: PendingImport, write_other_changes: Callable[[dict[str, Any]], None]) -> None:
    """Stage the cases' offers, and commit. Repeat that if an admin changes a cohort or target meanwhile."""
    while True:
        settings = _load_offer_settings(pending.study)
        _stage_offers(pending.changeset)
        with suppress(_SettingsChangedError), pending.commit() as changes:
            if _load_offer_settings(pending.study) != settings:
                raise _SettingsChangedError
            write_other_changes(changes)
            return
        changesets.delete_marked_rows(Offer, pending.changeset.addition_mark)


def _load_offer_settings(study: Study) -> list[Any]:
    return [
        *Study.objects.filter(pk=study.pk).values("read_target", "attempt_cap"),
        *study.cohorts.exclude(read_target=None).order_by("pk").values(),
    ]


def _stage_offers(changeset: Changeset) -> None:
    study = Study.objects.filter(pk=changeset.study_id).first() or changeset.study
    sample_cohort_ids = set(study.cohorts.filter(selection=Cohort.Selection.SAMPLE).values_list("pk", flat=True))
    if sample_cohort_ids:
        # The stored offers must show how full each sample is.
        apply_pending_changes(study)
    for index, cases in enumerate(iter_batches(_iter_staged_cases(changeset), _MAX_LOADED_CASE_COUNT)):
        for cohort_cases, cohort_id, target, cap in offers.iter_offer_groups(study, cases):
            if not (index and cohort_id in sample_cohort_ids):
                terms: dict[str, Any] = {
                    "cohort_id": cohort_id,
                    "target": target,
                    "cap": cap,
                    "changeset_mark": changeset.addition_mark,
                }
                write_in_batches(
                    cohort_cases,
                    partial(offers.insert_missing_offers, study, **terms),
                    min_size=changesets.MIN_BATCH_SIZE,
                )
        # Free this batch before the next one is loaded.
        cases.clear()
        cohort_cases.clear()
    analyze_grown_table(changesets.filter_added_rows(changeset, Offer))

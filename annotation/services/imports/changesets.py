"""Adding and removing many rows in short transactions, so that the whole takes effect at once or not at all.

Each row gets a mark of a `Changeset`, and one short transaction sets `is_committed`. That reveals the added rows and
hides the removed ones. Whether it commits, fails or is killed, finalizing the changeset then deletes the hidden rows.
"""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from graphlib import TopologicalSorter
from typing import Any

from django.apps import apps
from django.db import DatabaseError, IntegrityError
from django.db.models import F, QuerySet

from annotation import jobs
from annotation.database import (
    analyze_grown_table,
    insert_rows_in_bulk,
    list_ids,
    lock_rows,
    try_named_lock,
    write_in_batches,
)
from annotation.domain.exceptions import InvalidInputError
from annotation.jobs.registry import import_task_modules
from annotation.models import Case, Changeset, Study
from annotation.models.changesets import StagedModel
from annotation.services import figure_files
from annotation.services.consensus import offers
from annotation.services.imports.locking import build_conflict_error
from annotation.services.participants.cohorts import refill_cohort_samples
from annotation.signals import cases_added, originals_changed

log = logging.getLogger(__name__)

FINALIZE_TASK_NAME = "finalize_changesets"
# Inserting, marking or deleting so many rows takes about 20 ms at most.
MIN_BATCH_SIZE = 100
_try_import_lock = partial(try_named_lock, "imports")


@contextmanager
def lock_imports(study: Study) -> Iterator[None]:
    """Exclude other imports and undos, and finalize the study's changesets before and after the block.

    Use it outside any transaction.
    """
    # A command would otherwise import them in the commit's transaction.
    import_task_modules()
    with _try_import_lock(study.pk, blocking=True):
        if not Study.objects.filter(pk=study.pk).exists():
            raise InvalidInputError(f"Nothing was saved: the study {study.slug} has been deleted.")
        _finalize_changesets(study)
        try:
            yield
        except IntegrityError as error:
            log.warning("A changeset conflicts with a concurrent change: %s", str(error).partition("\n")[0])
            raise build_conflict_error("the study") from error
        finally:
            # The outcome is already decided, so an error here must not replace it.
            try:
                _finalize_changesets(study)
            except DatabaseError as error:
                log.warning("Finalizing a changeset failed, and a job will retry: %s", error)


def filter_added_rows(changeset: Changeset, model: type[StagedModel]) -> QuerySet[Any]:
    return model.including_hidden.filter(changeset_mark=changeset.addition_mark)


def stage_rows(changeset: Changeset, model: type[StagedModel], rows: Iterable[dict[str, Any]], **shared: Any) -> None:
    """Insert hidden `rows` as `insert_rows_in_bulk` does. One with the `id` -N replaces the removed row N."""

    def insert_rows(batch: list[dict[str, Any]]) -> None:
        # Whoever holds the study lock can then test for a hidden row before inserting the same one.
        offers.lock_study(changeset.study_id)
        insert_rows_in_bulk(model, batch, changeset_mark=changeset.addition_mark, **shared)

    write_in_batches(rows, insert_rows, min_size=MIN_BATCH_SIZE, get_length=lambda row: len(str(row)))
    analyze_grown_table(filter_added_rows(changeset, model))


def stage_removal(changeset: Changeset, model: type[StagedModel], ids: Iterable[int]) -> None:
    def mark_rows(batch: list[int]) -> None:
        rows: QuerySet[Any] = model.including_hidden.filter(pk__in=batch)
        offers.lock_study(changeset.study_id)
        if hasattr(model, "case"):
            lock_rows(Case.including_hidden.filter(pk__in=rows.values("case")))
        rows.update(changeset_mark=changeset.removal_mark)

    write_in_batches(ids, mark_rows, min_size=MIN_BATCH_SIZE)


def commit_changeset(changeset: Changeset) -> None:
    """Commit in the caller's transaction, which holds the study lock. On SQLite, readers wait for that transaction."""
    Changeset.objects.filter(pk=changeset.pk).update(is_committed=True)


def list_staged_models() -> list[type[StagedModel]]:
    """Return each model before those that it refers to."""
    models = [model for model in apps.get_models() if issubclass(model, StagedModel)]
    graph = {model: [f.related_model for f in model._meta.fields if f.related_model in models] for model in models}
    return list(TopologicalSorter[Any](graph).static_order())[::-1]


def delete_marked_rows(model: type[StagedModel], mark: int) -> None:
    ids = list_ids(model.including_hidden.filter(changeset_mark=mark))
    # A cohort can lose its mark meanwhile. With the mark's index, each batch would scan all of the marked rows.
    rows = model.including_hidden.alias(unindexed_mark=F("changeset_mark") + 0).filter(unindexed_mark=mark)
    write_in_batches(ids, lambda batch: rows.filter(pk__in=batch).only("pk").delete(), min_size=MIN_BATCH_SIZE)


def _finalize_changesets(study: Study) -> None:
    """Each step is idempotent, so a later call resumes an interrupted one. The caller holds the import lock."""
    for changeset in Changeset.objects.filter(study=study.pk).select_related("study"):
        if changeset.is_committed:
            _update_state_derived_from_cases(changeset)
        hidden_cases = Case.including_hidden.filter(changeset_mark=changeset.hidden_mark)
        figure_files.delete_figure_files_of_hidden_cases(hidden_cases)
        for model in list_staged_models():
            delete_marked_rows(model, changeset.hidden_mark)
            _restore_replaced_ids(changeset, model)
        changeset.delete()


def _restore_replaced_ids(changeset: Changeset, model: type[StagedModel]) -> None:
    ids = list_ids(filter_added_rows(changeset, model).filter(pk__lt=0))
    rows: QuerySet[Any] = model.including_hidden.all()
    write_in_batches(ids, lambda batch: rows.filter(pk__in=batch).update(id=-F("id")), min_size=MIN_BATCH_SIZE)


def _update_state_derived_from_cases(changeset: Changeset) -> None:
    study = changeset.study
    added_cases = filter_added_rows(changeset, Case)
    removed_cases = Case.including_hidden.filter(changeset_mark=changeset.removal_mark)
    families = (added_cases | removed_cases).filter(variant="").values("external_id")
    variants = study.cases.filter(variant__gt="", external_id__in=families)
    if variant_ids := list_ids(variants.exclude(changeset_mark=changeset.addition_mark)):
        originals_changed.send(Case, study=study, variant_ids=variant_ids)

    def send_cases_added(case_ids: list[int]) -> None:
        offers.lock_study(study.pk)
        cases_added.send(Case, study=study, case_ids=case_ids)

    write_in_batches(list_ids(added_cases), send_cases_added, min_size=MIN_BATCH_SIZE)
    if removed_cases.exists():
        refill_cohort_samples(study)


def finalize_abandoned_changesets(study: Study) -> None:
    with _try_import_lock(study.pk, blocking=False) as is_locked:
        if is_locked:
            _finalize_changesets(study)


def enqueue_abandoned_changesets() -> None:
    """Enqueue a job for each study with a changeset whose process has died."""
    for study in Study.objects.filter(changesets__isnull=False):
        with _try_import_lock(study.pk, blocking=False) as is_abandoned:
            pass
        if is_abandoned and not study.jobs.filter(task=FINALIZE_TASK_NAME).exists():
            jobs.enqueue_job(FINALIZE_TASK_NAME, study)

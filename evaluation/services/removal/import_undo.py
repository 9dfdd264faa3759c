"""Undoing an import: removing what it added, and rebuilding the state that is derived from it."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

from django.db import transaction
from django.db.models import Max, QuerySet
from django.utils import timezone

from annotation.database import build_id_list_sql, iter_batches, list_ids, lock_rows
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Changeset, Cohort, Import, Offer, Read, Reader, Study
from annotation.models.changesets import StagedModel
from annotation.services import audit, figure_files
from annotation.services.consensus import offers
from annotation.services.consensus.changes import apply_pending_changes, enqueue_change
from annotation.services.imports import case_figures, changesets
from annotation.services.imports.locking import CaseGuard, iter_indexed_cases
from annotation.services.moderation.figure_editing import get_figures_frozen_reason, require_removable_figure
from annotation.services.studies.hours_budget import apply_hours_budget
from evaluation.inference.repeats import list_repeats
from evaluation.models import ModelResult
from evaluation.services.removal.undo_plan import UndoPlan
from evaluation.services.runs import result_merging


def find_import(study: Study, import_id: int | None = None) -> Import:
    """Return the import `import_id`, or else the latest one that has not been undone."""
    if import_id is None:
        if record := study.imports.filter(undone_at=None).order_by("pk").last():
            return record
        raise InvalidInputError(f"The study {study.slug} has no recorded import to undo.")
    if record := study.imports.filter(pk=import_id).first():
        return record
    raise InvalidInputError(f"The study {study.slug} has no import {import_id}. List its imports with --list.")


def describe_removals(counts: dict[str, int]) -> str:
    return ", ".join(f"{noun}: {count:,}" for noun, count in counts.items()) or "nothing"


def describe_undo(record: Import, counts: dict[str, int]) -> str:
    file_name = f" of {record.file_name}" if record.file_name else ""
    return f"Undid import {record.pk}{file_name}. Removed {describe_removals(counts)}."


def undo_import(*, record: Import) -> dict[str, int]:
    """Undo `record` as a changeset, and return the removed rows' counts. The cases' derived state follows."""
    study = record.study
    with changesets.lock_imports(study):
        if record.changes.get("attached_figures"):
            apply_pending_changes(study)
        with transaction.atomic():
            _lock_study_and_physicians(study)
            last_ids = {model: _get_last_id(model) for model in (Case, Offer, Read, ModelResult)}
        # Before the record, whose positions an edit of a case moves.
        guard = CaseGuard(study, iter_indexed_cases(_filter_cases_of_merged_results(find_import(study, record.pk))))
        plan = UndoPlan(find_import(study, record.pk))
        _require_undoable(plan)
        figure_removals = _plan_figure_removals(plan)
        counts, changeset = plan.count_removals(), Changeset.objects.create(study=study)
        _stage_undo(changeset, plan)
        unstaged_ids = {rows.model: list(rows.values_list("pk", flat=True)) for rows in (plan.questions, plan.sources)}
        guard.require_unchanged()
        with transaction.atomic():
            _lock_study_and_physicians(study)
            guard.require_unchanged()
            _include_concurrent_changes(changeset, plan, last_ids)
            changesets.commit_changeset(changeset)
            enqueue_change(study, plan.read_case_ids)
            for model, ids in unstaged_ids.items():
                model.objects.filter(pk__in=build_id_list_sql(ids)).delete()
            for values in figure_removals:
                enqueue_change(study, set(values), "remove_imported_figures", values=values)
            _restore_score_methods(plan)
            _restore_source_terms(plan)
            record.undone_at = timezone.now()
            record.save(update_fields=["undone_at"])
            audit.record_audit_event(study, "import.undone", import_id=record.pk, kind=record.kind)
            if Study.objects.filter(pk=study.pk, paused_by_budget=True).exists():
                apply_hours_budget(study)
        if hashes := {sha256 for values in figure_removals for sha256 in chain.from_iterable(values.values())}:
            apply_pending_changes(study)
            figure_files.delete_figure_files_on_commit(hashes)
    return counts


def _plan_figure_removals(plan: UndoPlan) -> list[dict[int, list[str]]]:
    """Return the hashes to remove by case ID: first of the originals, whose rewrites follow, then of the variants."""
    families = {case.external_id for case, _ in plan.attached_figures}
    original_hashes: dict[int, list[str]] = {}
    variant_hashes: dict[int, list[str]] = {pk: [] for pk in case_figures.list_variant_ids(plan.study, families)}
    for case, number in plan.attached_figures:
        if reason := get_figures_frozen_reason(case):
            raise InvalidInputError(reason)
        hashes = variant_hashes if case.variant else original_hashes
        hashes.setdefault(case.pk, []).append(require_removable_figure(case, number).sha256)
    return [original_hashes, variant_hashes]


def _lock_study_and_physicians(study: Study) -> None:
    """Wait for the claims in progress, and delay new ones, each of which locks its reader."""
    offers.lock_study(study.pk)
    lock_rows(study.readers.exclude(origin=Reader.Origin.IMPORTED))


def _get_last_id(model: type[StagedModel]) -> int:
    return model.including_hidden.aggregate(id=Max("pk", default=0))["id"]


def _require_undoable(plan: UndoPlan) -> None:
    if reason := plan.get_blocking_reason():
        raise InvalidInputError(reason)


def _filter_cases_of_merged_results(record: Import) -> QuerySet[Case]:
    result_ids = build_id_list_sql(map(int, record.changes.get("merged_results", ())))
    return Case.objects.filter(pk__in=ModelResult.objects.filter(pk__in=result_ids).values("case"))


def _list_dependent_rows(changeset: Changeset) -> list[QuerySet[Any]]:
    """Return the rows that the removal of a case or cohort cascades to, and that pages or readers look up directly."""
    mark = changeset.removal_mark
    return [
        Offer.objects.filter(case__changeset_mark=mark),
        Offer.objects.filter(cohort__changeset_mark=mark),
        ModelResult.objects.filter(case__changeset_mark=mark),
    ]


def _stage_undo(changeset: Changeset, plan: UndoPlan) -> None:
    changesets.stage_removal(changeset, Case, sorted(plan.removed_case_ids))
    changesets.stage_removal(changeset, Cohort, plan.cohort_ids)
    tables: list[QuerySet[Any]] = [plan.tags, plan.reads, plan.results, plan.readers, plan.runs]
    for rows in tables + _list_dependent_rows(changeset):
        changesets.stage_removal(changeset, rows.model, list_ids(rows))
    result_merging.stage_result_drafts(changeset, _iter_unmerged_results(plan))


def _include_concurrent_changes(changeset: Changeset, plan: UndoPlan, last_ids: dict[Any, int]) -> None:
    """Account for the rows that were created since `last_ids`. Usually there are few, so this is quick."""
    study, mark = plan.study, changeset.removal_mark
    recent_reads = [Read.objects.filter(pk__gt=last_ids[Read]), Read.objects.filter(held_until__isnull=False)]
    recent_case_ids = {pk for reads in recent_reads for pk in reads.values_list("case_id", flat=True)}
    has_new_cases = study.pk in Case.objects.filter(pk__gt=last_ids[Case]).values_list("study_id", flat=True)
    if has_new_cases or not recent_case_ids.isdisjoint(plan.affected_case_ids):
        _require_undoable(current_plan := UndoPlan(plan.record))
        new_variant_ids = current_plan.removed_case_ids - plan.removed_case_ids
        Case.objects.filter(pk__in=build_id_list_sql(new_variant_ids)).update(changeset_mark=mark)
    for rows in _list_dependent_rows(changeset):
        # The ID list keeps the database from scanning the marked rows.
        new_ids = list_ids(rows.model.objects.filter(pk__gt=last_ids[rows.model]))
        if new_ids:
            rows.filter(pk__in=build_id_list_sql(new_ids)).update(changeset_mark=mark)
    # A cohort stays if someone has joined it, has been invited to it, or can sign up for it.
    references = (
        study.readers.exclude(changeset_mark=mark),
        study.invitations.filter(accepted_at=None),
        study.panel_links.filter(revoked_at=None),
        recent_reads[0],
    )
    used_ids = {pk for rows in references for pk in rows.values_list("cohort", flat=True) if pk}
    study.cohorts.filter(pk__in=used_ids, changeset_mark=mark).update(changeset_mark=None)
    for cohort in study.cohorts.filter(pk__in=plan.cohort_ids, changeset_mark=None):
        cohort.offers.filter(changeset_mark=mark).update(changeset_mark=None)


def _iter_unmerged_results(plan: UndoPlan) -> Iterator[result_merging.ResultDraft]:
    """Yield the earlier results without the repeats, sentence values and figure records that the import added."""
    for batch in iter_batches(plan.merged_results):
        results = ModelResult.objects.filter(pk__in=batch)
        for result in result_merging.iter_result_drafts(results):
            if result.case_id in plan.removed_case_ids:
                continue
            additions = plan.merged_results[result.pk or 0]
            for name in additions.keys() & result_merging.SENTENCE_FIELDS:
                stored_values = enumerate(getattr(result, name), 1)
                values = [None if position in additions[name] else value for position, value in stored_values]
                setattr(result, name, values if any(value is not None for value in values) else [])
            if numbers := additions.get("repeats"):
                repeats = list_repeats(result.repeats, result.status, result.reply, result.answer)
                result_merging.set_result_repeats(result, [item for item in repeats if item["repeat"] not in numbers])
            if "r_squared" in additions:
                result.r_squared = None
            for sha256 in chain.from_iterable(additions.get("figures", ())):
                result.details["figures"].pop(sha256, None)
            yield result


def _list_changes_of_other_imports(plan: UndoPlan, key: str) -> set[Any]:
    values = plan.other_imports.filter(changes__has_key=key).values_list(f"changes__{key}", flat=True)
    return {item for items in values for item in items}


def _restore_score_methods(plan: UndoPlan) -> None:
    """Remove the `score_method` of each run for which no remaining import names one."""
    key = "score_method_run_ids"
    run_ids = set(plan.record.changes.get(key, ())) - _list_changes_of_other_imports(plan, key)
    for run in plan.study.model_runs.filter(pk__in=build_id_list_sql(run_ids)):
        run.provenance.pop("score_method", None)
        run.save(update_fields=["provenance"])


def _restore_source_terms(plan: UndoPlan) -> None:
    """Unmark each source that no remaining import marks as not for redistribution."""
    key = "restricted_sources"
    names = plan.record.changes.get(key, {}).keys() - _list_changes_of_other_imports(plan, key)
    records = plan.study.imports.filter(kind=Import.Kind.CASES).order_by("pk")
    # The last import to find a source unmarked has its terms. If there is none, an unrecorded import marked it.
    previous_terms = {
        name: terms
        for record in (records if names else ())
        for name, terms in record.changes.get(key, {}).items()
        if name in names and not terms["not_for_redistribution"]
    }
    for name, terms in previous_terms.items():
        plan.study.sources.filter(name=name).update(**terms)

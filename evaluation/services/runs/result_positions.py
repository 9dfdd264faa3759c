"""Keeping a case's model results on their units when a figure is attached, moved or removed."""

from collections.abc import Mapping
from collections.abc import Set as AbstractSet
from typing import Any

from annotation.domain.units import move_unit_values
from annotation.models import Case, Import
from evaluation.models import ModelResult, ModelRun
from evaluation.services.runs.result_merging import SENTENCE_FIELDS
from evaluation.services.runs.scheduling import discard_case_results, requeue_pending_results


def move_model_result_values(
    case: Case, position_map: Mapping[int, int], changed_hashes: AbstractSet[str], **_: Any
) -> None:
    """Handle `units_moved`. Discard each result whose prompt had a figure in `changed_hashes`."""
    own_results = case.model_results.exclude(run__backend=ModelRun.Backend.IMPORTED)
    rows = own_results.values_list("run_id", "details__figures") if changed_hashes else ()
    run_ids = {run_id for run_id, record in rows if not changed_hashes.isdisjoint(record or ())}
    for run in ModelRun.objects.filter(pk__in=run_ids).order_by("pk"):
        discard_case_results(run, case)
    requeue_pending_results(case)
    unit_count, results = len(case.sentences), list(case.model_results.exclude(status=ModelResult.Status.PENDING))
    for result in results:
        for name in SENTENCE_FIELDS:
            setattr(result, name, move_unit_values(getattr(result, name), position_map, unit_count))
        for report in result.details.get("self_reports", ()):
            report["labels"] = move_unit_values(report["labels"], position_map, unit_count)
        result.save(update_fields=[*SENTENCE_FIELDS, "details"])
    # Undoing an import finds the values that it added by their positions. A changeset can have negated an ID.
    result_keys = [str(abs(result.pk)) for result in results]
    records = Import.objects.filter(study_id=case.study_id, kind=Import.Kind.RESULTS, undone_at=None)
    for record in records.exclude(changes__merged_results={}) if results else ():
        merged_results = record.changes.get("merged_results", {})
        for additions in (changed := [merged_results[key] for key in result_keys if key in merged_results]):
            for name in additions.keys() & SENTENCE_FIELDS:
                additions[name] = [position_map[position] for position in additions[name] if position in position_map]
        if changed:
            record.save(update_fields=["changes"])

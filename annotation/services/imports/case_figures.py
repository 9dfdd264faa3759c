"""The figures of imported cases: storing them, giving them to variants, and completing stored cases."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import Any, NamedTuple

from django.db import transaction
from django.db.models import Max

from annotation.database import iter_batches
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.units import Figure, get_case_units, get_unit_fields
from annotation.models import Case, Read, Study
from annotation.parsers import case_index, figure_placement
from annotation.parsers.case_figures import REMOVED_FIGURES_KEY
from annotation.parsers.import_results import ImportSummary
from annotation.parsers.parsed_case import CaseDraft
from annotation.services import figure_files
from annotation.services.consensus.changes import apply_pending_changes, enqueue_change
from annotation.services.consensus.operations import register_operation
from annotation.services.moderation import figure_editing

# Changing a case's figures takes about 15 ms.
_CASES_PER_BATCH = 4


def inherit_figures(study: Study, drafts: Sequence[CaseDraft]) -> None:
    """Give each rewritten variant that has `inherits_figures` the figures of its original."""
    variants = [draft for draft in drafts if draft.inherits_figures]
    originals: dict[str, Case] = {}
    for batch in iter_batches({draft.external_id for draft in variants}):
        cases = study.cases.with_figures().filter(variant="", external_id__in=batch)
        originals |= {case.external_id: case for case in cases}
    for draft in variants:
        if original := originals.get(draft.external_id):
            units = get_case_units(draft)
            if not figure_placement.is_text_selection(units, original.units):
                for name, value in get_unit_fields(figure_placement.copy_figures(original.units, units)).items():
                    setattr(draft, name, value)


def list_new_figures(draft: CaseDraft, other: Any) -> list[Figure]:
    """Return the figures in the file of `draft` that the same case, `other`, neither has nor has had."""
    if not draft.figures or draft.inherits_figures:
        return []
    return _filter_new_figures(draft.figures, other)


def _filter_new_figures(figure_fields: Iterable[dict[str, Any]], other: Any) -> list[Figure]:
    # The source's hash is the same under every version of the encoder, and an export's source is a stored file.
    hashes = {figure[key] for figure in other.figures for key in ("sha256", "source_sha256")}
    hashes.update(other.metadata.get(REMOVED_FIGURES_KEY, ()))
    figures = (Figure(**fields) for fields in figure_fields)
    return [figure for figure in figures if hashes.isdisjoint({figure.sha256, figure.source_sha256} - {""})]


def can_complete(other: Any, figures: Iterable[Figure]) -> bool:
    """Return whether `other` is a stored case in which `figures` would replace none."""
    used_numbers = {figure["number"] for figure in other.figures}
    return not isinstance(other, CaseDraft) and used_numbers.isdisjoint(figure.number for figure in figures)


def store_draft_images(draft: CaseDraft) -> None:
    for load_image in draft.image_loaders.values():
        figure_files.store_figure_image(load_image())


class _Completion(NamedTuple):
    """The `figures` of `draft` that the stored case `case_id` lacks."""

    row_number: int
    case_id: int
    draft: CaseDraft
    figures: list[Figure]

    @property
    def hashes(self) -> list[str]:
        return [figure.sha256 for figure in self.figures]


class CompletionPlan:
    """The figures that an import gives to stored cases. They are attached by a change that its commit enqueues."""

    def __init__(self, study: Study, summary: ImportSummary) -> None:
        self._study, self._summary = study, summary
        self._last_read_id = Read.including_hidden.aggregate(pk=Max("pk", default=0))["pk"]
        self._completions: dict[int, _Completion] = {}
        self._variant_ids: set[int] = set()

    def add_case(self, row_number: int, case_id: int, draft: CaseDraft, figures: list[Figure]) -> bool:
        """Return whether the case can get `figures`. Otherwise, reject its row."""
        # Completions stay in memory, so the text is dropped.
        draft = CaseDraft(draft.external_id, draft.variant, image_loaders=draft.image_loaders)
        completion = _Completion(row_number, case_id, draft, figures)
        if not self._reject_if_frozen(completion):
            self._completions[case_id] = completion
        return case_id in self._completions

    def _reject_if_frozen(self, completion: _Completion) -> bool:
        case = Case.objects.get(pk=completion.case_id)
        if reason := figure_editing.get_figures_frozen_reason(case):
            name = case_index.format_case_name(case.external_id, case.variant)
            self._summary.reject_row(completion.row_number, f"{name} cannot get its figure. {reason[:-1]}")
        return bool(reason)

    def update_summary(self) -> None:
        self._summary.completed = len(self._completions)
        self._summary.counts["figures for stored cases"] = sum(len(row.figures) for row in self._completions.values())

    @contextmanager
    def wrap_commit(self) -> Iterator[None]:
        """Store the files before the block, which commits, and attach the figures after it."""
        self._variant_ids = list_variant_ids(self._study, {row.draft.external_id for row in self._completions.values()})
        unused_hashes = self._list_hashes()
        try:
            self._store_images()
            yield
            unused_hashes -= self._list_hashes()
        finally:
            figure_files.delete_figure_files_on_commit(unused_hashes)
        if self._completions:
            # Until the commit, the removal of an equal figure from another case could delete its files.
            self._store_images(skip_existing=True)
            apply_pending_changes(self._study)

    def _list_hashes(self) -> set[str]:
        return {sha256 for row in self._completions.values() for sha256 in row.hashes}

    def _store_images(self, *, skip_existing: bool = False) -> None:
        for row in self._completions.values():
            for sha256 in row.draft.image_loaders.keys() & row.hashes:
                if not (skip_existing and figure_files.get_figure_storage().exists(sha256)):
                    figure_files.store_figure_image(row.draft.image_loaders[sha256]())

    def enqueue(self, *, skip_invalid: bool) -> dict[int, list[str]]:
        """Enqueue the change in the commit's transaction, and return the figures' hashes by case ID."""
        if not self._completions:
            return {}
        recent_reads = [Read.objects.filter(pk__gt=self._last_read_id), Read.objects.filter(held_until__isnull=False)]
        read_families = {family for reads in recent_reads for family in reads.values_list("family", flat=True)}
        for row in list(self._completions.values()):
            if row.draft.external_id in read_families and self._reject_if_frozen(row):
                del self._completions[row.case_id]
        self.update_summary()
        self._summary.require_valid(skip_invalid=skip_invalid)
        rows = self._completions.values()
        originals = {row.draft.external_id: row for row in rows if not row.draft.variant}
        # A variant with its own figures precedes its original, whose figures it would otherwise get.
        own_ids = {
            row.case_id
            for row in rows
            if not (original := originals.get(row.draft.external_id)) or original.hashes != row.hashes
        }
        values: dict[int, Any] = {pk: [] for pk in self._variant_ids}
        values |= {row.case_id: list(map(asdict, row.figures)) for row in rows}
        for case_ids in (own_ids, {row.case_id for row in originals.values()}, self._variant_ids - own_ids):
            enqueue_change(self._study, case_ids, figure_files.ATTACH_OPERATION, values=values)
        return {row.case_id: row.hashes for row in rows}


def list_variant_ids(study: Study, families: Collection[str]) -> set[int]:
    """Return the variants of `families`. Their figures follow their original's, so a change must block their claims."""
    rows = study.cases.filter(variant__gt="").values_list("pk", "external_id") if families else ()
    return {pk for pk, family in rows if family in families}


@register_operation(figure_files.ATTACH_OPERATION, is_local=False, blocks_claims=True, max_batch_size=_CASES_PER_BATCH)
def _attach_figure_batch(study: Study, case_ids: list[int], *, values: dict[str, list[dict[str, Any]]]) -> None:
    for case in Case.objects.filter(pk__in=[pk for pk in case_ids if values[str(pk)]]):
        # If a reader has resumed the case meanwhile, it stays among those that lack a figure.
        with suppress(InvalidInputError):
            if figures := _filter_new_figures(values[str(case.pk)], case):
                figure_editing.attach_figures(case=case, figures=figures)


@register_operation("remove_imported_figures", is_local=False, blocks_claims=True, max_batch_size=_CASES_PER_BATCH)
def _remove_figure_batch(study: Study, case_ids: list[int], *, values: dict[str, list[str]]) -> None:
    """`values` has the hashes to remove."""
    for case in Case.objects.filter(pk__in=[pk for pk in case_ids if values[str(pk)]]):
        with suppress(InvalidInputError), transaction.atomic():
            for number in [figure["number"] for figure in case.figures if figure["sha256"] in values[str(case.pk)]]:
                figure_editing.remove_figure(case=case, number=number, is_undo=True)

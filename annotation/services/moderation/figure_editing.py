"""Attaching, captioning, moving and removing figures. Every label, ruling and score stays on its unit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from django.db import transaction

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.domain.units import UNIT_FIELDS, Figure, Unit, get_unit_fields, move_unit_values
from annotation.models import Case, Consensus, Offer, Read
from annotation.parsers import case_figures, figure_placement
from annotation.parsers.cell_parsers import sanitize_cell_value
from annotation.parsers.images import EncodedImage, encode_image
from annotation.parsers.import_results import InvalidRowError
from annotation.services import audit, figure_files
from annotation.services.consensus import offers
from annotation.services.consensus.aggregation import lock_and_recount_cases
from annotation.services.moderation import reopening
from annotation.services.moderation.case_editing import close_unanswered_reads, get_case_in_use_reason
from annotation.signals import figures_changed, units_moved

# The new position of each unit that remains, by its old position.
PositionMap = Mapping[int, int]


def get_figures_frozen_reason(case: Case) -> str:
    """Return why the figures of `case` cannot be changed, or "".

    Imported reads do not block a change. Nor do the ended reads of a set-aside case, which may lack its figure.
    """
    if case.variant and case.derivation:
        return "This variant has its original's figures, so change those."
    is_set_aside = reopening.is_awaiting_correction(case)
    if reason := get_case_in_use_reason(case, ignore_imported=True, ignore_ended=is_set_aside):
        return reason
    for variant in _list_rewrites_with_same_figures(case):
        if get_case_in_use_reason(variant, ignore_imported=True):
            return f"Its variant {variant.variant} has been read or is open, so their figures stay as they are."
    return ""


def _list_variants(case: Case) -> list[Case]:
    variants = Case.objects.filter(study_id=case.study_id, external_id=case.external_id, variant__gt="")
    return [] if case.variant else list(variants.order_by("pk"))


def _list_rewrites_with_same_figures(case: Case) -> list[Case]:
    hashes = sorted(figure["sha256"] for figure in case.figures)
    missing_names = case_figures.list_missing_figure_names(case)
    return [
        variant
        for variant in _list_variants(case)
        if "kept" not in (variant.derivation or {})
        and sorted(figure["sha256"] for figure in variant.figures) == hashes
        and case_figures.list_missing_figure_names(variant) in ({}, missing_names)
        and not figure_placement.is_text_selection(variant.units, case.units)
    ]


def encode_figure_file(name: str, content: bytes) -> EncodedImage:
    try:
        return encode_image(content)
    except InvalidRowError as error:
        raise InvalidInputError(f"{format_quoted(name)} {error}.") from None


def _parse_caption(caption: str) -> str:
    try:
        return case_figures.parse_caption(sanitize_cell_value(caption))
    except InvalidRowError as error:
        raise InvalidInputError(f"Not saved: {error}.") from None


@transaction.atomic
def attach_figure(*, case: Case, image: EncodedImage, caption: str = "", position: int | None = None) -> Figure:
    """Add `image` at `position`, by default after the unit that first cites it or else last."""
    offers.lock_study(case.study_id)
    case.refresh_from_db()
    if any(figure["sha256"] == image.figure.sha256 for figure in case.figures):
        raise InvalidInputError("The case already has this image.")
    attach_figures(case=case, figures=[replace(image.figure, number=0, caption=_parse_caption(caption))])
    figure_files.store_figure_image(image)
    number = next(figure["number"] for figure in case.figures if figure["sha256"] == image.figure.sha256)
    return update_figure(case=case, number=number, position=position)


@transaction.atomic
def attach_figures(*, case: Case, figures: Sequence[Figure]) -> None:
    """Add `figures`, whose files the caller stores, and reopen `case` if it is set aside.

    A figure whose `number` is 0 or in use gets the first free number.
    """

    def add_figures(units: list[Unit]) -> list[Unit]:
        offsets = figure_placement.list_text_offsets(units)
        all_figures = [figure for _, figure in offsets]
        for figure in figures:
            free_numbers = set(range(1, case_figures.MAX_FIGURE_COUNT + 1)) - {other.number for other in all_figures}
            if not free_numbers:
                raise InvalidInputError(f"A case has at most {case_figures.MAX_FIGURE_COUNT} figures.")
            all_figures.append(figure if figure.number in free_numbers else replace(figure, number=min(free_numbers)))
        offsets += figure_placement.find_default_offsets(units, all_figures)[len(offsets) :]
        return figure_placement.insert_figures(units, offsets)

    _edit_case_units(case, add_figures, "figure.attached")
    if (set_aside_offers := case.offers.filter(state=Offer.State.SET_ASIDE)).exists():
        with lock_and_recount_cases(case.study, [case.pk], increment_revisions=False, rebuild=False):
            reopening.reopen_offers(case.study, set_aside_offers)


def update_figure(*, case: Case, number: int, caption: str | None = None, position: int | None = None) -> Figure:
    """Set the caption of the figure `number`, or move it so that it has `position`."""

    def change_figure(units: list[Unit]) -> list[Unit]:
        if position is not None and not 1 <= position <= len(units):
            raise InvalidInputError(f"position must be from 1 to {len(units)}.")
        figure = get_figure(case, number)
        unit = units.pop(figure.position - 1)
        if caption is not None:
            figure = replace(figure, caption=_parse_caption(caption))
        units.insert((position or figure.position) - 1, replace(unit, text=figure.text, figure=figure))
        return units

    _edit_case_units(case, change_figure, "figure.changed")
    return get_figure(case, number)


def require_removable_figure(case: Case, number: int) -> Figure:
    figure = get_figure(case, number)
    if len(case.sentences) == 1:
        raise InvalidInputError("This figure is the case's whole vignette. Retire the case instead.")
    if any(any(labels[figure.position - 1 :][:1]) for labels in case.reads.values_list("labels", flat=True)):
        raise InvalidInputError("Readers have labelled this figure, so it stays.")
    return figure


def remove_figure(*, case: Case, number: int, is_undo: bool = False) -> None:
    """Remove the figure `number`, so that importing its case again does not bring it back.

    With `is_undo`, a later import does bring it back, and the caller deletes its files.
    """

    def drop_figure(units: list[Unit]) -> list[Unit]:
        figure = require_removable_figure(case, number)
        if not is_undo:
            case.metadata.setdefault(case_figures.REMOVED_FIGURES_KEY, []).append(figure.source_sha256)
            figure_files.delete_figure_files_on_commit({figure.sha256})
        del units[figure.position - 1]
        return units

    _edit_case_units(case, drop_figure, "figure.removed")


def get_figure(case: Case, number: int) -> Figure:
    if fields := next((figure for figure in case.figures if figure["number"] == number), None):
        return Figure(**fields)
    raise InvalidInputError(f"The case has no figure {number}.")


@transaction.atomic
def _edit_case_units(case: Case, edit: Callable[[list[Unit]], list[Unit]], audit_action: str) -> None:
    """Lock and reload `case`, replace its units with the result of `edit`, and update its variants to match."""
    offers.lock_study(case.study_id)
    offers.lock_cases([case.pk, *(variant.pk for variant in _list_variants(case))])
    case.refresh_from_db()
    if reason := get_figures_frozen_reason(case):
        raise InvalidInputError(reason)
    rewrites = _list_rewrites_with_same_figures(case)
    if (units := edit(case.units)) == case.units:
        return
    position_map = _replace_units(case, units)
    for variant in rewrites:
        _replace_units(variant, figure_placement.copy_figures(units, variant.units))
    for variant in _list_variants(case):
        if "kept" in (variant.derivation or {}):
            _update_pruned_variant(variant, units, position_map)
    figures_changed.send(Case, case=case)
    audit.record_audit_event(case.study, audit_action, case=case.pk)


def _update_pruned_variant(variant: Case, original_units: list[Unit], position_map: PositionMap) -> None:
    """Follow the original's new positions. The variant never gains a figure, and keeps what a physician has seen."""
    derivation: Any = variant.derivation
    for key in derivation.keys() & {"kept", "relevant"}:
        derivation[key] = _move_positions(derivation[key], position_map)
    variant.save(update_fields=["derivation"])
    if variant.figures and derivation["kept"] and not get_case_in_use_reason(variant, ignore_imported=True):
        _replace_units(variant, [original_units[position - 1] for position in derivation["kept"]])


def _list_unit_keys(units: Sequence[Unit]) -> list[object]:
    """Identify each figure by its number and file, and each text unit by its index among the text units."""
    text_indexes = iter(range(len(units)))
    return [(unit.figure.number, unit.figure.sha256) if unit.figure else next(text_indexes) for unit in units]


def _move_positions(positions: Sequence[int], position_map: PositionMap) -> list[int]:
    return sorted(position_map[position] for position in positions if position in position_map)


def _replace_units(case: Case, units: list[Unit]) -> PositionMap:
    """Store `units`, whose text units are those of `case`, and move every value that has a position."""
    new_positions = {key: position for position, key in enumerate(_list_unit_keys(units), 1)}
    old_keys = enumerate(_list_unit_keys(case.units), 1)
    position_map = {position: new_positions[key] for position, key in old_keys if key in new_positions}
    captions = {(unit.figure.sha256, unit.figure.caption) for unit in units if unit.figure}
    changed_hashes = {old["sha256"] for old in case.figures if (old["sha256"], old["caption"]) not in captions}
    for name, value in get_unit_fields(units).items():
        setattr(case, name, value)
    case.revision += 1
    case.save(update_fields=[*UNIT_FIELDS, "metadata", "revision"])
    with lock_and_recount_cases(case.study, [case.pk], increment_revisions=False, rebuild=False):
        close_unanswered_reads(case)
    for read in (reads := list(case.reads.only("case_id", "labels", "positions"))):
        read.labels = move_unit_values(read.labels, position_map, len(units))
        read.positions = _move_positions(read.positions, position_map)
    Read.objects.bulk_update(reads, ["labels", "positions"])
    for offer in case.offers.exclude(positions=[]):
        Offer.objects.filter(pk=offer.pk).update(positions=_move_positions(offer.positions, position_map))
    if consensus := Consensus.objects.filter(case=case).first():
        consensus.counts = move_unit_values(consensus.counts, position_map, len(units), default=[0, 0, 0])
        consensus.relevant = move_unit_values(consensus.relevant, position_map, len(units), default=False)
        consensus.ties = _move_positions(consensus.ties, position_map)
        consensus.save()
    units_moved.send(Case, case=case, position_map=position_map, changed_hashes=changed_hashes)
    return position_map

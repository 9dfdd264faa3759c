"""Importing cases: `parse_case_file` writes nothing, and `save_cases` writes its result."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from annotation.domain.units import get_case_units
from annotation.models import Case, Import, Study
from annotation.parsers import case_file, case_index
from annotation.parsers.case_figures import lacks_figure
from annotation.parsers.import_results import ImportSummary, ParseResult, build_row_list
from annotation.parsers.parsed_case import CaseDraft
from annotation.parsers.spool import Spool, SpooledDict
from annotation.services import audit
from annotation.services.imports import case_figures, case_staging
from annotation.services.imports.history import PendingImport, open_import
from annotation.services.studies.sources import mark_sources_unpublishable
from annotation.signals import variants_checking

CASE_TEXT_FIELDS = ("text", "sentences", "question", "options", "answer", "turns", "reply", "category", "source")
_CASE_CONTENT_FIELDS = (*CASE_TEXT_FIELDS, "reference", "purpose", "feedback")
_DRAFT_FIELDS = (
    *("external_id", "variant", "metadata", "model_written", "derivation", "figures", "table_headers", "specialty"),
    *_CASE_CONTENT_FIELDS,
)
_GENERATED_ID_PATTERN = re.compile(r"[0-9a-f]{16}")


def import_cases(
    study: Study, path: Path | str, *, dry_run: bool = False, skip_invalid: bool = False, **parser_options: Any
) -> ImportSummary:
    parsed = parse_case_file(study, path, **parser_options)
    return save_cases(study, parsed, dry_run=dry_run, skip_invalid=skip_invalid)


def parse_case_file(study: Study, path: Path | str, **parser_options: Any) -> ParseResult[CaseDraft]:
    """Parse `path` and check its variants against `study`. `parser_options` are those of `parse_case_drafts`."""
    original_ids = set(study.cases.filter(variant="").values_list("external_id", flat=True))
    parsed = case_file.parse_case_drafts(
        study.protocol,
        path,
        question_names=study.question_names,
        stored_original_ids=original_ids,
        split_table_rows=study.table_units == Study.TableUnits.ROW,
        **parser_options,
    )
    if original_ids:
        ids_by_text_hash = _index_cases_with_generated_ids(study, parsed, original_ids)

        def complete_drafts(rows: list[tuple[int, CaseDraft]]) -> None:
            case_figures.inherit_figures(study, [draft for _, draft in rows])
            for _, draft in rows if ids_by_text_hash else ():
                if draft.has_generated_id and draft.external_id not in original_ids:
                    _assign_stored_id(draft, ids_by_text_hash)

        parsed.update_valid(complete_drafts)
    return parsed


def _hash_text_without_whitespace(text: str) -> int:
    return hash("".join(text.split()))


def _index_cases_with_generated_ids(
    study: Study, parsed: ParseResult[CaseDraft], original_ids: set[str]
) -> dict[int, list[int]]:
    """Return the primary keys, by text hash, of the cases with a generated ID that no row of `parsed` has."""
    generated_ids = set(filter(_GENERATED_ID_PATTERN.fullmatch, original_ids))
    if generated_ids:
        generated_ids.difference_update(draft.external_id for _, draft in parsed.valid if draft.has_generated_id)
    rows = study.cases.filter(variant="", reply="", figures=[]).values_list("pk", "external_id", "text", "question")
    ids_by_text_hash = defaultdict(list)
    for pk, external_id, text, question in rows.iterator() if generated_ids else ():
        if external_id in generated_ids:
            ids_by_text_hash[_hash_text_without_whitespace(text + question)].append(pk)
    return ids_by_text_hash


def _assign_stored_id(draft: CaseDraft, ids_by_text_hash: dict[int, list[int]]) -> None:
    """Give `draft` the ID of the case that an earlier version parsed differently from the same row.

    A generated ID hashes the parsed text, so the row would otherwise be imported a second time.
    """
    texts = (draft.text + draft.question, draft.unsplit_text + draft.question, draft.unsplit_text)
    ids = [pk for text in texts for pk in ids_by_text_hash.get(_hash_text_without_whitespace(text), ())]
    option_texts = {option["letter"]: option["text"] for option in draft.options}
    for external_id, options in Case.objects.filter(pk__in=ids).values_list("external_id", "options") if ids else ():
        stored_texts = {option["letter"]: option["text"] for option in options}
        if stored_texts.keys() - draft.unused_option_letters == option_texts.keys() and all(
            text in stored_texts[letter] for letter, text in option_texts.items()
        ):
            draft.external_id = external_id


def save_cases(
    study: Study, parsed: ParseResult[CaseDraft], *, dry_run: bool = False, skip_invalid: bool = False
) -> ImportSummary:
    summary = ImportSummary.from_parse_result(parsed, "case", dry_run=dry_run)
    with open_import(study, Import.Kind.CASES, summary) as pending:
        plan = _CasePlan(study, summary)
        for rows in parsed.valid.iter_batches(900):
            plan.add_rows(rows)
        summary.added = len(plan.new_rows)
        plan.completions.update_summary()
        _warn_of_duplicates_and_lacking_figures(study, plan.new_rows, summary)
        plan.check_variants()
        summary.require_valid(skip_invalid=skip_invalid)
        if not dry_run:
            _write_cases(pending, plan, skip_invalid=skip_invalid)
    return summary


def _build_case(study: Study, draft: CaseDraft) -> Case:
    return Case(study_id=study.pk, **{name: getattr(draft, name) for name in _DRAFT_FIELDS})


class _CasePlan:
    """What an import adds: the rows that are in neither the study nor an earlier row, and figures for stored cases."""

    def __init__(self, study: Study, summary: ImportSummary) -> None:
        self.study, self.summary = study, summary
        self.new_rows: Spool[tuple[int, CaseDraft]] = Spool()
        self.completions = case_figures.CompletionPlan(study, summary)
        self.restricted_sources: set[str] = set()
        self.has_new_variant = self.has_new_image = False
        # These two are by external ID and variant.
        self.findings: SpooledDict[tuple[str, str], list[Any]] = SpooledDict()
        self._accepted_rows: SpooledDict[tuple[str, str], tuple[int, CaseDraft]] = SpooledDict()
        summary.counts = {"sentences": 0, "figures": 0}

    def add_rows(self, rows: list[tuple[int, CaseDraft]]) -> None:
        families = self.study.cases.filter(external_id__in={draft.external_id for _, draft in rows})
        stored = {
            (case.external_id, case.variant): case for case in families.values_list("pk", *_DRAFT_FIELDS, named=True)
        }
        for row_number, draft in rows:
            if draft.not_for_redistribution:
                self.restricted_sources.add(draft.source)
            identity = (draft.external_id, draft.variant)
            if earlier_row := self._accepted_rows.get(identity):
                self._compare_with_known_case(row_number, draft, f"row {earlier_row[0]}", earlier_row[1])
            elif identity in stored:
                self._compare_with_known_case(row_number, draft, "the study", stored[identity])
            else:
                self._accept_row(row_number, draft)
                self.new_rows.append((row_number, draft))
                self.has_new_variant |= bool(draft.variant)
                self.has_new_image |= bool(draft.image_loaders)
                self.summary.counts["sentences"] += len(draft.sentences) - len(draft.figures)
                self.summary.counts["figures"] += len(draft.figures)

    def _accept_row(self, row_number: int, draft: CaseDraft) -> None:
        content = replace(draft, image_loaders={}) if draft.image_loaders else draft
        self._accepted_rows[draft.external_id, draft.variant] = (row_number, content)

    def _compare_with_known_case(self, row_number: int, draft: CaseDraft, origin: str, other: Any) -> None:
        """Reject a known ID with different content."""
        name = case_index.format_case_name(draft.external_id, draft.variant)
        field = next((key for key in _CASE_CONTENT_FIELDS if _get_content(draft, key) != _get_content(other, key)), "")
        new_figures = case_figures.list_new_figures(draft, other)
        if field or new_figures and not case_figures.can_complete(other, new_figures):
            self.summary.reject_row(
                row_number, f"{name} is already in {origin}, and its `{field or 'figures'}` differs"
            )
        elif not new_figures:
            self.summary.unchanged += 1
        elif self.completions.add_case(row_number, other.pk, draft, new_figures):
            self._accept_row(row_number, draft)

    def check_variants(self) -> None:
        """Fill `findings` for the new variants. Count those with findings, and stored ones that get an original."""
        if not (self.has_new_variant or self.study.cases.filter(variant__gt="").exists()):
            return
        orphan_rows, flagged_count = build_row_list(), 0
        for rows in self.new_rows.iter_batches(900):
            families: dict[str, dict[str, Case]] = defaultdict(dict)
            for case in self.study.cases.filter(external_id__in={draft.external_id for _, draft in rows}):
                families[case.external_id][case.variant] = case
            pairs: list[tuple[Case | None, Case]] = []
            for row_number, draft in rows:
                family = families[draft.external_id]
                if not draft.variant:
                    pairs += [(_build_case(self.study, draft), variant) for variant in family.values()]
                    continue
                if not (original := family.get("") or self._build_new_original(draft.external_id)):
                    orphan_rows.append(row_number)
                pairs.append((original, _build_case(self.study, draft)))
            results: Any = variants_checking.send(Case, pairs=pairs)[0][1]
            for (_, variant), findings in zip(pairs, results, strict=True):
                flagged_count += bool(findings) and variant.review != Case.Review.REJECTED
                if findings is not None and variant.pk is None:
                    self.findings[variant.external_id, variant.variant] = findings
        if orphan_rows:
            self.summary.add_warning("The variant has no original in the study", orphan_rows)
        if flagged_count:
            self.summary.counts["variants waiting for review"] = flagged_count

    def _build_new_original(self, external_id: str) -> Case | None:
        row = self._accepted_rows.get((external_id, ""))
        return _build_case(self.study, row[1]) if row else None


def _write_cases(pending: PendingImport, plan: _CasePlan, *, skip_invalid: bool) -> None:
    def build_row(draft: CaseDraft) -> dict[str, Any]:
        is_flagged = draft.variant and plan.findings.get((draft.external_id, draft.variant))
        review = Case.Review.FLAGGED if is_flagged else Case.Review.NOT_NEEDED
        return {name: getattr(draft, name) for name in _DRAFT_FIELDS} | {"review": review.value}

    case_staging.stage_cases(pending.changeset, (build_row(draft) for _, draft in plan.new_rows), plan.findings)
    # After the rows, which keep a concurrent deletion from removing the files.
    for _, draft in plan.new_rows if plan.has_new_image else ():
        case_figures.store_draft_images(draft)

    def write_other_changes(changes: dict[str, Any]) -> None:
        changes["attached_figures"] = plan.completions.enqueue(skip_invalid=skip_invalid)
        changes["restricted_sources"] = mark_sources_unpublishable(plan.study, plan.restricted_sources)
        if plan.new_rows:
            purpose = next(iter(plan.new_rows))[1].purpose
            audit.record_audit_event(plan.study, "cases.imported", cases=len(plan.new_rows), purpose=purpose)

    with plan.completions.wrap_commit():
        case_staging.commit_with_offers(pending, write_other_changes)


def _get_content(case: Any, field: str) -> Any:
    """Return `field` without the figures, which an admin may have changed since the import."""
    if field == "sentences" and case.figures:
        return [unit.text for unit in get_case_units(case) if not unit.figure]
    return getattr(case, field)


def _warn_of_duplicates_and_lacking_figures(
    study: Study, new_rows: Spool[tuple[int, CaseDraft]], summary: ImportSummary
) -> None:
    """One reader could be assigned both of two duplicate vignettes."""
    originals = study.cases.filter(variant="").values_list("text", "reply", "question", "figures")
    text_hashes = {_hash_vignette(*row) for row in originals.iterator()} if new_rows else set()
    lacking_rows, duplicate_rows = build_row_list(), build_row_list()
    for row_number, draft in new_rows:
        if lacks_figure(draft):
            lacking_rows.append(row_number)
        if not draft.variant:
            if (text_hash := _hash_vignette(draft.text, draft.reply, draft.question, draft.figures)) in text_hashes:
                duplicate_rows.append(row_number)
            text_hashes.add(text_hash)
    if lacking_rows:
        summary.add_warning("The case names or cites a figure that it lacks, so readers will not see it", lacking_rows)
    if duplicate_rows:
        summary.add_warning("The vignette is a duplicate of an earlier case's, under another id", duplicate_rows)


def _hash_vignette(text: str, reply: str, criterion: str, figures: list[dict[str, Any]]) -> int:
    """Hash `text`, with `reply` and `criterion` for a rubric case, since many of those share a conversation."""
    words = (f"{text}{reply}{criterion}" if reply else text).lower().split()
    return hash(("".join(words), *(figure["sha256"] for figure in figures)))

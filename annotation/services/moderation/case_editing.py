"""Edit the content or purpose of a case that has not been read."""

from dataclasses import replace
from typing import Any

from django.db import transaction
from django.utils import timezone

from annotation.domain import protocols, units
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Read, Study
from annotation.parsers import case_parser, figure_placement, question_parser
from annotation.parsers.cell_parsers import parse_name_cell, sanitize_cell_value
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.parsed_case import CaseDraft, validate_case_and_fill_id, validate_case_purpose
from annotation.parsers.sentences import split_sentences
from annotation.services import audit
from annotation.services.assignment.claims import CLAIM_DURATION
from annotation.services.consensus import aggregation, offers
from annotation.services.studies.phi_screening import find_withheld_cases
from annotation.signals import case_corrected, cases_added, cases_cleared

_TEXT_FIELDS = ("text", "question", "options", "turns", "reply")
_EDITABLE_FIELDS = (*_TEXT_FIELDS, "sentences", "answer", "purpose", "feedback")
_STORED_FIELDS = (*_EDITABLE_FIELDS, "figures", "table_headers")


def get_case_in_use_reason(case: Case, *, ignore_imported: bool = False, ignore_ended: bool = False) -> str:
    """Return why reads block editing `case`, or "". An expired claim or a skip without an answer does not block.

    With `ignore_ended`, only reads in progress block.
    """
    reads = case.reads.filter(imported=False) if ignore_imported else case.reads.all()
    reads = reads.filter(state__in=Read.UNFINISHED) if ignore_ended else reads
    if reads.exclude(answers={}).exists():
        return "This case has been read, so it stays as its readers saw it."
    now = timezone.now()
    for read in case.reads.filter(state=Read.State.ANSWERING):
        # A practice or qualifying read holds no slot, so it has no `held_until`.
        expires_at = read.held_until if read.purpose in Read.OFFERED_PURPOSES else read.claimed_at + CLAIM_DURATION
        if expires_at and expires_at > now:
            return "A physician has this case open. It can be corrected only if they leave it unanswered."
    return ""


def get_case_frozen_reason(case: Case) -> str:
    if reason := get_case_in_use_reason(case):
        return reason
    if case.derivation or case.variant and case.study.is_relevance:
        return "This variant has to match its original, so it cannot be corrected by itself."
    if case.study.cases.filter(external_id=case.external_id, derivation__isnull=False).exists():
        return "Variants have been made from this case, so it stays as it is."
    return ""


@transaction.atomic
def correct_case(*, case: Case, **fields: Any) -> Case:
    """Set `fields`, a subset of `_EDITABLE_FIELDS`. `text` is derived from the sentences (relevance) or the turns."""
    if unknown_fields := fields.keys() - set(_EDITABLE_FIELDS):
        raise InvalidInputError(f"A case's {min(unknown_fields)} cannot be corrected.")
    # Lock the study before the case, in the same order as imports. A claim also locks the case.
    study = Study.objects.select_for_update(no_key=True).get(pk=case.study_id)
    offers.lock_cases([case.pk])
    case.refresh_from_db()
    if frozen_reason := get_case_frozen_reason(case):
        raise InvalidInputError(frozen_reason)
    before = CaseDraft(case.external_id, case.variant, **{name: getattr(case, name) for name in _STORED_FIELDS})
    after = validate_edited_case(study, sync_case_text_and_sentences(study, before, replace(before, **fields)))
    changes = {name: value for name in _STORED_FIELDS if (value := getattr(after, name)) != getattr(before, name)}
    if not changes:
        return case
    close_unanswered_reads(case)
    withheld_before = find_withheld_cases(study, [case.pk]).withheld
    with aggregation.lock_and_recount_cases(study, [case.pk], rebuild=False):
        Case.objects.filter(pk=case.pk).update(**changes)
        case.refresh_from_db()
        if "purpose" in changes:
            _sync_case_offers(study, case)
    case.refresh_from_db(fields=["revision"])
    if changes.keys() & {*_TEXT_FIELDS, *units.UNIT_FIELDS}:
        case_corrected.send(Case, case=case, reworded=bool(changes.keys() & set(_TEXT_FIELDS)))
    if "purpose" in changes:
        cases_added.send(Case, study=study, case_ids=[case.pk])
    if cleared_ids := withheld_before.keys() - find_withheld_cases(study, [case.pk]).withheld.keys():
        cases_cleared.send(Case, study=study, case_ids=sorted(cleared_ids))
    audit.record_audit_event(study, "case.corrected", case=case.pk, fields=list(changes), purpose=str(case.purpose))
    return case


@transaction.atomic
def set_case_specialty(*, case: Case, specialty: str) -> None:
    """Set the specialty by which `case` is routed. Readers never see it, so a case that has been read can change."""
    try:
        case.specialty = parse_name_cell(sanitize_cell_value(specialty), "specialty")
    except InvalidRowError as error:
        raise InvalidInputError(f"Not saved: {error}.") from None
    with aggregation.lock_and_recount_cases(case.study, [case.pk], increment_revisions=False, rebuild=False):
        case.save(update_fields=["specialty"])
    audit.record_audit_event(case.study, "case.corrected", case=case.pk, fields=["specialty"])


def sync_case_text_and_sentences(study: Study, before: CaseDraft, after: CaseDraft) -> CaseDraft:
    """Make `text` and the units of `after` consistent. A split of the same words leaves `text` unchanged.

    Edited `sentences` hold no figures, and each table whole. The figures stay, and tables are split as on import.
    """
    old_units, is_rubric = units.get_case_units(before), study.protocol == protocols.RUBRIC
    if study.is_relevance and after.sentences != before.sentences:
        sentences, old_sentences = list(filter(None, after.sentences)), units.merge_rows_into_tables(old_units)
        has_same_words = _join_without_whitespace(old_sentences) == _join_without_whitespace(sentences)
        after.text = before.text if has_same_words else question_parser.join_sentences(sentences)
    elif after.turns != before.turns:
        after.text = case_parser.join_conversation_turns(after.turns)
        sentences = [turn["content"] for turn in after.turns] if is_rubric else split_sentences(after.text)
    elif after.text != before.text and not study.is_relevance:
        sentences = split_sentences(after.text)
    else:
        return replace(after, text=before.text)
    split_rows = study.table_units == Study.TableUnits.ROW and not is_rubric
    new_units = figure_placement.build_text_units(sentences, split_rows=split_rows)
    return replace(after, **units.get_unit_fields(figure_placement.copy_figures(old_units, new_units)))


def _join_without_whitespace(sentences: list[str]) -> str:
    return "".join("".join(sentences).split())


def validate_edited_case(study: Study, draft: CaseDraft) -> CaseDraft:
    if study.is_relevance:
        if len(draft.options) < 2 or not draft.question:
            raise InvalidInputError("A case needs a question and at least two options.")
        if draft.answer not in [option["letter"] for option in draft.options]:
            raise InvalidInputError("The key must be one of the options.")
    if study.protocol == protocols.RUBRIC and not (draft.reply and draft.question):
        raise InvalidInputError("A case needs a reply and a criterion.")
    try:
        validate_case_purpose(draft)
        return validate_case_and_fill_id(draft)
    except InvalidRowError as error:
        raise InvalidInputError(f"Not saved: {error}.") from None


def close_unanswered_reads(case: Case) -> None:
    """End the unanswered reads, so that a stale tab cannot answer the new text. A flagged read is kept as a skip."""
    expired_reads = case.reads.filter(state=Read.State.ANSWERING)
    expired_reads.filter(flags=None).delete()
    expired_reads.update(state=Read.State.SKIPPED, held_until=None, finished_at=timezone.now())


def _sync_case_offers(study: Study, case: Case) -> None:
    if case.purpose == Case.Purpose.STUDY:
        offers.create_offers(study, [case])
    elif study.cases.filter(external_id=case.external_id).exclude(pk=case.pk).exists():
        raise InvalidInputError(f"A case that has variants cannot be a {case.purpose} case.")
    else:
        case.offers.all().delete()

"""Importing reads collected elsewhere: `parse_read_file` writes nothing, and `save_reads` writes its result."""

from functools import cache, partial
from pathlib import Path
from typing import Any, Unpack

from annotation.domain.protocols import KEYED_QUESTION
from annotation.domain.text import format_quoted
from annotation.models import Cohort, Import, Study
from annotation.parsers import answer_keys, label_checks, read_parser
from annotation.parsers.cell_parsers import normalize_id_text
from annotation.parsers.import_results import ImportSummary, ParseResult
from annotation.parsers.record_mapping import MappedRecord, MappingOptions, read_mapped_file
from annotation.services.imports.cohort_roles import check_cohort_role
from annotation.services.imports.history import open_import
from annotation.services.imports.locking import load_case_index
from annotation.services.imports.read_staging import ReadPlan


def import_reads(
    study: Study, path: Path | str, *, dry_run: bool = False, skip_invalid: bool = False, **parser_options: Any
) -> ImportSummary:
    """Parse and save the reads in `path`. The caller or a worker runs the consensus jobs that this enqueues."""
    parsed = parse_read_file(study, path, **parser_options)
    return save_reads(study, parsed, dry_run=dry_run, skip_invalid=skip_invalid)


def parse_read_file(
    study: Study,
    path: Path | str,
    *,
    cohort: str | None = None,
    cohort_role: str | None = None,
    allow_unlabelled: bool = False,
    **options: Unpack[MappingOptions],
) -> ParseResult[read_parser.ReadDraft]:
    read_questions = study.load_read_question_specs()
    schema = read_parser.build_read_schema(study.protocol, study.question_names, read_questions)
    load_cases = cache(partial(load_case_index, study))
    mapper, parse_record = read_mapped_file(
        path,
        schema,
        lambda mapper: read_parser.ReadRecordParser(mapper, study.protocol, load_cases(), read_questions).parse_record,
        **options,
    )
    file_notations, has_ambiguous_choice = set[str](), False

    def parse_draft(record: MappedRecord) -> read_parser.ReadDraft:
        nonlocal has_ambiguous_choice
        draft = parse_record(record)
        draft.cohort, draft.cohort_role = " ".join((cohort or "").split()) or draft.cohort, cohort_role
        # Only an ambiguous choice depends on the other rows, and so needs a second pass.
        if draft.choice and (notations := answer_keys.detect_answer_notations([draft.choice])):
            file_notations.update(notations)
            _resolve_answer_letter(draft, notations)
        has_ambiguous_choice |= bool(draft.choice)
        return draft

    parsed = mapper.parse_records(parse_draft)
    if has_ambiguous_choice:
        parsed = parsed.map_valid(partial(_resolve_answer_letter, file_notations=file_notations))
    if study.is_relevance:
        label_checks.check_label_counts(parsed, mapper)
        label_checks.check_unlabelled_reads(parsed, mapper, allow_unlabelled=allow_unlabelled)
    return parsed


def _resolve_answer_letter(draft: read_parser.ReadDraft, file_notations: set[str]) -> read_parser.ReadDraft:
    if draft.choice:
        draft.answers = {KEYED_QUESTION: answer_keys.resolve_option_letter(draft.choice, file_notations)}
        draft.choice = None
    return draft


def save_reads(
    study: Study, parsed: ParseResult[read_parser.ReadDraft], *, dry_run: bool = False, skip_invalid: bool = False
) -> ImportSummary:
    summary = ImportSummary.from_parse_result(parsed, "read", dry_run=dry_run)
    with open_import(study, Import.Kind.READS, summary) as pending:
        plan = ReadPlan(pending, parsed)
        cohort_role, known_cohort_names = _add_reads_to_plan(plan, parsed, summary)
        summary.added = len(plan.new_reads)
        # A repeated import must not seem to change a role.
        check_cohort_role(study, [cohort.name for cohort in plan.cohorts.values()] or known_cohort_names, cohort_role)
        summary.require_valid(skip_invalid=skip_invalid)
        if not dry_run:
            roles = {cohort.name: cohort_role or Cohort.Role.VOTING for cohort in plan.cohorts.values()}
            with plan.write(roles, lambda draft, _: {"answer_only": study.is_relevance and bool(draft.case.variant)}):
                pass
    return summary


def _add_reads_to_plan(
    plan: ReadPlan[read_parser.ReadDraft], parsed: ParseResult[read_parser.ReadDraft], summary: ImportSummary
) -> tuple[str | None, set[str]]:
    """Put each read in its reader's cohort, and count the new ones. Return the requested role and the cohort names."""
    cohort_role, cohort_names = None, set()
    correct_count = dont_know_count = response_count = ignored_label_count = 0
    for row_number, draft in parsed.valid:
        name = normalize_id_text(draft.reader)
        reader = plan.readers.get(name) or plan.stored_readers.get(name)
        cohort_name = reader.cohort.name if reader else draft.cohort or Cohort.DEFAULT_NAME
        if draft.cohort and draft.cohort.casefold() != cohort_name.casefold():
            cause = f"reader {format_quoted(draft.reader)} is already in the cohort {format_quoted(cohort_name)}"
            summary.reject_row(row_number, cause)
            continue
        draft.cohort, cohort_role = cohort_name, draft.cohort_role
        cohort_names.add(cohort_name)
        if plan.add_read(row_number, draft):
            correct_count += bool(draft.correct)
            dont_know_count += draft.dont_know
            response_count += bool(draft.responses)
            ignored_label_count += draft.ignored_label_count
    summary.counts = {
        "correct": correct_count,
        "“I don't know”": dont_know_count,
        "with responses to extra questions": response_count,
        "new readers": len(plan.readers.keys() - plan.stored_readers.keys()),
        "labels past the last sentence, ignored": ignored_label_count,
    }
    return cohort_role, cohort_names if summary.unchanged else set()

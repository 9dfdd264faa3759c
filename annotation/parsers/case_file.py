"""Parsing a whole case file into `CaseDraft`s, including the steps that need every row."""

import shlex
from collections.abc import Callable, Container, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Unpack

from annotation.domain import protocols
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.phi_detection import find_phi_in_draft, format_phi_warning
from annotation.domain.text import format_quoted
from annotation.parsers import case_figures, question_parser
from annotation.parsers.answer_keys import AnswerKeyResolver, ParsedChoice, validate_answer_key
from annotation.parsers.case_index import ORIGINAL_NAME_PATTERN
from annotation.parsers.case_parser import CaseRecordParser, build_case_schema
from annotation.parsers.figure_sources import open_case_file
from annotation.parsers.import_results import InvalidRowError, ParseResult
from annotation.parsers.parsed_case import CaseDraft, validate_case_and_fill_id, validate_case_purpose
from annotation.parsers.record_mapping import MappedRecord, MappingOptions, RecordMapper, read_mapped_file
from annotation.parsers.spool import Spool, SpooledDict

_MAX_LISTED_VARIANT_COUNT = 12
_METADATA_WARNING = "These columns are not imported, except as metadata that readers do not see"


def parse_case_drafts(
    protocol: str,
    path: Path | str,
    *,
    answer_base: int | None = None,
    purpose: str = "study",
    question_names: Sequence[str] = (),
    stored_original_ids: Container[str] | None = None,
    figure_directory: Path | None = None,
    split_table_rows: bool = False,
    on_image: Callable[[bytes], object] | None = None,
    **options: Unpack[MappingOptions],
) -> ParseResult[CaseDraft]:
    """Parse the cases in `path`. With `stored_original_ids`, reject a file in which no variant has an original.

    With `on_image`, pass it each image file instead of adding figures and table rows to the drafts.
    """
    question_names = question_names or [question["name"] for question in protocols.DEFAULT_QUESTIONS[protocol]]
    with open_case_file(Path(path), figure_directory) as (case_path, figure_source, require_files):
        schema = build_case_schema(protocol, purpose, question_names)
        mapper, parse_record = read_mapped_file(case_path, schema, partial(_build_record_parser, protocol), **options)
        parsed = mapper.parse_records(parse_record, unused_warning=_METADATA_WARNING)
        if protocol == protocols.RELEVANCE:
            parsed = _resolve_relevance_records(parsed, mapper, answer_base)
        has_figures = "figures" in mapper.bindings
        ambiguous_ids = (
            case_figures.find_ambiguous_generated_ids(draft for _, draft in parsed.valid) if has_figures else ()
        )
        builder = case_figures.DraftUnitBuilder(
            figure_source,
            mapper.table.embedded_files,
            require_files=require_files,
            split_rows=split_table_rows and protocol != protocols.RUBRIC,
        )
        # Without it, "MMLU" and "mmlu" would be two groups in every report.
        get_first_spelling = _build_spelling_lookup()
        unfinished_rows, parsed.valid = parsed.valid, Spool()
        for row_number, draft in unfinished_rows:
            try:
                case_figures.separate_generated_id(draft, ambiguous_ids)
                set_case_purpose(draft, purpose)
                draft = draft if on_image else builder.add_figures_and_rows(draft)
            except InvalidRowError as error:
                parsed.reject_row(row_number, error)
                continue
            draft.variant = get_first_spelling("variant", draft.variant)
            draft.source = get_first_spelling("source", draft.source)
            draft.inherits_figures = bool(draft.variant) and not has_figures
            draft.warnings += [format_phi_warning(identifier.kind) for identifier in find_phi_in_draft(draft)]
            for warning in draft.warnings:
                parsed.add_warning(warning, row_number)
            parsed.valid.append((row_number, draft))
        if on_image:
            builder.visit_image_files((draft for _, draft in parsed.valid), on_image)
    if stored_original_ids is not None:
        _require_any_original(parsed, mapper, stored_original_ids)
    return parsed


def _build_spelling_lookup() -> Callable[[str, str], str]:
    """Return a function of a field and a value that gives the field's first value that differs only in case."""
    spellings: SpooledDict[tuple[str, str], str] = SpooledDict()
    return lru_cache(maxsize=4096)(lambda field, value: spellings.setdefault((field, value.casefold()), value))


def _build_record_parser(protocol: str, mapper: RecordMapper) -> Callable[[MappedRecord], Any]:
    _bind_case_column(mapper)
    parser = CaseRecordParser(mapper)
    mapper.bindings.require_field(
        *(name for name in ("text", "sentences", "turns", "question") if name in mapper.schema.aliases)
    )
    if protocol == protocols.RELEVANCE:
        return parser.parse_relevance_record
    return parser.parse_triage_record if protocol == protocols.TRIAGE else parser.parse_rubric_record


def _resolve_relevance_records(
    unresolved: ParseResult[tuple[CaseDraft, list[ParsedChoice]]], mapper: RecordMapper, answer_base: int | None
) -> ParseResult[CaseDraft]:
    resolver = AnswerKeyResolver(Spool((row, choices) for row, (_, choices) in unresolved.valid), answer_base)
    parsed = unresolved.map_valid(lambda item: _resolve_key_and_question(*item, resolver))
    if not parsed.valid:
        mapper.bindings.require_field("answer")
        if all("no options" in problem.cause for problem in parsed.problems):
            mapper.bindings.require_field("options")
    return parsed


def _bind_case_column(mapper: RecordMapper) -> None:
    """Bind a column named `case`, which holds vignettes in some files and IDs in others."""
    bindings = mapper.bindings
    if columns := [column for column in bindings.list_free_columns() if column.key == "case"]:
        name = "text" if any(len(str(value).split()) > 4 for value in mapper.table.iter_values("case")) else "id"
        if name not in bindings and not bindings.is_explicit(name):
            bindings.bind_columns(name, columns)


def _require_any_original(parsed: ParseResult[CaseDraft], mapper: RecordMapper, stored_ids: Container[str]) -> None:
    """Reject a file of variants alone, none of which has a stored original."""
    if not parsed.valid or any(not draft.variant or draft.external_id in stored_ids for _, draft in parsed.valid):
        return
    # An original whose row is invalid is reported with that row.
    for record in mapper.iter_records() if parsed.problems else ():
        if str(mapper.recode_value("variant", record.get("variant")) or "original").casefold() == "original":
            return
    names = list(dict.fromkeys(draft.variant for _, draft in parsed.valid))
    likely_name = next((name for name in names if ORIGINAL_NAME_PATTERN.search(name)), "NAME")
    raise InvalidInputError(
        "No variant has an original, in the file or the study. The file's variants are "
        f"{', '.join(map(format_quoted, names[:_MAX_LISTED_VARIANT_COUNT]))}. Import the originals first or, if one "
        f"of these is the original, say so with --recode {shlex.quote(f'variant:{likely_name}=original')}."
    )


def set_case_purpose(draft: CaseDraft, purpose: str) -> CaseDraft:
    draft.purpose = str(purpose)
    validate_case_purpose(draft)
    return draft


def _resolve_key_and_question(draft: CaseDraft, choices: list[ParsedChoice], resolver: AnswerKeyResolver) -> CaseDraft:
    """Resolve the answer key, whose notation is inferred from all rows, and split the question from the vignette."""
    draft.answer = resolver.resolve_letter(choices)
    validate_answer_key(draft.answer, {option["letter"]: option["text"] for option in draft.options})
    draft.unsplit_text = (
        draft.unsplit_text or question_parser.join_sentences(draft.sentences) or draft.text or draft.question
    )
    parts = question_parser.split_vignette_and_question(draft.text, draft.sentences, draft.question)
    draft.text, draft.sentences, draft.question = parts
    return validate_case_and_fill_id(draft)

"""Importing tags: `parse_tag_file` writes nothing, and `save_tags` writes its result."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any, Unpack

from django.utils import timezone

from annotation.domain import protocols
from annotation.domain.text import format_quoted
from annotation.models import Import, Study, Tag
from annotation.models.tags import MAX_NOTE_LENGTH
from annotation.parsers import cell_parsers, read_parser
from annotation.parsers.case_index import CaseIndex, IndexedCase
from annotation.parsers.cell_parsers import normalize_id_text, normalize_label_text, parse_name_cell, parse_text_cell
from annotation.parsers.import_results import ImportSummary, InvalidRowError, ParseResult, build_row_list
from annotation.parsers.record_mapping import MappedRecord, MappingOptions, RecordMapper, read_mapped_file
from annotation.parsers.spool import Spool, SpooledDict
from annotation.parsers.tables import FieldSchema
from annotation.services import audit
from annotation.services.imports.changesets import stage_rows
from annotation.services.imports.history import PendingImport, filter_tags_from_imports, open_import
from annotation.services.imports.locking import load_case_index, require_no_withdrawn_reader

_TAG_KIND_SYNONYMS = {normalize_label_text(word): kind.value for kind in Tag.Kind for word in (kind.value, kind.label)}


@dataclass(frozen=True, slots=True)
class TagDraft:
    case: IndexedCase
    reader: str
    kind: str
    note: str


def build_tag_schema(study: Study) -> FieldSchema:
    fields = read_parser.CASE_ID_SYNONYMS | {"tag": "tags kind", "reader": read_parser.READER_SYNONYMS["reader"]}
    fields["note"] = "notes comment comments"
    return FieldSchema(fields | {"completion_id": "", "category": ""} if study.protocol == protocols.RUBRIC else fields)


def import_tags(
    study: Study, path: Path | str, *, dry_run: bool = False, skip_invalid: bool = False, **parser_options: Any
) -> ImportSummary:
    parsed = parse_tag_file(study, path, **parser_options)
    return save_tags(study, parsed, dry_run=dry_run, skip_invalid=skip_invalid)


def parse_tag_file(study: Study, path: Path | str, **options: Unpack[MappingOptions]) -> ParseResult[TagDraft]:
    load_cases = cache(partial(load_case_index, study))

    def build_parser(mapper: RecordMapper) -> Callable[[MappedRecord], list[TagDraft]]:
        read_parser.require_case_id_columns(mapper.bindings, study.protocol, "tag")
        return partial(_parse_tag_record, cases=load_cases())

    mapper, parse_record = read_mapped_file(path, build_tag_schema(study), build_parser, **options)
    parsed_rows = mapper.parse_records(parse_record)
    parsed: ParseResult[TagDraft] = ParseResult(problems=parsed_rows.problems, warnings=parsed_rows.warnings)
    for row_number, drafts in parsed_rows.valid:
        parsed.valid.extend((row_number, draft) for draft in drafts)
        if not drafts:
            parsed.add_warning("A row has no tag, and adds nothing", row_number)
    return parsed


def _parse_tag_record(record: MappedRecord, cases: CaseIndex) -> list[TagDraft]:
    case = read_parser.find_case_for_record(record, cases)
    reader, note = parse_name_cell(record.get("reader"), "reader"), parse_text_cell(record.get("note"), "note")
    if len(note) > MAX_NOTE_LENGTH:
        raise InvalidRowError(f"the note is longer than {MAX_NOTE_LENGTH:,} characters")
    return [TagDraft(case, reader, kind, note) for kind in _parse_tag_kinds(record.get("tag"))]


def _parse_tag_kinds(cell: Any) -> list[str]:
    """Return the distinct `Tag.Kind` values in `cell`, which may list any number of tags."""
    kinds = []
    for value in cell_parsers.split_list_cell(cell):
        word = normalize_label_text(parse_text_cell(value, "a tag"))
        if word in _TAG_KIND_SYNONYMS:
            kinds.append(_TAG_KIND_SYNONYMS[word])
        elif word not in cell_parsers.MISSING_VALUES:
            hint = cell_parsers.format_recode_hint("tag", str(value), "TAG")
            raise InvalidRowError(f"the tag {format_quoted(value)} is not one of {', '.join(Tag.Kind.values)}{hint}")
    return list(dict.fromkeys(kinds))


def save_tags(
    study: Study, parsed: ParseResult[TagDraft], *, dry_run: bool = False, skip_invalid: bool = False
) -> ImportSummary:
    summary = ImportSummary.from_parse_result(parsed, "tag", dry_run=dry_run)
    with open_import(study, Import.Kind.TAGS, summary) as pending:
        imported_readers = study.readers.exclude(external_id="").values_list("external_id", "pk")
        readers = {normalize_id_text(name): pk for name, pk in imported_readers}
        new_tags = _filter_new_tags(study, parsed, readers, summary)
        summary.added = len(new_tags)
        kind_counts = Counter(draft.kind for draft in new_tags)
        summary.counts = {kind.label.lower(): kind_counts[kind] for kind in Tag.Kind}
        summary.require_valid(skip_invalid=skip_invalid)
        if not dry_run:
            _write_tags(pending, new_tags, readers)
    return summary


def _filter_new_tags(
    study: Study, parsed: ParseResult[TagDraft], readers: dict[str, int], summary: ImportSummary
) -> Spool[TagDraft]:
    """Return the tags that are in neither the study nor an earlier row."""
    stored_rows = filter_tags_from_imports(study).values_list("case_id", "reader_id", "kind", "note")
    # By case, reader and kind, the row number, or 0 for the study, and the note.
    existing = SpooledDict[Any, tuple[int, str]]((row[:3], (0, row[3])) for row in stored_rows.iterator())
    new_rows, unchanged_rows = Spool[tuple[int, TagDraft]](), build_row_list()
    for row_number, draft in parsed.valid:
        reader = readers.get(normalize_id_text(draft.reader))
        if draft.reader and reader is None:
            summary.reject_row(
                row_number,
                f"the study has no imported reader {format_quoted(draft.reader)}; "
                "import their reads first, or leave the reader blank",
            )
        elif not (known := existing.get(key := (draft.case.pk, reader, draft.kind))):
            existing[key] = (row_number, draft.note)
            new_rows.append((row_number, draft))
        elif draft.note in ("", known[1]):
            unchanged_rows.append(row_number)
        else:
            origin = f"row {known[0]}" if known[0] else "the study"
            summary.reject_row(row_number, f"{origin} already has this tag of {draft.case}, with another note")
    # A row with several tags is imported atomically.
    summary.unchanged = sum(not summary.problems.has_row(row_number) for row_number in unchanged_rows)
    return Spool(draft for row_number, draft in new_rows if not summary.problems.has_row(row_number))


def _write_tags(pending: PendingImport, drafts: Spool[TagDraft], readers: dict[str, int]) -> None:
    cases, reader_ids = {}, set()

    def build_row(draft: TagDraft) -> dict[str, Any]:
        cases[draft.case.pk] = draft.case
        reader_ids.add(reader_id := readers.get(normalize_id_text(draft.reader)))
        return {"case": draft.case.pk, "reader": reader_id, "kind": draft.kind, "note": draft.note}

    stage_rows(pending.changeset, Tag, map(build_row, drafts), created_at=timezone.now())
    with pending.commit(cases.values()):
        require_no_withdrawn_reader(pending.study, reader_ids)
        if drafts:
            audit.record_audit_event(pending.study, "tags.imported", tags=len(drafts))

"""Importing external model output: `parse_model_results` writes nothing, and `save_model_results` writes."""

from collections.abc import Iterator, Mapping
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, Unpack

from django.db.models import QuerySet

from annotation.database import build_id_list_sql
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.protocols import YES
from annotation.domain.text import format_quoted
from annotation.models import Import, Study
from annotation.parsers import cell_parsers, read_parser
from annotation.parsers.case_index import CaseIndex, IndexedCase
from annotation.parsers.import_results import ImportSummary, InvalidRowError, ParseResult
from annotation.parsers.record_mapping import MappedRecord, MappingOptions, RecordMapper, read_mapped_file
from annotation.parsers.spool import Spool, SpooledDict
from annotation.parsers.tables import FieldSchema
from annotation.services import audit
from annotation.services.imports.history import PendingImport, open_import
from annotation.services.imports.importer_registry import Importer, RowPreview, format_preview_title
from annotation.services.imports.locking import load_case_index
from evaluation.inference.answer_parser import extract_model_answer
from evaluation.models import ModelResult, ModelRun
from evaluation.services.runs.recorded_runs import RecordedRun
from evaluation.services.runs.result_merging import (
    ResultDraft,
    ResultRow,
    iter_result_drafts,
    merge_row_into_model_result,
    stage_result_drafts,
)

_RESULT_SYNONYMS = read_parser.CASE_ID_SYNONYMS | {
    "model": "model_name model_id llm",
    "question": "",
    "answer": "reply response output prediction model_answer",
    "repeat": "repetition replicate",
    **read_parser.POSITION_SYNONYMS,
    "context_score": "score attribution",
    "context_score_se": "standard_error se",
    "score_method": "",
    "self_report": "label",
    "figures_omitted": "",
}
_MAX_REPLY_LENGTH = 1_000_000
# A repeat is often numbered by its random seed.
_MAX_REPEAT_NUMBER = 2**32
_SCORE_METHODS = ("log_odds", "answer_frequency")
_MAX_NEW_MODEL_COUNT = 1_000
# The normalized model name, the case's primary key and the question name.
_ResultKey = tuple[str, int, str]


def import_model_results(
    study: Study, path: Path | str, *, dry_run: bool = False, skip_invalid: bool = False, **parser_options: Any
) -> ImportSummary:
    parsed = parse_model_results(study, path, **parser_options)
    return save_model_results(study, parsed, dry_run=dry_run, skip_invalid=skip_invalid)


def _build_result_schema(study: Study) -> FieldSchema:
    return FieldSchema(_RESULT_SYNONYMS, question_names=study.question_names)


def parse_model_results(study: Study, path: Path | str, **options: Unpack[MappingOptions]) -> ParseResult[ResultRow]:
    load_cases = cache(partial(load_case_index, study))
    mapper, parse_record = read_mapped_file(
        path,
        _build_result_schema(study),
        lambda mapper: _ResultRecordParser(study, mapper, load_cases()).parse_record,
        **options,
    )
    return mapper.parse_records(parse_record)


class _ResultRecordParser:
    def __init__(self, study: Study, mapper: RecordMapper, cases: CaseIndex) -> None:
        bindings = mapper.bindings
        bindings.require_field("model")
        bindings.require_field("case_id")
        bindings.require_field("answer", "position")
        if len(study.questions) > 1:
            bindings.require_field("question")
        for name in ("context_score", "self_report"):
            if name in bindings and (
                bindings.is_explicit(name) or mapper.schema.synonyms[name][0] in mapper.table.columns
            ):
                bindings.require_field("position")
            elif "position" not in bindings:
                bindings.unbind_automatic_field(name)
        if "position" in bindings:
            bindings.require_field("context_score", "self_report")
        self.bindings, self.cases = bindings, cases
        self.questions = {cell_parsers.normalize_for_matching(name): name for name in study.question_names}
        number_cells = chain(mapper.iter_cells("context_score"), mapper.iter_cells("context_score_se"))
        self.decimal_commas = cell_parsers.has_decimal_commas(number_cells)

    def parse_record(self, record: MappedRecord) -> ResultRow:
        read_parser.reject_position_zero(record.get("position"), record.row_number)
        if not (model := cell_parsers.parse_name_cell(record.get("model"), "model")):
            raise InvalidRowError("model is blank")
        case = self.cases.find_case(record.get("case_id"), record.get("variant"))
        row = ResultRow(model, case, self.parse_question(record.get("question")))
        if not cell_parsers.is_blank(omitted := record.get("figures_omitted")):
            row.figures_omitted = cell_parsers.parse_yes_no(omitted, "figures_omitted") == YES
        has_positions = "position" in self.bindings
        reply = cell_parsers.parse_text_cell(record.get("answer"), "answer")
        if "answer" in self.bindings and (reply or not has_positions):
            if len(reply) > _MAX_REPLY_LENGTH:
                raise InvalidRowError(f"the reply is longer than {_MAX_REPLY_LENGTH:,} characters")
            row.reply = reply
            row.answer = extract_model_answer(reply, case.options)
            row.repeat = _parse_repeat_number(record.get("repeat"))
        if has_positions:
            row.context_score, row.context_score_se = (
                cell_parsers.parse_number(record.get(name), name, decimal_commas=self.decimal_commas)
                for name in ("context_score", "context_score_se")
            )
            row.score_method = parse_score_method(record.get("score_method"))
            row.self_report = cell_parsers.parse_relevance_label(record.get("self_report"), "self_report")
            position = cell_parsers.parse_text_cell(record.get("position"), "position")
            row.position = cell_parsers.parse_integer(position) or 0
            is_reply_only = not position and row.reply and row.context_score is None and not row.self_report
            if not 1 <= row.position <= case.text_unit_count and not is_reply_only:
                raise InvalidRowError(
                    f"position is {format_quoted(position)}, but {case} has sentences 1 to {case.text_unit_count}"
                )
            row.position = case.get_unit_position(row.position)
        return row

    def parse_question(self, value: Any) -> str:
        name = cell_parsers.normalize_for_matching(cell_parsers.parse_text_cell(value, "question"))
        if not name and len(self.questions) == 1:
            [name] = self.questions
        if name not in self.questions:
            raise InvalidRowError(
                f"question is {format_quoted(value or '')}, not {' or '.join(self.questions.values())}"
            )
        return self.questions[name]


def _parse_repeat_number(cell: Any) -> int:
    number = 1 if cell_parsers.is_blank(cell) else cell_parsers.parse_integer(cell)
    if number is None or not 0 <= number <= _MAX_REPEAT_NUMBER:
        raise InvalidRowError(f"repeat is {format_quoted(cell)}, not an integer from 0 to {_MAX_REPEAT_NUMBER:,}")
    return number


def parse_score_method(cell: Any) -> str:
    method = "_".join(cell_parsers.parse_text_cell(cell, "score_method").lower().replace("-", " ").split())
    if method and method not in _SCORE_METHODS:
        raise InvalidRowError(f"score_method is {format_quoted(cell)}, not {' or '.join(_SCORE_METHODS)}")
    return method


def save_model_results(
    study: Study,
    parsed: ParseResult[ResultRow],
    *,
    dry_run: bool = False,
    skip_invalid: bool = False,
    recorded_runs: Mapping[str, RecordedRun] | None = None,
) -> ImportSummary:
    """Store the valid rows of `parsed`. A new model gets its settings and provenance from `recorded_runs`."""
    summary = ImportSummary.from_parse_result(parsed, "row", dry_run=dry_run)
    with open_import(study, Import.Kind.RESULTS, summary) as pending:
        plan = _ResultPlan(study, summary, recorded_runs or {})
        for rows in parsed.valid.iter_batches(900):
            plan.add_rows(rows)
        summary.counts = {
            "models": len(plan.changed_runs),
            "cases": len(plan.cases),
            "unparsed replies": plan.unparsed_count,
        }
        summary.require_valid(skip_invalid=skip_invalid)
        if not dry_run:
            _write_results(pending, plan)
    return summary


class _ResultPlan:
    """The results that an import adds or extends."""

    def __init__(self, study: Study, summary: ImportSummary, recorded_runs: Mapping[str, RecordedRun]) -> None:
        self.study, self.summary = study, summary
        self._recorded_runs = {cell_parsers.normalize_for_matching(name): run for name, run in recorded_runs.items()}
        self.drafts: SpooledDict[_ResultKey, ResultDraft] = SpooledDict()
        self.cases: dict[int, IndexedCase] = {}
        self.unparsed_count = 0
        # Runs are by normalized name.
        self.runs = {cell_parsers.normalize_for_matching(run.name): run for run in study.model_runs.all()}
        self._run_differences = {
            name: recorded.find_difference(self.runs[name])
            for name, recorded in self._recorded_runs.items()
            if name in self.runs
        }
        self.changed_runs: dict[str, ModelRun] = {}
        self.score_method_runs: dict[str, ModelRun] = {}
        self._max_run_count = len(self.runs) + _MAX_NEW_MODEL_COUNT

    def add_rows(self, rows: list[tuple[int, ResultRow]]) -> None:
        names = {model: self._find_or_add_run(model) for model in dict.fromkeys(row.model for _, row in rows)}
        keys = [(names[row.model], row.case.pk, row.question) for _, row in rows]
        drafts, changed_drafts = self._load_drafts(set(keys)), {}
        for key, (row_number, row) in zip(keys, rows, strict=True):
            try:
                if self._merge_row(key[0], drafts[key], row):
                    changed_drafts[key] = drafts[key]
            except InvalidRowError as error:
                self.summary.reject_row(row_number, str(error))
        for key, draft in changed_drafts.items():
            self.drafts[key] = draft

    def _find_or_add_run(self, model: str) -> str:
        if (name := cell_parsers.normalize_for_matching(model)) not in self.runs:
            if len(self.runs) >= self._max_run_count:
                raise InvalidInputError(
                    f"The file has over {_MAX_NEW_MODEL_COUNT:,} new models. Check its model column."
                )
            self.runs[name] = ModelRun(study=self.study, name=model, model=model, backend=ModelRun.Backend.IMPORTED)
            if recorded := self._recorded_runs.get(name):
                recorded.copy_to_run(self.runs[name])
        return name

    def _load_drafts(self, keys: set[_ResultKey]) -> dict[_ResultKey, ResultDraft]:
        drafts = {key: draft for key in keys if (draft := self.drafts.get(key))}
        missing_keys = keys - drafts.keys()
        names = {self.runs[name].pk: name for name, _, _ in missing_keys if self.runs[name].pk}
        results = ModelResult.objects.filter(
            run__in=names, case__in=build_id_list_sql({key[1] for key in missing_keys})
        )
        for draft in iter_result_drafts(results):
            drafts.setdefault((names[draft.run_id or 0], draft.case_id, draft.question), draft)
        return drafts | {key: ResultDraft(*key[1:]) for key in keys - drafts.keys()}

    def _merge_row(self, name: str, draft: ResultDraft, row: ResultRow) -> bool:
        """Return whether `row` adds anything to `draft`."""
        _validate_row_fits_run(row, run := self.runs[name])
        if difference := self._run_differences.get(name):
            raise InvalidRowError(
                f"{format_quoted(row.model)} has results with another {difference}; give this model another name"
            )
        if not (additions := merge_row_into_model_result(draft, row)):
            self.summary.unchanged += row.reply is not None or row.context_score is not None or bool(row.self_report)
            return False
        for field_name, addition in additions.items() if draft.pk else ():
            draft.additions.setdefault(field_name, []).append(addition)
        self.changed_runs[name], self.cases[row.case.pk] = run, row.case
        self.summary.added += 1
        self.unparsed_count += "repeats" in additions and not row.answer
        if row.score_method and row.context_score is not None:
            run.provenance["score_method"], self.score_method_runs[name] = row.score_method, run
        return True


def _write_results(pending: PendingImport, plan: _ResultPlan) -> None:
    new_runs = [run for run in plan.changed_runs.values() if not run.pk]
    for run in new_runs:
        run.changeset_mark = pending.changeset.addition_mark
    ModelRun.objects.bulk_create(new_runs)
    extended_drafts, merged_results = Spool[ResultDraft](), {}
    # Most results get the same additions, which then share one object.
    additions_by_text: dict[str, Any] = {}

    def iter_new_drafts() -> Iterator[ResultDraft]:
        for (name, _, _), draft in plan.drafts.iter_items():
            draft.run_id = plan.runs[name].pk
            if draft.pk:
                merged_results[draft.pk] = additions_by_text.setdefault(repr(draft.additions), draft.additions)
                extended_drafts.append(draft)
            else:
                yield draft

    stage_result_drafts(pending.changeset, iter_new_drafts())
    stage_result_drafts(pending.changeset, extended_drafts)
    method_runs = plan.score_method_runs.values()
    pending.changes = {"merged_results": merged_results, "score_method_run_ids": [run.pk for run in method_runs]}
    with pending.commit(plan.cases.values()):
        ModelRun.including_hidden.bulk_update(method_runs, ["provenance"])
        if plan.cases:
            audit.record_audit_event(plan.study, "model_results.imported", rows=plan.summary.added)


def _validate_row_fits_run(row: ResultRow, run: ModelRun) -> None:
    if run.backend != ModelRun.Backend.IMPORTED:
        raise InvalidRowError(f"Pertinent itself ran {format_quoted(row.model)} here; give this model another name")
    if row.context_score_se is not None and (row.context_score is None or row.context_score_se < 0):
        raise InvalidRowError(
            f"context_score_se is {row.context_score_se:g}; it must be 0 or more, with a context_score"
        )
    if row.score_method and (method := run.provenance.get("score_method", row.score_method)) != row.score_method:
        raise InvalidRowError(
            f"{format_quoted(row.model)} already has scores with score_method {method}; give this model another name"
        )


def filter_imported_runs(study: Study) -> QuerySet[ModelRun]:
    return study.model_runs.filter(backend=ModelRun.Backend.IMPORTED)


def filter_imported_results(study: Study) -> QuerySet[ModelResult]:
    return ModelResult.objects.filter(run__in=filter_imported_runs(study))


def _preview_imported_model_result(row: ResultRow) -> RowPreview:
    facts = [("Model", row.model)]
    if not row.case.options:
        facts.append(("Question", row.question))
    if row.reply is not None:
        option = row.case.options.get(row.answer)
        parsed_answer = f"{row.answer}. {option}" if option else row.answer or "No answer could be told from it"
        facts += [("Reply", row.reply[:1000]), ("Read as", parsed_answer)]
    if row.repeat != 1:
        facts.append(("Repeat", str(row.repeat)))
    if row.position:
        facts.append(("Sentence", str(row.position)))
    if row.context_score is not None:
        facts.append(("Context score", f"{row.context_score:g}"))
    if row.context_score_se is not None:
        facts.append(("Standard error", f"{row.context_score_se:g}"))
    if row.self_report:
        facts.append(("Self-report", row.self_report))
    return {"title": format_preview_title(row.case), "facts": facts}


RESULT_IMPORTER = Importer(
    "Models' answers or sentence scores",
    lambda study, _: _build_result_schema(study),
    parse_model_results,
    save_model_results,
    _preview_imported_model_result,
)

"""Importing the model results of a release or an evaluation. Replies keep their answers, and are not parsed again."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from math import isfinite
from pathlib import Path
from typing import Any

import msgspec

from annotation.domain import protocols
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.release_schema import CASES_TABLE, MODEL_ANSWERS_TABLE, MODEL_SENTENCES_TABLE, Table
from annotation.domain.text import format_count, format_quoted
from annotation.models import Study
from annotation.parsers import cell_parsers, release_reader
from annotation.parsers.import_results import ImportSummary, InvalidRowError, ParseResult
from annotation.parsers.release_reader import CaseIdentity, ReleaseReader, ReleaseRow
from annotation.parsers.release_study import read_study_description
from annotation.parsers.spool import Spool
from annotation.services.imports.locking import load_case_index
from evaluation.datasets.result_files import EVALUATED_CASES_TABLE, PROVENANCE_PATH, RESULT_FORMAT, hash_case_sentences
from evaluation.models import ModelResult
from evaluation.perturbations.pruning import SECOND_ROUND_KINDS
from evaluation.services.runs.recorded_runs import RecordedRun, parse_recorded_run
from evaluation.services.runs.result_import import parse_score_method, save_model_results
from evaluation.services.runs.result_merging import ResultRow

_Status = ModelResult.Status
_FAILURE_STATUSES = (_Status.UNPARSED, _Status.TRUNCATED, _Status.REFUSED, _Status.FAILED)
_NUMBER_COLUMNS = ("r_squared", "context_score", "context_score_se", "perplexity")
_NO_PROVENANCE_WARNING = "{} The results are imported without their settings and provenance"


def import_exported_model_results(
    study: Study, release: ReleaseReader, *, dry_run: bool = False, skip_invalid: bool = False
) -> ImportSummary:
    cases = release.iter_rows(CASES_TABLE, ["restricted", "text"])
    withheld_cases, warnings = release_reader.find_textless_cases(cases, skip_invalid=skip_invalid)
    rows = Spool(chain(release.iter_rows(MODEL_ANSWERS_TABLE), release.iter_rows(MODEL_SENTENCES_TABLE)))
    if not rows:
        raise InvalidInputError("The export has no model results.")
    sentences = release.read_sentences(["text"])
    hashes = {identity: hash_case_sentences(row["text"] for row in sentences[identity]) for identity in sentences}
    try:
        runs = {name: parse_recorded_run(name, run) for name, run in read_study_description(release).runs.items()}
    except InvalidInputError as error:
        runs, warnings = {}, [*warnings, _NO_PROVENANCE_WARNING.format(error)]
    kept_rows = (item for item in rows if item[1]["identity"] not in withheld_cases)
    parsed = _parse_result_rows(study, kept_rows, hashes, runs)
    parsed.warnings |= dict.fromkeys(warnings, [])
    return save_model_results(study, parsed, dry_run=dry_run, skip_invalid=skip_invalid, recorded_runs=runs)


def import_evaluation_results(
    study: Study, directory: Path, tables: Sequence[Table], *, dry_run: bool = False, skip_invalid: bool = False
) -> ImportSummary:
    """Import `tables` of an evaluation's output `directory`, less the second-round variants that `study` lacks."""
    reader = ReleaseReader(directory, RESULT_FORMAT)
    hashes = {row["identity"]: row["sentences_hash"] for _, row in reader.iter_rows(EVALUATED_CASES_TABLE)}
    variants = set(study.cases.filter(variant__in=SECOND_ROUND_KINDS).values_list("external_id", "variant"))
    missing = {identity for identity in hashes if identity[1] in SECOND_ROUND_KINDS} - variants
    # A failed case may get its result from a later evaluation, which a stored failure would conflict with.
    rows = Spool(
        item for table in tables for item in reader.iter_rows(table) if item[1].get("status") != _Status.FAILED
    )
    try:
        runs, warnings = _read_evaluation_runs(directory / PROVENANCE_PATH), []
    except InvalidInputError as error:
        runs, warnings = {}, [_NO_PROVENANCE_WARNING.format(error)]
    parsed = _parse_result_rows(study, (item for item in rows if item[1]["identity"] not in missing), hashes, runs)
    parsed.warnings |= dict.fromkeys(warnings, [])
    if left_out := missing.intersection(row["identity"] for _, row in rows):
        commands = (f"`pertinent make_variants {study.slug} {kind}`" for kind in sorted({kind for _, kind in left_out}))
        warning = (
            f"Left out {format_count(len(left_out), 'second-round variant')} that the study lacks. To add them, run "
            f"{' and '.join(commands)}, with any --seed of the evaluation, and import again"
        )
        parsed.warnings[warning] = []
    return save_model_results(study, parsed, dry_run=dry_run, skip_invalid=skip_invalid, recorded_runs=runs)


def _read_evaluation_runs(path: Path) -> dict[str, RecordedRun]:
    try:
        run = msgspec.json.decode(path.read_bytes(), type=dict[str, Any])
    except OSError, msgspec.DecodeError, RecursionError:
        raise InvalidInputError(f"{path} is missing or damaged.") from None
    name = str(run.get("name"))
    return {name: parse_recorded_run(name, run)}


def _parse_result_rows(
    study: Study,
    rows: Iterable[tuple[int, ReleaseRow]],
    hashes: Mapping[CaseIdentity, str],
    runs: Mapping[str, RecordedRun],
) -> ParseResult[ResultRow]:
    """Reject the rows of each case whose sentences in `study` differ from those that `hashes` identify."""
    case_index = load_case_index(study)
    stored_cases = study.cases.values_list("pk", "external_id", "variant", "sentences")
    identical_case_ids = {
        pk
        for pk, case_id, variant, sentences in stored_cases.iterator()
        if hashes.get((case_id, variant)) == hash_case_sentences(sentences)
    }

    def parse_row(row: ReleaseRow) -> ResultRow:
        case = case_index.find_case(*row["identity"])
        if case.pk not in identical_case_ids:
            raise InvalidRowError(f"{case} has other sentences in the study than in the export")
        if row["question"] not in study.question_names:
            raise InvalidRowError(f"the study has no question {format_quoted(row['question'])}")
        if not (model := cell_parsers.parse_name_cell(row["model"], "model", max_length=250)):
            raise InvalidRowError("model is blank")
        numbers = {name: row[name] for name in _NUMBER_COLUMNS if row.get(name) is not None}
        if not all(map(isfinite, numbers.values())):
            raise InvalidRowError("a score is not a finite number")
        result_row = ResultRow(model, case, row["question"], **numbers, figures_omitted=row.get("figures_omitted"))
        if "context_score" in numbers and (run := runs.get(row["model"])):
            row = row | {"score_method": row.get("score_method") or run.score_method}
        return _fill_sentence_fields(result_row, row) if "position" in row else _fill_reply_fields(result_row, row)

    return ParseResult(Spool(rows)).map_valid(parse_row)


def _fill_reply_fields(result_row: ResultRow, row: ReleaseRow) -> ResultRow:
    if row["status"] in _FAILURE_STATUSES:
        result_row.failure_status = row["status"]
    elif not row["answer"]:
        raise InvalidInputError(
            "This release withholds models' answers, as its study was still open. Ask for a later one."
        )
    elif row["answer"] in (result_row.case.options or (protocols.YES, protocols.NO)):
        result_row.answer = row["answer"]
    else:
        raise InvalidRowError(f"the answer is not an option of {result_row.case}")
    result_row.reply, result_row.repeat = row["reply"], row.get("repeat", 1)
    return result_row


def _fill_sentence_fields(result_row: ResultRow, row: ReleaseRow) -> ResultRow:
    if not 1 <= row["position"] <= result_row.case.sentence_count:
        raise InvalidRowError(f"{result_row.case} has no sentence {row['position']}")
    result_row.position = row["position"]
    result_row.score_method = parse_score_method(row.get("score_method"))
    result_row.self_report = cell_parsers.parse_relevance_label(row["self_report"])
    return result_row

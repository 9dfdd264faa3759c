"""An evaluation's judgments as the tables that an export of the same run would have."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from annotation.domain.labels import Votes
from annotation.domain.release_schema import CASES_TABLE, SENTENCES_TABLE, Table
from evaluation.benchmark.checkpoint import JudgmentKey
from evaluation.benchmark.release import Release
from evaluation.datasets import result_files
from evaluation.datasets.model_results import ModelResults
from evaluation.datasets.records import CaseBundle, CaseRecord, ResultRecord
from evaluation.datasets.redaction import ExportRedactor
from evaluation.datasets.rows import TableRow, build_export_table_rows
from evaluation.datasets.table_frames import build_table_frame
from evaluation.inference.types import Judgment

_JUDGMENT_FIELDS = [name for name in ResultRecord._fields if name in Judgment.__dataclass_fields__]


def build_model_results(
    release: Release, run: Mapping[str, Any], cases: list[CaseRecord], judgments: Mapping[JudgmentKey, Judgment]
) -> ModelResults:
    """Return the results on `cases`. `run` is the content of provenance.json."""
    questions = list(release.study.questions)

    def build_bundle(case: CaseRecord) -> CaseBundle:
        results = [
            _build_result_record(run, name, judgments[case.external_id, case.variant, name]) for name in questions
        ]
        unit_count = len(case.sentences)
        return CaseBundle(case, None, [], results, [], [Votes(0, 0, 0)] * unit_count, [False] * unit_count, False, {})

    bundles = list(map(build_bundle, cases))
    redactor = ExportRedactor(no_redistribution_sources=frozenset(release.cases["source"][release.cases["restricted"]]))
    rows = build_export_table_rows(bundles, questions, redactor)
    variant_rows = build_export_table_rows(
        [bundle for bundle in bundles if _get_kept(bundle.case)], questions, redactor
    )
    return ModelResults(
        **{name: run[name] for name in ("name", "model", "backend", "settings", "provenance")},
        **{table.name: _build_frame(table, rows[table.name]) for table in result_files.MODEL_TABLES},
        **{table.name: _build_frame(table, variant_rows[table.name]) for table in (CASES_TABLE, SENTENCES_TABLE)},
    )


def write_result_tables(directory: Path, results: ModelResults, cases: list[CaseRecord]) -> None:
    """Replace the tables, and remove the report on the earlier ones."""
    for path in result_files.REPORT_PATHS:
        (directory / path).unlink(missing_ok=True)
    case_rows = [
        (case.external_id, case.variant, result_files.hash_case_sentences(case.sentences), _get_kept(case))
        for case in cases
    ]
    cases_table = result_files.EVALUATED_CASES_TABLE
    frames = [(table, getattr(results, table.name)) for table in result_files.MODEL_TABLES]
    for table, frame in [(cases_table, _build_frame(cases_table, case_rows)), *frames]:
        with result_files.replace_file(directory / table.get_path(result_files.RESULT_FORMAT)) as temporary_path:
            frame.to_parquet(temporary_path, index=False)


def _get_kept(case: CaseRecord) -> str | None:
    """Return the positions that a variant keeps, if this evaluation made it."""
    return " ".join(map(str, (case.derivation or {}).get("kept", ()))) or None


def _build_result_record(run: Mapping[str, Any], question: str, judgment: Judgment) -> ResultRecord:
    return ResultRecord(
        case_id=0,
        run_name=run["name"],
        run_backend=run["backend"],
        run_score_method=run["provenance"]["score_method"],
        question=question,
        figure_record=judgment.details.get("figures"),
        **{name: getattr(judgment, name) for name in _JUDGMENT_FIELDS},
    )


def _build_frame(table: Table, rows: list[TableRow]) -> pd.DataFrame:
    names = [column.name for column in table.columns]
    return build_table_frame(table, (dict(zip(names, row, strict=True)) for row in rows))

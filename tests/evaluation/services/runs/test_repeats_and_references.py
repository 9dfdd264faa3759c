# ruff: noqa: F811
import json

import pytest

from annotation.domain.release_schema import FORMATS
from annotation.services.imports.cases import import_cases
from annotation.services.studies.lifecycle import create_study
from evaluation.models import ModelResult
from evaluation.services.releases.export_options import ExportOptions
from evaluation.services.releases.output_directory import export_to_directory
from evaluation.services.runs.result_import import import_model_results
from evaluation.services.variants.persistence import build_unchanged_variant
from tests.annotation.services.imports.conftest import run_command, write_file  # noqa: F401
from tests.annotation.services.imports.records import get_import_problems
from tests.support.exports import read_export_text, read_table
from tests.support.factories import add_case

REPLY = {"model": "m", "case_id": "c1", "question": "visit"}
SCORE = REPLY | {"position": 2, "context_score": 0.5, "score_method": "answer_frequency"}


@pytest.fixture
def study(db):
    study = create_study(slug="pilot", protocol="triage")
    add_case(study, "c1", options=[], answer="", reference={"visit": "yes", "manage": "no"})
    return study


def build_replies(**replies):
    return [REPLY | {"repeat": int(name[1:]), "answer": reply} for name, reply in replies.items()]


def test_repeats_from_several_files_give_majority_of_parsed_replies(study, write_file):
    outcomes = []
    for records in ([REPLY | {"answer": "No"}], build_replies(r1="No", r0="Yes", r7="?"), build_replies(r42="Yes.")):
        summary = import_model_results(study, write_file(records))
        outcomes.append((summary.added, *ModelResult.objects.values_list("status", "answer").get()))
    assert outcomes == [(1, "ok", "no"), (2, "tied", ""), (1, "ok", "yes")]
    assert [repeat["repeat"] for repeat in ModelResult.objects.get().repeats] == [0, 1, 7, 42]


@pytest.mark.parametrize(
    ("first", "changes"),
    [
        (REPLY | {"repeat": 2, "answer": "yes"}, {"answer": "no"}),
        (REPLY | {"repeat": 2, "answer": "yes"}, {"repeat": "second"}),
        (SCORE, {"position": 1, "score_method": "log_odds"}),
        (SCORE, {"position": 1, "score_method": "shapley"}),
    ],
)
def test_conflicting_or_invalid_repeat_or_score_method_rejects_row(study, write_file, first, changes):
    assert list(get_import_problems(import_model_results, study, write_file([first, first | changes]))) == [3]


@pytest.mark.parametrize("file_format", FORMATS)
def test_round_trip_preserves_repeats_references_and_score_method(
    study, write_file, run_command, tmp_path, file_format
):
    import_model_results(study, write_file(build_replies(r0="Yes", r1="No", r2="=?", r3="")))
    import_model_results(study, write_file([SCORE, SCORE | {"model": "other", "score_method": ""}]))
    build_unchanged_variant(study.cases.get()).save()
    copy = create_study(slug="copy", protocol="triage")
    export_to_directory(study, tmp_path / "first", ExportOptions(format=file_format))
    for command in ("import_cases", "import_model_results"):
        run_command(command, "copy", tmp_path / "first")
    assert dict(copy.cases.values_list("variant", "reference")) == {"": {"visit": "yes", "manage": "no"}, "repeat": {}}
    fields = ("run__name", "run__provenance", "status", "repeats", "context_scores")
    original_rows, copied_rows = (
        list(ModelResult.objects.filter(run__study=item).order_by("run__name").values_list(*fields))
        for item in (study, copy)
    )
    assert copied_rows == original_rows
    assert [row[1:3] for row in copied_rows] == [({"score_method": "answer_frequency"}, "tied"), ({}, "unanswered")]


@pytest.mark.parametrize("file_format", FORMATS)
def test_uploaded_cases_table_keeps_references(study, tmp_path, file_format):
    add_case(study, "c2", options=[], answer="")
    export_to_directory(study, tmp_path / "export", ExportOptions(format=file_format))
    import_cases(copy := create_study(slug="copy", protocol="triage"), tmp_path / f"export/data/cases.{file_format}")
    assert dict(copy.cases.values_list("external_id", "reference")) == {
        "c1": {"visit": "yes", "manage": "no"},
        "c2": {},
    }


def test_export_without_columns_added_since_first_version_imports(study, write_file, run_command, tmp_path):
    import_model_results(study, write_file([SCORE | {"answer": "Yes"}]))
    export_to_directory(study, directory := tmp_path / "export", ExportOptions(format="jsonl"))
    for table, column in {"cases": "reference", "model_answers": "repeat", "model_sentences": "score_method"}.items():
        (row,) = read_table(directory, table)
        del row[column]
        (directory / f"data/{table}.jsonl").write_text(json.dumps(row))
    copy = create_study(slug="copy", protocol="triage")
    for command in ("import_cases", "import_model_results"):
        run_command(command, "copy", directory)
    result = ModelResult.objects.get(run__study=copy)
    assert (result.answer, result.context_scores) == ("yes", [None, 0.5, None])
    assert result.run.provenance == study.model_runs.get().provenance == {"score_method": "answer_frequency"}


def test_published_export_withholds_every_repeat_of_restricted_case(study, write_file, tmp_path):
    import_model_results(study, write_file(build_replies(r1="Yes, planted one", r2="No, planted two")))
    export_to_directory(study, tmp_path / "export", ExportOptions(format="jsonl", for_publishing=True))
    rows = read_table(tmp_path / "export", "model_answers")
    assert [(row["repeat"], row["answer"], row["reply"]) for row in rows] == [(1, "yes", None), (2, "no", None)]
    assert "planted" not in read_export_text(tmp_path / "export")

# ruff: noqa: F811
import pytest

from annotation.domain.exceptions import InvalidInputError
from evaluation.models import ModelResult, ModelRun
from evaluation.services.runs.result_import import import_model_results
from tests.annotation.services.imports.conftest import run_command, write_file  # noqa: F401
from tests.annotation.services.imports.records import get_import_problems
from tests.support.factories import add_case

ANSWER = {"model": "m", "case_id": "c1", "answer": "<think>A?</think> Answer: B"}
SCORE = {"model": "m", "case_id": "c1", "position": 3, "context_score": -0.5, "self_report": "Low Relevance"}


@pytest.fixture(autouse=True)
def case(study):
    return add_case(study, "c1")


@pytest.mark.parametrize("files", [[ANSWER, SCORE], [SCORE, ANSWER], [ANSWER | SCORE]])
def test_replies_and_scores_merge_idempotently_in_any_order(study, case, write_file, files):
    added = [import_model_results(study, write_file([record])).added for record in files * 2]
    assert added == [1] * len(files) + [0] * len(files)
    result = ModelResult.objects.get(run__name="m", run__backend="imported", question="answer")
    assert (result.status, result.answer, result.reply) == ("ok", "B", ANSWER["answer"])
    assert (result.context_scores, result.self_reports) == ([None, None, -0.5], [None, None, "low"])


@pytest.mark.parametrize(
    ("record", "status"),
    [(SCORE, "unanswered"), (ANSWER | {"answer": "A or B"}, "unparsed"), (ANSWER | {"answer": ""}, "unparsed")],
)
def test_result_without_option_is_unanswered_or_unparsed(write_file, run_command, record, status):
    run_command("import_model_results", "pilot", write_file([record]))
    assert ModelResult.objects.values_list("status", "answer").get() == (status, "")


@pytest.mark.parametrize(
    ("first", "changes", "cause"),
    [
        (ANSWER, {"answer": "C"}, "already has another reply"),
        (ANSWER, {"case_id": "c9"}, "no case 'c9'"),
        (ANSWER, {"question": "visit"}, "question is 'visit'"),
        (SCORE, {"context_score": 1}, "already has another context score"),
        (SCORE, {"position": 4}, "has sentences 1 to 3"),
        (SCORE, {"position": 1, "context_score": "inf"}, "not a finite number"),
        (SCORE, {"position": 1, "self_report": "medium"}, "label 'medium'"),
    ],
)
def test_invalid_row_is_reported_and_nothing_is_written(study, write_file, first, changes, cause):
    assert cause in get_import_problems(import_model_results, study, write_file([first, first | changes]))[3]
    assert not ModelRun.objects.exists()


def test_zero_based_positions_reject_whole_file(study, write_file):
    with pytest.raises(InvalidInputError, match="positions start at 1"):
        import_model_results(study, write_file([SCORE | {"position": 0}, SCORE]), skip_invalid=True)


def test_import_rejects_name_of_local_run(study, write_file):
    ModelRun.objects.create(study=study, name="M", model="org/m", backend="local")
    assert "another name" in get_import_problems(import_model_results, study, write_file([ANSWER]))[2]


def test_dry_run_creates_no_run(study, write_file):
    assert import_model_results(study, write_file([ANSWER]), dry_run=True).added == 1
    assert not ModelRun.objects.exists()

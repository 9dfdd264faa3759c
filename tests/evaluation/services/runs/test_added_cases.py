"""An attached model gets the cases that enter the results after it was attached."""

import pytest

from annotation import jobs
from annotation.models import Role
from annotation.services.imports.cases import import_cases
from annotation.services.moderation.case_editing import correct_case
from annotation.services.moderation.retirement import restore_case, retire_case
from annotation.services.studies.lifecycle import create_study
from evaluation.services.runs import scheduling
from tests.annotation.services.imports.conftest import write_file  # noqa: F401
from tests.support.factories import add_case, add_member
from tests.support.model_endpoint import start_fake_model_run

ROWS = {
    "triage": {"text": "I cough. It hurts."},
    "rubric": {"text": "I cough.", "reply": "Rest at home.", "question": "Advises a visit."},
    "relevance": {"text": "A man coughs.", "question": "What next?", "A": "Rest", "B": "Film", "answer": "B"},
}
UNKEYED = {"question": "", "options": [], "answer": ""}


def get_enqueued_names(run):
    return set(run.results.values_list("case__external_id", "case__variant"))


@pytest.mark.parametrize(
    ("protocol", "expected_variants"), [("triage", {"", "copy"}), ("rubric", {"", "copy"}), ("relevance", {"copy"})]
)
def test_attached_model_gets_imported_cases_and_variants(db, server, write_file, protocol, expected_variants):  # noqa: F811
    study = create_study(slug=protocol, protocol=protocol)
    run = start_fake_model_run(study)
    path = write_file([{"id": "a", "variant": variant} | ROWS[protocol] for variant in ("", "copy")])
    import_cases(study, path, dry_run=True)
    import_cases(study, write_file([{"id": "p"} | ROWS[protocol]]), purpose="practice")
    assert not run.results.exists()
    import_cases(study, path)
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    assert get_enqueued_names(run) == {("a", variant) for variant in expected_variants}
    assert run.results.exclude(status="pending").count() == len(expected_variants) * len(study.questions)


def test_detached_model_gets_no_imported_case(db, server, write_file):  # noqa: F811
    study = create_study(slug="triage", protocol="triage")
    scheduling.cancel_model_run(run := start_fake_model_run(study))
    import_cases(study, write_file([ROWS["triage"]]))
    assert not run.results.exists()


def test_attached_model_gets_restored_family_and_former_practice_case(db, server):
    study = create_study(slug="triage", protocol="triage")
    retired_case = add_case(study, "a", **UNKEYED)
    add_case(study, "a", variant="copy", **UNKEYED)
    add_case(study, "a", variant="colorful", review="pending", **UNKEYED)
    practice_case = add_case(study, "b", purpose="practice", **UNKEYED)
    retire_case(case=retired_case)
    run = start_fake_model_run(study)
    restore_case(case=retired_case)
    correct_case(case=practice_case, purpose="study")
    assert get_enqueued_names(run) == {("a", ""), ("a", "copy"), ("b", "")}


def test_run_page_names_question_of_each_result_and_failure(db, server, client):
    study = create_study(slug="triage", protocol="triage")
    add_case(study, **UNKEYED)
    run = start_fake_model_run(study)
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    run.results.filter(question="resource").update(status="failed", answer="", error="Too long.")
    client.force_login(add_member(study, Role.RESEARCHER))
    page = client.get(f"/studies/triage/models/{run.pk}/").text
    assert all(text in page for text in ("<td>manage</td>", "<td>visit</td>", "resource: Too long."))

import pytest

from annotation import jobs
from annotation.models import Role
from annotation.services.moderation.case_editing import correct_case
from annotation.services.studies.lifecycle import create_study
from annotation.services.studies.phi_confirmations import revoke_phi_confirmations
from evaluation.inference import endpoints
from evaluation.services.runs.progress import list_run_progress
from tests.evaluation.services.phi_withholding.cases import (
    IDENTIFIED_SENTENCE,
    SURNAME,
    add_identified_case,
    confirm_flagged_cases,
)
from tests.evaluation.services.variants.triage_studies import rewrite_hesitantly
from tests.support.api_client import ApiClient
from tests.support.factories import add_case, add_member, add_read
from tests.support.model_endpoint import start_fake_model_run


def run_inference(study, server):
    """Finish the inference jobs, and return everything that the server has received."""
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    return repr(server.requests)


def get_scored_names(run):
    return set(run.results.filter(status="ok").values_list("case__external_id", "case__variant"))


def test_outside_model_gets_family_only_after_confirmation(study, outside_server, admin_client):
    case, _ = add_identified_case(study), add_case(study, "clean")
    add_case(study, "identified", [f"{SURNAME} coughs."], variant="summary")
    run = start_fake_model_run(study, allow_external=True)
    for _ in range(3):
        add_read(case, ["high", "low", "low"])
    assert SURNAME not in run_inference(study, outside_server)
    [progress] = list_run_progress(study)
    assert (progress.done_count, progress.pending_count, progress.unqueued_count, progress.withheld_count) == (
        1,
        0,
        0,
        2,
    )
    assert "/queue/identifiers/" in admin_client.get(f"/studies/pilot/models/{run.pk}/").text
    assert ApiClient(add_member(study, Role.ADMIN)).get(f"runs/{run.pk}/").json()["withheld"] == 2

    confirm_flagged_cases(study)
    assert SURNAME in run_inference(study, outside_server)
    assert get_scored_names(run) == {("clean", ""), ("identified", ""), ("identified", "summary")}


def test_internal_model_gets_flagged_case(study, server):
    add_identified_case(study)
    start_fake_model_run(study)
    assert SURNAME in run_inference(study, server)
    assert list_run_progress(study)[0].withheld_count == 0


def test_limit_skips_withheld_case(study, outside_server):
    add_identified_case(study), add_case(study, "clean")
    assert start_fake_model_run(study, limit=1, allow_external=True).results.get().case.external_id == "clean"


def test_queued_case_is_dropped_when_endpoint_becomes_outside(study, server, monkeypatch):
    add_identified_case(study), add_case(study, "clean")
    run = start_fake_model_run(study, allow_external=True)
    monkeypatch.setattr(endpoints, "LOOPBACK_HOSTS", ())
    assert SURNAME not in run_inference(study, server)
    assert (get_scored_names(run), run.results.count()) == ({("clean", "")}, 1)


@pytest.mark.parametrize("retired", [False, True])
def test_queued_case_is_dropped_when_confirmation_is_revoked(study, outside_server, retired):
    case = add_identified_case(study)
    confirm_flagged_cases(study)
    run = start_fake_model_run(study, allow_external=True)
    revoke_phi_confirmations(study=study, case_ids=[case.pk])
    study.cases.update(retired=retired)
    assert SURNAME not in run_inference(study, outside_server) and not run.results.exists()


def test_correction_that_adds_identifier_withholds_case_and_one_that_removes_it_sends_it(study, outside_server):
    case = add_case(study, "case")
    run = start_fake_model_run(study, allow_external=True)
    correct_case(case=case, sentences=[IDENTIFIED_SENTENCE])
    assert SURNAME not in run_inference(study, outside_server) and not run.results.exists()
    correct_case(case=case, sentences=["A man has a cough."])
    assert SURNAME not in run_inference(study, outside_server) and get_scored_names(run) == {("case", "")}


def test_case_imported_after_attaching_is_withheld(db, outside_server, run_command, write_file):
    study = create_study(slug="triage", protocol="triage")
    run = start_fake_model_run(study, allow_external=True)
    run_command(
        "import_cases", "triage", write_file([{"id": "a", "text": IDENTIFIED_SENTENCE}, {"id": "b", "text": "Ow."}])
    )
    assert SURNAME not in run_inference(study, outside_server)
    assert set(run.results.values_list("case__external_id", flat=True)) == {"b"}


def test_run_model_command_reports_withheld_count(study, outside_server, run_command):
    add_identified_case(study)
    output = run_command("run_model", "pilot", "--model", "fake-model", "--endpoint", "lab", "--send-outside")
    assert "1 case or variant is left out" in output and outside_server.requests == []


def test_outside_writer_gets_original_only_after_confirmation(study, outside_server, run_command):
    add_identified_case(study), add_case(study, "clean")
    outside_server.reply = rewrite_hesitantly
    arguments = ["make_variants", "pilot", "uncertain", "--model", "fake-model", "--endpoint", "lab", "--send-outside"]
    assert "patient identifiers: 1." in run_command(*arguments)
    assert SURNAME not in repr(outside_server.requests)
    assert study.cases.get(variant="uncertain").external_id == "clean"
    confirm_flagged_cases(study)
    run_command(*arguments)
    assert study.cases.filter(variant="uncertain").count() == 2

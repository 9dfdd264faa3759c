import pytest
from django.urls import reverse

from annotation import jobs
from annotation.models import Flag, Offer
from evaluation.models import ModelRun
from tests.support.factories import add_case, add_member, add_read
from tests.support.model_endpoint import ENDPOINT_API_KEY, start_fake_model_run

MODEL_RUN_DATA = {"model": "fake-model", "endpoint": "lab", "design": "balanced"}
MODEL_RUN_DATA |= {"self_reports": 1, "seed": 0, "max_new_tokens": 100}
MARKUP = "<script>alert(1)</script>"


@pytest.fixture
def sign_in_as(client, study):
    def sign_in(role):
        client.force_login(add_member(study, role))
        return client

    return sign_in


def build_url(name, *args):
    return reverse(name, args=["pilot", *args])


def add_consensus_case(study):
    case = add_case(study, sentences=[MARKUP, "Finding 2 is present."])
    for labels in (["high", "high"], ["low", "high"], ["irrelevant", "low"]):
        add_read(case, labels)
    return case


def test_overview_of_empty_study_shows_empty_state(sign_in_as):
    assert "no cases yet" in sign_in_as("admin").get(build_url("study")).text


def test_overview_counts_progress_and_queued_cases(study, sign_in_as):
    add_consensus_case(study)
    flagged, set_aside = add_case(study), add_case(study)
    Flag.objects.create(read=add_read(flagged, answer="A"), reason="wrong_key")
    Offer.objects.filter(case=set_aside).update(state="set_aside", attempts=8)
    page = sign_in_as("researcher").get(build_url("study"))
    totals = page.context["totals"]
    assert (totals.completed_case_count, totals.case_count, totals.filled_slot_count, totals.slot_count) == (1, 3, 3, 9)
    assert (totals.correct_count, totals.graded_count) == (3, 4)
    assert page.context["queued"] == {"suspect": [], "flagged": [flagged.pk], "set_aside": [set_aside.pk]}
    assert MARKUP not in page.text


def test_case_page_shows_votes_consensus_and_scores(study, sign_in_as, server):
    case = add_consensus_case(study)
    start_fake_model_run(study)
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    page = sign_in_as("researcher").get(build_url("case", case.pk))
    first, second = page.context["rows"]
    assert (first["label"], first["tied"], first["relevant"]) == ("low", True, False)
    assert (second["votes"], second["relevant"]) == ([("high", 2), ("low", 1)], True)
    assert f"{second['cells'][0].score:.3f}" in page.text and second["cells"][0].score > 2
    assert MARKUP not in page.text


def test_case_page_shows_no_consensus_below_min_reads(study, sign_in_as):
    case = add_case(study, sentences=1)
    add_read(case, ["high"]), add_read(case, ["high"])
    page = sign_in_as("admin").get(build_url("case", case.pk)).text
    assert "2 high" in page and "No consensus yet" in page and "✓ relevant" not in page


@pytest.mark.parametrize(("role", "sees_names"), [("admin", True), ("researcher", False)])
def test_case_page_shows_names_and_notes_only_to_admins(study, sign_in_as, role, sees_names):
    read = add_read(add_case(study), answer="A")
    Flag.objects.create(read=read, reason="other", note="As I told my registrar")
    page = sign_in_as(role).get(build_url("case", read.case_id)).text
    assert (read.reader.user.email in page, "my registrar" in page) == (sees_names, sees_names)


def test_admin_tests_model_on_one_case_then_starts_run(study, sign_in_as, server):
    add_case(study), add_case(study)
    client = sign_in_as("admin")
    page = client.post(build_url("model_runs"), MODEL_RUN_DATA | {"try": ""}, follow=True)
    run = ModelRun.objects.get()
    assert "No inference worker is listening" in page.text
    assert (run.attached, run.results.count()) == (False, 1)
    client.post(build_url("change_run", run.pk, "start"))
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    page = client.get(build_url("model_run", run.pk)).text
    assert "2 of 2 cases" in page and server.snapshot in page
    assert ENDPOINT_API_KEY not in page and server.url not in page
    assert "has results, so it stays" in client.post(build_url("change_run", run.pk, "remove"), follow=True).text


def test_external_endpoint_requires_admin_consent(study, sign_in_as, server, monkeypatch):
    monkeypatch.setattr("evaluation.inference.endpoints.LOOPBACK_HOSTS", ())
    add_case(study)
    client = sign_in_as("admin")
    assert "Send the cases and their figures there" in client.post(build_url("model_runs"), MODEL_RUN_DATA).text
    assert not ModelRun.objects.exists()
    client.post(build_url("model_runs"), MODEL_RUN_DATA | {"may_leave": "lab"})
    assert ModelRun.objects.get().may_leave


@pytest.mark.parametrize("model", ["/etc", "../models/x", "~"])
def test_model_run_form_rejects_directory_path(study, sign_in_as, model):
    page = sign_in_as("admin").post(build_url("model_runs"), MODEL_RUN_DATA | {"model": model, "endpoint": ""})
    assert "looks like owner/name" in page.text


def test_researcher_has_read_only_access(study, sign_in_as, server):
    add_consensus_case(study)
    run, client = start_fake_model_run(study), sign_in_as("researcher")
    assert [client.get(build_url(name)).status_code for name in ("model_runs", "variants")] == [200, 200]
    changes = [
        build_url("model_runs"),
        build_url("change_run", run.pk, "cancel"),
        build_url("make_variants"),
        build_url("open_round"),
    ]
    assert {client.post(path, MODEL_RUN_DATA).status_code for path in changes} == {403}


def test_admin_creates_opens_and_closes_second_round(study, sign_in_as):
    add_consensus_case(study)
    client = sign_in_as("admin")
    assert "Made 1 relevant variant." in client.post(build_url("make_variants"), {"kind": "relevant"}, follow=True).text
    round_data = {"variant": "relevant", "cohort": "physicians", "reads": 2}
    assert "0 of 2, from physicians" in client.post(build_url("open_round"), round_data, follow=True).text
    assert "Not open" in client.post(build_url("close_round"), {"variant": "relevant"}, follow=True).text

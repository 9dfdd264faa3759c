import json

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from annotation import jobs
from annotation.models import Case, Study
from evaluation.models import ModelResult
from tests.support.api_client import STUDY_API_PATH, ApiClient
from tests.support.factories import add_case, add_read, add_reader

LABELS = ["high", "low", "irrelevant"]
ROW = {"id": "a", "text": "A man coughs. He smokes.", "question": "Next?", "options": ["X-ray", "Rest"], "answer": "A"}


def upload_file(api_client, kind, text, **fields):
    file = SimpleUploadedFile("rows.csv", text.encode())
    return api_client.client.post(f"{STUDY_API_PATH}imports/{kind}/", {"file": file} | fields).json()


def test_create_study_makes_caller_admin_and_audit_actor(admin, researcher):
    assert researcher.post("/api/v1/studies/", slug="next").status_code == 403
    created = admin.post("/api/v1/studies/", slug="next", read_target=5).json()

    assert (created["status"], created["min_reads"]) == ("draft", 5)
    assert [row["role"] for row in admin.list_rows("/api/v1/studies/", status="draft")] == ["admin"]
    assert Study.objects.get(slug="next").audit_events.get().actor_id == admin.user.pk


def test_update_study_is_atomic(admin):
    assert admin.send("patch", "", title="New", status="draft").status_code == 400
    assert admin.get().json()["title"] == "pilot"
    changed = admin.send("patch", "", title="New", status="paused").json()
    assert (changed["title"], changed["status"]) == ("New", "paused")


def test_create_cases_validates_like_file_import(admin, study):
    invalid_row = ROW | {"id": "b", "answer": "Z"}
    assert [problem["row"] for problem in admin.post("cases/", cases=[ROW, invalid_row]).json()["problems"]] == [2]
    assert admin.post("cases/", cases=[ROW], dry_run=True).json()["added"] == 1 and not study.cases.exists()
    assert admin.post("cases/", cases=[ROW, invalid_row], skip_invalid=True).json()["added"] == 1
    assert admin.post("cases/", cases=[ROW]).json()["unchanged"] == 1

    [case] = admin.list_rows("cases/", case_id="a", variant="", source="", retired="false")
    assert case["sentences"] == ["A man coughs.", "He smokes."]
    assert admin.get(f"cases/{case['id']}/").json() == case


def test_import_reads_and_model_results_from_files(admin, study):
    add_case(study, "c1")
    options = {"map": "reader=Who", "set": "case_id=c1", "recode": "answer:2=B", "encoding": "mac-roman"}
    options |= {"cohort": "old", "cohort_role": "voting", "allow_unlabelled": True}
    assert upload_file(admin, "reads", "Who,answer\nx,2", **options)["added"] == 1
    assert upload_file(admin, "tags", "case_id,tag\nc1,1", recode="tag:1=missing_context")["added"] == 1
    assert upload_file(admin, "model-results", "model,case_id,answer\nm,c1,B")["added"] == 1
    assert [read["cohort"] for read in admin.list_rows("reads/")] == ["old"]
    assert [run["name"] for run in admin.list_rows("runs/")] == ["m"]


def test_cohort_and_invitation_lifecycle(admin, client):
    cohort = f"cohorts/{admin.post('cohorts/', name='fellows').json()['id']}/"
    assert admin.send("patch", cohort, quota=5).json()["quota"] == 5
    link = admin.post("invitations/", emails=["A@example.org"], cohort="fellows").json()["links"]["a@example.org"]
    [invitation] = admin.list_rows("invitations/", waiting="true")
    assert invitation["link"] == link and admin.send("delete", cohort).status_code == 400

    new = admin.post(f"invitations/{invitation['id']}/resend/").json()["link"]
    assert [client.get(url).status_code for url in (link, new)] == [410, 200]
    admin.send("delete", f"invitations/{invitation['id']}/")
    assert client.get(new).status_code == 410 and admin.send("delete", cohort).status_code == 204


def test_reads_and_consensus_lists_match_results(researcher, study):
    case, retired = add_case(study), add_case(study)
    for _ in range(3):
        add_read(case, LABELS), add_read(retired, LABELS)
    wrong, excluded = add_read(case, answer="A"), add_read(case, answer="A").reader
    study.readers.filter(pk=excluded.pk).update(excluded=True)
    Case.objects.filter(pk=retired.pk).update(retired=True)

    assert len(researcher.list_rows("reads/")) == 4 and len(researcher.list_rows("reads/", everything="true")) == 8
    assert [read["reader"] for read in researcher.list_rows("reads/", correct="false")] == [wrong.reader.pseudonym]
    [consensus] = researcher.list_rows("consensus/")
    assert (consensus["case_id"], consensus["relevant"]) == (case.external_id, [True, False, False])


def test_reader_identity_is_visible_only_to_admins(admin, researcher, study):
    reader = add_read(add_case(study), LABELS).reader
    study.readers.update(external_id="Known Name")
    response_text = researcher.get("reads/").text
    assert (
        reader.pseudonym in response_text
        and reader.user.email not in response_text
        and "Known Name" not in response_text
    )
    assert [(row["reader"], row["email"]) for row in admin.list_rows("readers/")] == [
        (reader.pseudonym, reader.user.email)
    ]


def test_own_reads_omit_case_and_answer_key(study):
    case, reader = add_case(study, "secret-id"), add_reader(study)
    add_read(case, LABELS), add_read(case, answer="A", reader=reader)
    physician = ApiClient(reader.user)
    [read] = physician.list_rows("my-reads/")

    assert read["answers"] == {"answer": "A"}
    assert set(read) == {"state", "answers", "responses", "labels", "answer_seconds", "label_seconds", "finished_at"}
    assert physician.get("my-reads/", correct="true").status_code == 400


def test_run_lifecycle(admin, study, server):
    for _ in range(2):
        add_case(study)
    run = admin.post("runs/", model="fake-model", endpoint="lab", self_reports=0).json()
    path = f"runs/{run['id']}/"
    assert (run["waiting"], run["attached"]) == (2, True)
    assert admin.post(f"{path}cancel/").json()["waiting"] == 0
    assert admin.post(f"{path}start/", limit=1).json()["attached"] is False
    ModelResult.objects.update(status="failed")
    assert admin.post(f"{path}retry/").json()["waiting"] == 1

    jobs.drain_queue(study, queue=jobs.INFERENCE_QUEUE)
    [result] = admin.list_rows(f"{path}results/", status="ok")
    assert result["answer"] == "A" and max(result["context_scores"]) == result["context_scores"][1]
    assert admin.get(path).json()["done"] == 1


def test_create_run_rejects_unapproved_endpoint_and_local_path(admin, study, monkeypatch):
    monkeypatch.setenv("PERTINENT_ENDPOINT_FAR_URL", "https://models.invalid/v1")
    assert "may_leave" in admin.post("runs/", model="m", endpoint="far").json()["detail"]
    assert "owner/name" in admin.post("runs/", model="/models/mine").json()["detail"]
    assert not study.model_runs.exists()


def test_dry_run_returns_estimate_and_creates_no_run(admin, study, server):
    add_case(study)
    estimate = admin.post("runs/", model="fake-model", endpoint="lab", repeats=2, dry_run=True).json()
    assert (estimate["cases"], estimate["requests"], estimate["context_score_requests"]) == (1, 2 + 8 + 1, 8)
    assert not study.model_runs.exists() and not server.requests


def test_target_error_bounds_estimate_and_results_have_standard_errors(admin, study, server):
    add_case(study, sentences=7)
    request = {"model": "fake-model", "endpoint": "lab", "target_error": 0.5}
    estimate = admin.post("runs/", **request, dry_run=True).json()
    assert (estimate["min_context_score_requests"], estimate["context_score_requests"]) == (32, 128)
    run = admin.post("runs/", **request).json()
    study.model_runs.get().results.update(context_scores=[1] * 7, context_score_se=[2] * 7)
    [result] = admin.list_rows(f"runs/{run['id']}/results/")
    assert (run["settings"]["target_error"], result["context_score_se"], result["all_noise"]) == (0.5, [2] * 7, True)


def test_cursor_pagination_is_stable_under_changes(admin, study):
    cases = [add_case(study) for _ in range(5)]
    first = admin.get("cases/", limit=2).json()
    cases[0].delete(), add_case(study, "late")
    assert [row["case_id"] for row in admin.list_rows(first["next"])] == ["c3", "c4", "c5", "late"]


@pytest.mark.parametrize("path", ["cases/", "reads/", "readers/", "consensus/"])
def test_list_query_count_is_constant(admin, study, path):
    def count_queries():
        case = add_case(study)
        for _ in range(3):
            add_read(case, LABELS)
        with CaptureQueriesContext(connection) as queries:
            admin.get(path)
        return len(queries)

    assert count_queries() >= count_queries() == count_queries()


@pytest.mark.parametrize("query", ["corect=true", "correct=maybe", "reader=a&reader=b", "cursor=cD14"])
def test_invalid_filter_returns_400(admin, query):
    assert admin.get(f"reads/?{query}").status_code == 400


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ('{"name": "a", "qouta": 1}', "'qouta' cannot be given"),
        ("[]", "JSON object"),
        ("{", "parse error"),
        ("[" * 100_000, "too deeply"),
        (json.dumps({"name": "a" * 3_000_000}), "at most 2.5 MB"),
    ],
    ids=range(5),
)
def test_invalid_body_returns_400_with_detail(admin, body, cause):
    response = admin.client.post(f"{STUDY_API_PATH}cohorts/", body, "application/json")
    assert response.status_code == 400 and cause in response.json()["detail"]

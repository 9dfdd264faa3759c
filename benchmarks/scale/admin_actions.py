"""Time an admin's writes, each once, through the pages and the API."""

import logging
from typing import Any

from django.contrib.messages import ERROR, get_messages

from annotation.services.moderation import missing_figures, review_queue
from annotation.services.studies.lifecycle import find_study
from benchmarks.scale import input_files
from benchmarks.scale.measurements import Measurements, StageConfig, measure_cpu_time
from benchmarks.scale.pages import create_admin_client
from benchmarks.scale.study_data import SIGNUP_COUNT
from harness.clients import STUDY_PATH, STUDY_SLUG

API_PATH = f"/api/v1{STUDY_PATH}"


def measure_admin_actions(config: StageConfig) -> Measurements:
    logging.disable(logging.WARNING)
    study = find_study(STUDY_SLUG)
    client, measurements = create_admin_client(study), Measurements()

    def send_request(title: str, path: str, data: dict[str, Any], method: str = "post", *, as_json: bool) -> None:
        options = {"content_type": "application/json"} if as_json else {}
        with measure_cpu_time(config) as measurements[title]:
            response = getattr(client, method)(path, data, **options)
        errors = [message for message in get_messages(response.wsgi_request) if message.level >= ERROR]
        assert response.status_code < 400 and not errors, (title, errors or response.content)

    def post_form(title: str, path: str, **data: Any) -> None:
        send_request(title, f"{STUDY_PATH}/{path}/", data, as_json=False)

    def call_api(title: str, path: str, method: str = "post", **data: Any) -> None:
        send_request(f"API: {title}", f"{API_PATH}/{path}", data, method, as_json=True)

    queued_ids = review_queue.find_case_ids_to_review(study)
    suspect, flagged_ids = study.cases.get(pk=queued_ids["suspect"][0]), queued_ids["flagged"]
    lacking_ids = missing_figures.find_cases_lacking_figures(study)
    findings = client.get(f"{API_PATH}/identifiers/?limit=10", headers={"accept-encoding": ""}).json()["results"]
    digests = [{"id": row["id"], "digest": row["digest"]} for row in findings]

    post_form("Dismiss a flag", f"queue/{flagged_ids[0]}/dismiss")
    post_form("Correct a key", f"queue/{suspect.pk}/key", letter=suspect.suspect_key.letter)
    post_form("Retire a case", f"queue/{flagged_ids[1]}/retire")
    post_form("Set a case's specialty", f"queue/{flagged_ids[2]}/specialty", specialty="Oncology")
    post_form("Reopen ten cases", "queue/reopen", case=queued_ids["set_aside"][-10:], attempts=4)
    call_api("reopen a source's cases", "set-aside/reopen/", source="source 1")
    call_api("dismiss a missing figure", "missing-figures/dismiss/", cases=lacking_ids[:1])
    with (config.input_directory / "figure-0.png").open("rb") as file:
        send_request("API: add a figure", f"{API_PATH}/cases/{lacking_ids[0]}/figures/", {"file": file}, as_json=False)
    call_api("confirm ten cases' identifiers", "identifiers/confirm/", cases=digests)
    call_api("approve all sign-ups", "signups/approve/", participant_ids=[f"p{index}" for index in range(SIGNUP_COUNT)])
    reader_path = f"readers/{study.readers.earliest('pk').pseudonym}/"
    call_api("set a reader's specialty", reader_path, "patch", specialty=input_files.SPECIALTIES[0])
    call_api("add a question", "questions/", when="read", kind="number", text="How many minutes?")
    call_api("make a question required", "questions/2/", "patch", required=True)
    call_api("set an hours budget", "", "patch", hours_budget=10**6)
    return measurements

"""Markup, formulas, NUL and lone surrogates in every text field are escaped on every reachable page and file."""

import json
from urllib.parse import parse_qsl, quote, urlsplit

import pytest
from django.core import mail
from django.core.files import File
from django.core.management import CommandError, call_command
from django.db import transaction
from django.test import Client

from annotation import jobs
from annotation.models import Question, Role
from annotation.services.imports import uploads
from annotation.services.imports.cases import import_cases
from annotation.services.imports.reads import import_reads
from annotation.services.participants import invitations
from annotation.services.studies.lifecycle import create_study, update_study
from evaluation.services.releases.lifecycle import create_release
from evaluation.services.runs.result_import import import_model_results
from tests.pertinent.bad_input.crawler import (
    INJECTION_PAYLOAD,
    UNSTORABLE_TEXT,
    crawl_site,
    find_response_defects,
    find_text_defects,
    iter_page_forms,
    normalize_url,
)
from tests.support.api_client import STUDY_API_PATH, ApiClient
from tests.support.factories import add_member, add_reader
from tests.support.physician_client import PhysicianTestClient

UNSAFE_TEXT = INJECTION_PAYLOAD + UNSTORABLE_TEXT
STUDY_PATH = "/studies/pilot/"
LABELS = ["high", "low", "irrelevant"]


def build_unsafe_case(number, variant=""):
    sentences = [f"{UNSAFE_TEXT} {word}." for word in ("one", "two", "three" + variant)]
    fields = {"source": UNSAFE_TEXT, "question": f"{UNSAFE_TEXT}?", UNSAFE_TEXT: UNSAFE_TEXT, "answer": "B"}
    options = {letter: UNSAFE_TEXT + letter for letter in "AB"}
    return {"id": f"{UNSAFE_TEXT}{number}", "variant": variant, "sentences": sentences, "options": options, **fields}


@pytest.fixture
def study(db, tmp_path, settings):
    def write_records(records):
        (path := tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in records))
        return path

    settings.MAIL_ENABLED, settings.DATA_DIR = True, tmp_path
    study = create_study(slug="pilot", title=INJECTION_PAYLOAD)
    study = update_study(
        study=study, contact=INJECTION_PAYLOAD, instructions=INJECTION_PAYLOAD, guide=INJECTION_PAYLOAD
    )
    cases = [build_unsafe_case(0, UNSAFE_TEXT), *map(build_unsafe_case, range(6))]
    import_cases(study, write_records(cases))
    with write_records([build_unsafe_case(9), {UNSAFE_TEXT: 1}]).open("rb") as upload:
        uploads.stage_upload(study=study, kind="cases", file=File(upload, "<planted planted>.jsonl"))
    case_references = [{"case_id": case["id"], "variant": case["variant"], "answer": "B"} for case in cases]
    del case_references[4:]  # Two are left for the physician, and one unread.
    reads = (
        row | {"reader": f"{UNSAFE_TEXT}{index}", "labels": LABELS} for row in case_references for index in range(3)
    )
    import_reads(study, write_records(reads), cohort=INJECTION_PAYLOAD)
    import_model_results(
        study, write_records(row | {"model": UNSAFE_TEXT, "answer": UNSAFE_TEXT} for row in case_references)
    )
    scores = ({"model": UNSAFE_TEXT, "position": index, "context_score": -index} for index in (1, 2, 3))
    import_model_results(
        study, write_records(row | score | {"answer": None} for score in scores for row in case_references)
    )
    study.questionnaire.create(when="after", text=INJECTION_PAYLOAD, kind=Question.Kind.TEXT)
    invitations.invite_users(
        study=study, emails=["=planted@example.org"], role=Role.PHYSICIAN, cohort=INJECTION_PAYLOAD
    )
    jobs.drain_queue(study)
    return study


def create_client(user):
    client = Client(raise_request_exception=False)
    client.force_login(user)
    return client


def flag_and_finish_case(study):
    physician = PhysicianTestClient(add_reader(study, INJECTION_PAYLOAD))
    physician.get("start"), physician.get()
    physician.post("flag", reason="other", note=INJECTION_PAYLOAD + "\0")
    physician.post("answer", answer="B")
    physician.post("submit", **{f"s{index}": label for index, label in enumerate(LABELS, 1)})
    assert physician.reader.reads.get(flags__note=INJECTION_PAYLOAD).state == "finished"
    return physician


def find_form_defects(client, method, url, fields):
    """Submit the form once per field with the payload in that field, roll back, and yield the defects."""
    for name in fields:
        with transaction.atomic():
            response = getattr(client, method)(url, fields | {name: INJECTION_PAYLOAD + "\0"})
            yield from (f"{method} {url}, {name}: {defect}" for defect in find_response_defects(response))
            transaction.set_rollback(True)


def test_find_text_defects_detects_each_defect():
    for kind, text in [
        ("html", f"<p>{INJECTION_PAYLOAD}"),
        ("md", INJECTION_PAYLOAD),
        ("csv", INJECTION_PAYLOAD),
        ("plain", "\0"),
    ]:
        assert list(find_text_defects(kind, text))


def test_pages_charts_files_and_forms_escape_payload(study):
    defects = [
        defect for response in flag_and_finish_case(study).responses for defect in find_response_defects(response)
    ]
    create_release(study=study, for_publishing=False, format="csv")
    jobs.drain_queue(study)
    unread_case = study.cases.get(reads=None)
    start_urls = ["/", STUDY_PATH, "/new-study/", "/accounts/tokens/", f"{STUDY_PATH}cases/{unread_case.pk}/correct/"]
    admin, content_types, forms = create_client(add_member(study, Role.ADMIN)), set(), {}
    for url, response, page in crawl_site(admin, start_urls):
        content_types.add(response["Content-Type"].partition(";")[0])
        defects += [f"{url}: {defect}" for defect in find_response_defects(response)]
        query = ("get", urlsplit(url).path, dict(parse_qsl(urlsplit(url).query)))
        for method, action, fields in [query, *(iter_page_forms(url, page) if page else ())]:
            if "/logout/" not in action:
                forms.setdefault((method, normalize_url(action)[0], *fields), (method, action, fields))
    assert content_types >= {"text/html", "text/csv", "image/svg+xml", "application/json", "application/zip"}
    assert len(forms) > 40
    for form in forms.values():
        defects += find_form_defects(admin, *form)
    assert not defects, "\n".join(defects)


def test_anonymous_pages_escape_payload(db):
    client, defects = Client(raise_request_exception=False), []
    for url in ("/accounts/login/", "/accounts/reset/"):
        fields = dict.fromkeys(["login", "password", "email", "next"], "a@example.org")
        defects += find_form_defects(client, "post", url, fields)
    for path in ("/join/{}/", "/accounts/reset/{0}/{0}/", "/{}", "/accounts/login/?next={}", "/api/{}"):
        for text in ("%00", "%ED%A0%80", quote(INJECTION_PAYLOAD.replace("/", ""))):
            defects += find_response_defects(client.get(path.format(text)))
    assert not defects


def test_form_charset_cannot_introduce_lone_surrogates(study):
    physician = PhysicianTestClient(add_reader(study))
    physician.get()
    parts = [("reason", "other"), ("note", "a+2AA-b")]
    body = "".join(f'--x\r\nContent-Disposition: form-data; name="{index}"\r\n\r\n{text}\r\n' for index, text in parts)
    url = f"{STUDY_PATH}read/{physician.token}/flag/"
    physician.client.generic("POST", url, body + "--x--", "multipart/form-data; boundary=x; charset=utf-7")
    assert physician.read.flags.get().note == "ab"


def test_mail_is_plain_text_and_title_injects_no_header(study):
    update_study(study=study, title="Pilot\r\nBcc: other@example.org")
    invitations.invite_users(study=study, emails=["second@example.org"], role=Role.PHYSICIAN)
    jobs.drain_queue(study)
    first, second = (email.message() for email in mail.outbox)
    assert first.get_content_type() == "text/plain" and INJECTION_PAYLOAD in mail.outbox[0].body
    assert second["Bcc"] is None and mail.outbox[1].recipients() == ["second@example.org"]


def test_api_handles_unstorable_text_in_body_and_filters(study):
    admin = ApiClient(add_member(study, Role.ADMIN))
    for body in ({"title": "a\0"}, {"rule": "\ud800"}, {"\ud800": 1}, {"title": [{"a": "\0"}]}):
        response = admin.send("patch", "", **body)
        assert response.status_code == 400 and "cannot be stored" in response.json()["detail"]
    for path, methods in admin.get("/api/v1/openapi.json").json()["paths"].items():
        url = path.replace("{study}", "pilot").replace("{run}", str(study.model_runs.get().pk))
        for parameter in methods.get("get", {}).get("parameters", []) if "{" not in url else ():
            for text in ("%00", "%ED%A0%80") if parameter["in"] == "query" else ():
                assert admin.client.get(f"{url}?{parameter['name']}={text}").status_code < 500, url
    assert admin.list_rows(STUDY_API_PATH + "cases/")[0]["source"] == INJECTION_PAYLOAD


def test_command_rejects_non_utf8_argument(db):
    with pytest.raises(CommandError, match="not UTF-8"):
        call_command("invite", "pilot", "caf\udce9@example.org")

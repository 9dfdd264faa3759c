"""Check the API against its OpenAPI document, its reference page and the script in the manual."""

import json
import os
import re
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import schemathesis
from django.contrib.staticfiles import finders
from django.core.signals import request_finished, request_started
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections
from drf_spectacular.drainage import GENERATOR_STATS
from drf_spectacular.validation import validate_schema
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from schemathesis.specs.openapi import checks

from annotation import jobs
from annotation.models import Study
from annotation.services.participants.invitations import invite_users
from pertinent.api.openapi import get_openapi_document
from tests.support.factories import add_case, add_read
from tests.support.model_endpoint import start_fake_model_run

EXAMPLE_COUNT = int(os.environ.get("TEST_API_EXAMPLES", 4))
CHECKS = [
    schemathesis.checks.not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


def test_openapi_document_is_valid_and_reference_page_is_self_hosted(client):
    document = client.get("/api/v1/openapi.json").json()
    validate_schema(document)
    page = client.get("/api/v1/docs/").text

    assert not GENERATOR_STATS, "drf-spectacular had to guess at something"
    assert "/api/v1/openapi.json" in client.get("/api/v1/docs/?script=").text
    static_paths = re.findall(r'(?:src|href)="/static/([^"]+)', page)
    assert static_paths and all(map(finders.find, static_paths))
    assert not re.search(r'(src|href)="(https?:)?//', page)


def get_generation_modes(operation):
    """Include negative generation only for an operation that has a body."""
    return list(schemathesis.GenerationMode) if operation.body else [schemathesis.GenerationMode.POSITIVE]


@pytest.fixture
def application(db):
    """Return the WSGI application. As in Django's test client, requests leave the test's connection open."""
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    yield get_wsgi_application()
    for signal in (request_started, request_finished):
        signal.connect(close_old_connections)


def test_generated_requests_match_documented_responses(admin, study, server, hub, application):
    case = add_case(study)
    for _ in range(3):
        add_read(case, ["high", "low", "irrelevant"])
    run = start_fake_model_run(study)
    jobs.drain_queue(study, queue=jobs.INFERENCE_QUEUE)
    invite_users(study=study, emails=["new@example.org"], role="researcher")
    ids = {"cases": case, "cohorts": study.cohorts.get(), "invitations": study.invitations.get(), "runs": run}
    ids["releases"] = study.releases.create(name="first", for_publishing=True)
    ids["imports"] = study.imports.create(kind="tags", id_ranges={})
    schema = schemathesis.openapi.from_dict(json.loads(json.dumps(get_openapi_document())))
    schema.app = application
    statuses = set()
    # Schemathesis asks for gzip, but its in-process transport does not unpack it.
    headers = {"Authorization": f"Bearer {admin.token}", "Accept-Encoding": "identity"}

    for operation in (result.ok() for result in schema.get_all_operations()):
        path_values = {"study": study.slug, "run": run.pk, "release": ids["releases"].pk}
        path_values["id"] = next((row.pk for name, row in ids.items() if f"/{name}/" in operation.path), None)
        path_parameters = {name: value for name, value in path_values.items() if f"{{{name}}}" in operation.path}

        @settings(max_examples=EXAMPLE_COUNT, phases=[Phase.generate])
        @given(
            st.one_of(
                [
                    operation.as_strategy(mode, path_parameters=path_parameters)
                    for mode in get_generation_modes(operation)
                ]
            )
        )
        def check_request(generated):
            response = generated.call_and_validate(headers=headers, checks=CHECKS)
            statuses.add(response.status_code)

        check_request()
    assert {200, 201, 204, 400} <= statuses


def test_documented_script_runs_study(admin, live_server, server, tmp_path, monkeypatch):
    manual_text = (Path(__file__).parents[3] / "docs/reference/api.md").read_text()
    script = re.search(r"```python\n(.*?)```", manual_text, re.S)[1]
    (tmp_path / "cases.csv").write_text("id,text,question,A,B,answer\nc1,Finding 1. Finding 2.,Next?,Go,Wait,B")
    for name, value in {
        "PERTINENT_URL": live_server.url,
        "PERTINENT_TOKEN": admin.token,
        "MODEL": "fake-model",
    }.items():
        monkeypatch.setenv(name, value)

    def run_script():
        with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, stdout=subprocess.PIPE, text=True) as child:
            while child.poll() is None:
                for study in Study.objects.all():
                    jobs.drain_queue(study, queue=jobs.INFERENCE_QUEUE)
                    jobs.drain_queue(study)
                time.sleep(0.1)
            assert child.returncode == 0
            return child.stdout.read()

    assert "/join/" in run_script()
    for _ in range(3):
        add_read(Study.objects.get(slug="sepsis").cases.get(), ["irrelevant", "high"])

    assert "c1 [False, True]" in run_script()
    assert "fake-model" in (tmp_path / "report.json").read_text()
    assert "sepsis-v2/data/labels.csv" in zipfile.ZipFile(tmp_path / "sepsis.zip").namelist()

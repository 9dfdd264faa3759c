"""Input that exceeds a limit is rejected with a clear message, by processes with memory and CPU limits."""

import html
import http.client
import re
import resource
import subprocess

import httpx2
import pytest

from harness.sites import Site
from tests.pertinent.bad_input.oversized_files import MB, OVERSIZED_FILES

API_PATH = "/api/v1/studies/pilot/"
# Every entry point uses the same reader, so one file per kind of limit is enough for pages and the API.
UPLOADED_FILENAMES = [
    "large.csv",
    "sentences.json",
    "characters.json",
    "deep.json",
    "objects.json",
    "unpacked.xlsx",
    "listed.parquet",
]
SET_UP_SCRIPT = """
from django.test import Client
from annotation.services.accounts.tokens import create_token
from annotation.services.studies.lifecycle import create_study
from pertinent.operations.auto_migrate import initialize_site_and_migrate
from tests.support.factories import add_member
initialize_site_and_migrate()
admin, client = add_member(create_study(slug="pilot"), "admin"), Client()
client.force_login(admin)
print(client.session.session_key, create_token(user=admin, name="tests"))
"""
# One process imports every file, to pay for start-up only once.
IMPORT_FILES_SCRIPT = """
import sys
from pertinent.cli import main
for path in sys.argv[1:]:
    sys.argv = ["pertinent", "import_cases", "pilot", path]
    try:
        main()
    except SystemExit as error:
        print(f"{path} exited with {error.code}", file=sys.stderr)
"""


def build_resource_limiter(megabytes=1000):
    def set_limits():
        resource.setrlimit(resource.RLIMIT_AS, (megabytes * MB,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (120, 120))

    return set_limits


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("limits")) as site:
        # The limit is on address space, of which allocators and thread pools reserve gigabytes by default.
        site.env |= {"MALLOC_ARENA_MAX": "2", "ARROW_DEFAULT_MEMORY_POOL": "system"}
        for name, (write, _) in OVERSIZED_FILES.items():
            write(site.directory / name)
        site.session, site.token = site.run_pertinent("shell", "-v", "0", "-c", SET_UP_SCRIPT).split()
        site.start_process("web", "pertinent", "serve", "--port", site.port, preexec_fn=build_resource_limiter())
        site.wait_for_server()
        yield site
        assert "Traceback" not in site.read_log("web")


@pytest.fixture
def admin_client(site):
    csrf_token = "a" * 32
    headers = {"Authorization": f"Bearer {site.token}", "X-CSRFToken": csrf_token}
    cookies = {"pertinent_session": site.session, "csrftoken": csrf_token}
    options = {"follow_redirects": True, "timeout": 240, "trust_env": False}
    with httpx2.Client(base_url=site.url, headers=headers, cookies=cookies, **options) as client:
        yield client


def import_files(site, names, set_limits):
    command = site.resolve_command(["python", "-c", IMPORT_FILES_SCRIPT, *names])
    result = subprocess.run(
        command, cwd=site.directory, env=site.env, preexec_fn=set_limits, capture_output=True, text=True
    )
    assert "Traceback" not in result.stderr, result.stderr
    return {name: message for message, name in re.findall(r"(.*?)^(\S+) exited with 1$", result.stderr, re.S | re.M)}


def test_import_command_rejects_oversized_files(site):
    messages = import_files(site, OVERSIZED_FILES, build_resource_limiter())
    assert {
        name: messages.get(name)
        for name, (_, expected_message) in OVERSIZED_FILES.items()
        if expected_message not in messages.get(name, "")
    } == {}


@pytest.mark.parametrize("name", UPLOADED_FILENAMES)
def test_api_rejects_oversized_file(site, admin_client, name):
    with (site.directory / name).open("rb") as file:
        response = admin_client.post(API_PATH + "imports/cases/", files={"file": file})
    assert response.status_code == 400
    assert OVERSIZED_FILES[name][1] in response.json()["detail"]


@pytest.mark.parametrize("name", UPLOADED_FILENAMES)
def test_upload_page_rejects_oversized_file(site, admin_client, name):
    with (site.directory / name).open("rb") as file:
        response = admin_client.post("/studies/pilot/settings/uploads/", data={"kind": "cases"}, files={"file": file})
    if response.history:
        site.wait_until(lambda: not site.fetch_rows("SELECT 1 FROM annotation_job WHERE error = ''"), "the check")
        response = admin_client.get(response.url)
        admin_client.post(f"{response.url}discard/")
    assert OVERSIZED_FILES[name][1] in html.unescape(response.text)


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ("[" * MB, "more than 20 levels"),
        ('{"title":' + "[" * 20 + "]" * 20 + "}", "more than 20 levels"),
        ('{"title":"' + "x" * 3 * MB + '"}', "at most 2.5 MB"),
    ],
    ids=["far too deep", "too deep", "too large"],
)
def test_api_rejects_oversized_json_body(admin_client, body, expected_message):
    response = admin_client.patch(API_PATH, content=body, headers={"Content-Type": "application/json"})
    assert response.status_code == 400
    assert expected_message in response.json()["detail"]


@pytest.mark.parametrize(
    ("form", "expected_message"),
    [({"title": "x" * 3 * MB}, "at most 2.5 MB"), (dict.fromkeys(map(str, range(1101))), "1,100 fields")],
    ids=["too large", "too many fields"],
)
def test_form_rejects_oversized_body(admin_client, form, expected_message):
    response = admin_client.post("/studies/pilot/settings/", data=form)
    assert response.status_code == 400
    assert expected_message in response.text


def test_server_rejects_oversized_content_length_before_body(site):
    connection = http.client.HTTPConnection("127.0.0.1", site.port)
    connection.request("POST", API_PATH + "imports/cases/", headers={"Content-Length": str(300 * MB)})
    assert connection.getresponse().status == 413
    connection.close()

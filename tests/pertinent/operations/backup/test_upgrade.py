"""A data directory and a backup made by version 0.1.0 open whole. `generate.py` in the fixtures made them."""

import json
import lzma
import socketserver
import tarfile
import threading
from pathlib import Path
from urllib.request import Request, urlopen

import pytest

from harness.sites import REPOSITORY_ROOT, Site
from tests.evaluation.inference.fake_server import FakeServer
from tests.support.fake_smtp import FakeSmtpHandler

FIXTURE_DIRECTORY = Path(__file__).with_name("fixtures") / "site-0.1.0"
EXPECTED_REPORTS = json.loads(lzma.decompress((FIXTURE_DIRECTORY / "reports.json.xz").read_bytes()))
# One process writes all reports, because importing the statistics libraries takes most of the time.
WRITE_REPORTS = f"""
from django.core.management import call_command
for slug in {list(EXPECTED_REPORTS)}:
    with open(slug + ".json", "w") as file:
        call_command("report", slug, "--json", stdout=file)
"""
PRESERVED_ROW_QUERIES = (
    "SELECT id, slug, protocol FROM annotation_study",
    "SELECT id, text, sentences, review FROM annotation_case",
    "SELECT id, token, reader_id, case_id, state, answers, labels FROM annotation_read",
    "SELECT id, email, password FROM annotation_user",
    "SELECT id, run_id, case_id, status, context_scores FROM evaluation_modelresult",
    "SELECT id, name, state, checksums FROM evaluation_release",
)


def create_site(directory):
    directory.mkdir()
    site = Site(directory)
    site.env["PYTHONPATH"] = str(REPOSITORY_ROOT)
    return site


def select_preserved_rows(site):
    return [site.fetch_rows(f"{query} ORDER BY id") for query in PRESERVED_ROW_QUERIES]


def read_release_files(site):
    paths = filter(Path.is_file, (site.directory / "data/releases").rglob("*"))
    return {path.relative_to(site.directory): path.read_bytes() for path in paths}


def flatten_report(value, path=()):
    """Return each leaf by its path of keys and indexes."""
    if not isinstance(value, dict | list):
        return {path: value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf: leaf_value for key, item in items for leaf, leaf_value in flatten_report(item, (*path, key)).items()}


def can_value_change(path):
    """Return whether `path` is a bound or test that now allows for readers, a reason's wording, or a random draw."""
    if path[2:4] == ("variance", "disputed") and "rows" not in path:
        return True
    is_adjusted_test = path[-2:] in (("adjusted", "p"), ("adjusted", "p_holm"))
    return is_adjusted_test or any(str(key).endswith(("_interval", "_reason")) for key in path[-2:])


def assert_reports_unchanged(site):
    """Every expected key must exist, and keep its value unless `can_value_change`. Keys may be added."""
    site.run_pertinent("shell", "-c", WRITE_REPORTS)
    for slug, report in EXPECTED_REPORTS.items():
        expected = flatten_report(report)
        actual = flatten_report(json.loads((site.directory / f"{slug}.json").read_text()))
        changes = {
            path: (value, actual.get(path, "missing"))
            for path, value in expected.items()
            if path not in actual or not can_value_change(path) and actual[path] != pytest.approx(value, abs=1e-5)
        }
        assert changes == {}


def serve_until_jobs_finish(site, environment):
    site.env |= environment
    site.start_server()
    site.wait_until(lambda: not site.fetch_rows("SELECT id FROM annotation_job WHERE error = ''"), "the jobs")
    assert site.fetch_rows("SELECT task, error FROM annotation_job") == []
    assert site.fetch_rows("SELECT DISTINCT stopping FROM annotation_study") == [("fixed",)]
    assert site.fetch_rows("SELECT DISTINCT status FROM evaluation_modelresult") == [("ok",)]
    assert site.fetch_rows("SELECT id FROM annotation_case WHERE variant = 'colorful'")
    assert site.fetch_rows("SELECT state FROM evaluation_release") == [("ready",), ("ready",)]
    assert site.fetch_rows("SELECT mail FROM annotation_invitation WHERE study_id IS NOT NULL") == [("sent",)]
    assert site.fetch_rows("SELECT mail FROM annotation_reader WHERE mail != ''") == [("sent",)]


@pytest.fixture
def old_site(tmp_path):
    with tarfile.open(FIXTURE_DIRECTORY / "data.tar.xz") as archive, create_site(tmp_path / "old") as site:
        archive.extractall(site.directory)
        yield site


@pytest.fixture
def server_environment():
    """Start a model server and a mail server on loopback, and yield their environment variables."""
    with FakeServer(kind="vllm") as model, socketserver.TCPServer(("127.0.0.1", 0), FakeSmtpHandler) as mail:
        mail.messages = []
        threading.Thread(target=mail.serve_forever, args=[0.01], daemon=True).start()
        yield {
            "PERTINENT_ENDPOINT_LAB_URL": model.url,
            "EMAIL_URL": f"smtp://127.0.0.1:{mail.server_address[1]}",
            "PERTINENT_MAIL_FROM": "study@example.org",
        }
        mail.shutdown()


def test_data_directory_opens_whole(old_site, server_environment):
    site, expected_rows = old_site, select_preserved_rows(old_site)
    assert site.fetch_rows("SELECT COUNT(DISTINCT function) FROM annotation_job") == [(13,)]
    site.run_pertinent("migrate")
    assert select_preserved_rows(site) == expected_rows
    [(cache_key,)] = site.fetch_rows("SELECT cache_key FROM cache")
    assert cache_key.endswith("all-MiniLM-L6-v2")
    requested_query = "SELECT slug FROM annotation_study WHERE embeddings_requested_at IS NOT NULL"
    assert site.fetch_rows(requested_query) == [("demo-rubric",)]
    assert_reports_unchanged(site)

    serve_until_jobs_finish(site, server_environment)
    # Version 0.1.0 left uploads and sessions out of its backups, so only this test has them.
    assert site.fetch_rows("SELECT id FROM annotation_case WHERE external_id = 'uploaded'")
    assert site.fetch_rows("SELECT state FROM annotation_upload ORDER BY id") == [("saved",), ("checked",)]
    [(session_key,)] = site.fetch_rows("SELECT session_key FROM django_session")
    [(token,)] = site.fetch_rows("SELECT token FROM annotation_read WHERE state = 'labelling'")
    request = Request(f"{site.url}/studies/demo/read/", headers={"Cookie": f"pertinent_session={session_key}"})
    with urlopen(request) as response:
        assert token in response.read().decode().replace("-", "")


def test_backup_restores_whole(old_site, server_environment, tmp_path):
    with create_site(tmp_path / "restored") as site:
        # An invitation's link is derived from the secret key, which no backup holds.
        site.env["PERTINENT_SECRET_KEY"] = (old_site.directory / "data/secret_key").read_text()
        site.run_pertinent("restore", FIXTURE_DIRECTORY / "backup.zip")
        assert select_preserved_rows(site) == select_preserved_rows(old_site)
        assert read_release_files(site) == read_release_files(old_site) != {}
        assert_reports_unchanged(site)
        serve_until_jobs_finish(site, server_environment)

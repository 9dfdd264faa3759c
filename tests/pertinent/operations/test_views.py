import re

import httpx2
import pytest
from django.db import OperationalError, connection
from django.db.migrations.recorder import MigrationRecorder
from prometheus_client.parser import text_string_to_metric_families

from annotation import jobs
from harness.sites import Site, find_free_port
from pertinent.operations import health
from tests.support.factories import add_case, add_reader
from tests.support.physician_client import PhysicianTestClient

TOKEN = "planted-metrics-token"
AUTHORIZATION_HEADERS = {"Authorization": f"Bearer {TOKEN}"}


def sum_samples(text, name, **labels):
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == name and labels.items() <= sample.labels.items())


def raise_operational_error(*_):
    raise OperationalError


def get_readiness(client):
    response = client.get("/ready/")
    return response.status_code, response.text


def test_readiness_requires_database_and_all_migrations(client, db):
    assert get_readiness(client) == (200, "ok")
    with connection.execute_wrapper(raise_operational_error):
        assert get_readiness(client) == (503, "The database does not answer.")
        assert client.get("/health/").status_code == 503
    MigrationRecorder(connection).record_unapplied("evaluation", "0001_initial")
    assert get_readiness(client) == (503, "The database has not been migrated.")
    assert client.get("/health/").status_code == 200


def test_full_disk_fails_readiness_only_on_sqlite(client, db, monkeypatch):
    monkeypatch.setattr(health, "get_free_disk_bytes", lambda: 0)
    assert get_readiness(client) == ((503, "The disk is full.") if connection.vendor == "sqlite" else (200, "ok"))


@pytest.mark.parametrize("authorization", ["", "Bearer ", "Bearer wrong", TOKEN, "Bearer é"])
def test_metrics_require_token_and_are_disabled_without_one(client, settings, authorization):
    assert client.get("/metrics", headers={"Authorization": authorization}).status_code == 404
    settings.METRICS_TOKEN = TOKEN
    assert client.get("/metrics", headers={"Authorization": authorization}).status_code == 401


def test_metrics_count_work_and_identify_no_study_case_or_person(client, study, settings):
    settings.METRICS_TOKEN = TOKEN
    for _ in range(2):
        add_case(study)
    before = client.get("/metrics", headers=AUTHORIZATION_HEADERS).text
    physician = PhysicianTestClient(add_reader(study))
    physician.complete()
    client.get("/join/planted-link/"), client.get("/planted-address/")
    jobs.enqueue_job("refresh_report", study, queue=jobs.INFERENCE_QUEUE)

    after = client.get("/metrics", headers=AUTHORIZATION_HEADERS).text
    submit_counts = [
        sum_samples(text, "pertinent_requests_total", route="submit", status="200") for text in (before, after)
    ]
    assert submit_counts[1] - submit_counts[0] == 1
    assert sum_samples(after, "pertinent_jobs_owed", queue="inference") == 1
    assert sum_samples(after, "pertinent_reads_in_progress") == sum_samples(after, "pertinent_database_up") == 1
    assert not re.search(f"planted|pilot|Finding|example.org|{physician.token}", after)


def test_metrics_are_served_while_database_is_down(client, db, settings):
    settings.METRICS_TOKEN = TOKEN
    with connection.execute_wrapper(raise_operational_error):
        assert "\npertinent_database_up 0.0\n" in client.get("/metrics", headers=AUTHORIZATION_HEADERS).text


@pytest.mark.slow
def test_metrics_aggregate_all_web_processes_including_exited_ones(tmp_path):
    with Site(tmp_path) as site, httpx2.Client(trust_env=False, timeout=60) as client:
        site.env["PERTINENT_METRICS_TOKEN"] = TOKEN
        first_url, second_url = site.start_server(), site.start_server("second", find_free_port())
        for url in [first_url] * 3 + [second_url] * 4:
            client.get(f"{url}/ready/")

        def get_request_count(url):
            text = client.get(f"{url}/metrics", headers=AUTHORIZATION_HEADERS).text
            return sum_samples(text, "pertinent_request_seconds_count", route="ready")

        site.wait_until(
            lambda: get_request_count(first_url) == get_request_count(second_url) == 7,
            "both processes to write their snapshots",
        )
        site.kill_process("second")
        assert get_request_count(first_url) == 7

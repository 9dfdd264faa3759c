"""`pertinent doctor` and log redaction, on real PostgreSQL, Redis and Celery."""

import re

import pytest

from harness.compose import ComposeSite
from tests.support.requirements import require_postgres_and_redis

PRIVATE_VALUE = "Planted7finding"
# One job violates a constraint on a row with case text. A Celery task then raises an exception with that text.
# The script triggers the sweep, because it may exit before the job's message is published and there is no scheduler.
ENQUEUE_FAILING_JOBS = f"""
from annotation import jobs
from annotation.services.studies.lifecycle import create_study
from extra_app import tasks
from pertinent.celery import run_job, run_sweep
jobs.enqueue_job("add_case", create_study(slug="pilot"), text="{PRIVATE_VALUE}", question=None)
run_job.apply_async(["{PRIVATE_VALUE}"], argsrepr="()")
run_sweep.delay()
"""
ADD_CASE_TASK = """
from annotation import jobs
from tests.support.factories import add_case
jobs.register_task("add_case")(add_case)
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    require_postgres_and_redis()
    with ComposeSite(tmp_path_factory.mktemp("stack")) as site, site.run_postgres():
        # Loading torch would be most of the doctor's time.
        (site.directory / "torch.py").write_text("raise ImportError('No module named torch')")
        site.install_tasks(ADD_CASE_TASK)
        site.start_services_and_wait("redis")
        site.run_pertinent("migrate")
        site.start_process("worker", *site.services["worker"]["command"].split(), "--loglevel=INFO")
        site.wait_until(lambda: site.fetch_rows("SELECT 1 FROM annotation_worker"), "the worker")
        yield site


def run_doctor(site, **env):
    result = site.run_command("pertinent", "doctor", env=env)
    assert result.returncode == 1 and result.stderr.count("\n") == 1, result.stderr
    assert PRIVATE_VALUE not in result.stdout
    return {name: severity for severity, name in re.findall(r"^(\w+) +(.+?)  ", result.stdout, re.M)}, result.stdout


def test_doctor_distinguishes_running_and_missing_services(site):
    severities, output = run_doctor(site)
    assert [severities[name] for name in ("database", "migrations", "broker", "default worker")] == ["ok"] * 4
    assert (severities["scheduler"], severities["inference worker"]) == ("FAULT", "note")
    assert "celery -A pertinent.celery beat" in output


def test_doctor_reports_wrong_passwords_without_printing_them(site):
    severities, output = run_doctor(
        site, PGPASSWORD=PRIVATE_VALUE, REDIS_URL=f"redis://:{PRIVATE_VALUE}@127.0.0.1:{site.redis_port}"
    )
    assert (severities["database"], severities["broker"]) == ("FAULT", "FAULT")
    assert "password authentication failed" in output and "REDIS_URL" in output


def test_logs_contain_no_case_text_or_password(site):
    site.run_pertinent("shell", "-c", ENQUEUE_FAILING_JOBS)
    expected = ("IntegrityError (23502)", "raised unexpected: ValueError")
    site.wait_until(lambda: all(message in site.read_log("worker") for message in expected), "both failures")
    assert "violates not-null constraint" in site.read_log("postgres")
    site.kill_process("redis")
    site.wait_until(lambda: "Connection refused" in site.read_log("worker"), "the worker to log the lost connection")
    redis_password = site.services["redis"]["environment"]["REDISCLI_AUTH"]
    for name in ("worker", "postgres"):
        assert not re.search(f"{PRIVATE_VALUE}|{site.env['PGPASSWORD']}|{redis_password}", site.read_log(name))

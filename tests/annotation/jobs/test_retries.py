"""A job stops after its last try, and the operator and the waiting admin see it and can retry."""

import os
import threading
from contextlib import suppress

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.urls import reverse
from django.utils import timezone

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.jobs import heartbeat, queue
from annotation.jobs.retries import MAX_EXPECTED_FAILURE_TRY_COUNT, MAX_TRY_COUNT, JobFailure
from annotation.models import Job, Upload
from annotation.services.accounts.tokens import create_token
from annotation.services.imports import uploads
from evaluation.models import Release
from pertinent.api import direct_uploads
from pertinent.operations import diagnostics
from pertinent.workers import job_process
from tests.support.factories import add_member

CASE_FILE = b"id,text,A,B,answer\nc1,He has a cough. What next?,Wait,X-ray,A\n"
ERRORS = {"unexpected": ValueError("Planted cause"), "expected": InvalidInputError("Planted cause")}
ERRORS |= {"memory": MemoryError(), "kill": SystemExit(), "interrupt": KeyboardInterrupt()}


@jobs.register_task("raise_named_error")
def raise_named_error(study, name, has_progress=False):
    if has_progress:
        jobs.record_job_progress()
    raise ERRORS[name]


def try_job(job, count, **options):
    """Make `count` tries, without their delays. A `SystemExit` leaves the lease, as a killed worker does."""
    for _ in range(count):
        Job.objects.exclude(due_at=None).update(due_at=timezone.now())
        with suppress(SystemExit, KeyboardInterrupt):
            jobs.run_job_by_id(job.pk, **options)
    job.refresh_from_db()


def crash_until_stopped(job):
    try_job(job, MAX_TRY_COUNT, call_task=lambda _: JobFailure("Planted cause", is_expected=False))


@pytest.fixture
def admin_client(client, study, monkeypatch):
    """Sign in as an admin of a site whose upload worker is alive, but leaves its jobs to the test."""
    monkeypatch.setattr(uploads, "WAIT_SECONDS", 0)
    heartbeat.record_heartbeat((jobs.UPLOAD_QUEUE,))
    client.force_login(add_member(study, "admin"))
    return client


@pytest.mark.parametrize(
    ("name", "expected_count"),
    [
        ("unexpected", MAX_TRY_COUNT),
        ("memory", MAX_TRY_COUNT),
        ("kill", MAX_TRY_COUNT),
        ("expected", MAX_EXPECTED_FAILURE_TRY_COUNT),
    ],
)
def test_failing_job_stops_after_max_try_count(study, name, expected_count):
    job = jobs.enqueue_job("raise_named_error", study, name=name)
    try_job(job, expected_count - 1)
    assert not job.is_stopped
    try_job(job, 3)
    assert job.is_stopped and job.error and job.tries == expected_count
    assert not queue.filter_due_jobs(job.queue).exists()


@pytest.mark.parametrize(("name", "has_progress"), [("kill", True), ("unexpected", True), ("interrupt", False)])
def test_progress_or_shutdown_uses_no_tries(study, name, has_progress):
    job = jobs.enqueue_job("raise_named_error", study, name=name, has_progress=has_progress)
    try_job(job, 2 * MAX_TRY_COUNT)
    assert not job.is_stopped and job.tries <= 1


def test_process_pool_reports_crash_and_replaces_process(monkeypatch):
    monkeypatch.setattr(job_process, "initialize_child_process", abs)
    pool = job_process.JobProcessPool(niceness=0)
    monkeypatch.setattr(job_process, "_call_job_task", os._exit)
    assert pool.call_job_task(1) == JobFailure(job_process.CRASH_MESSAGE, is_expected=False)
    monkeypatch.setattr(job_process, "_call_job_task", str)
    assert pool.call_job_task(7) == "7"
    pool.stop_idle_processes(timeout_seconds=0)


@pytest.mark.parametrize("interface", ["page", "command"])
def test_operator_sees_cause_and_retries(client, study, interface):
    crash_until_stopped(job := jobs.enqueue_job("refresh_reader_metrics", study))
    result = diagnostics._check_for_failed_jobs()
    assert result.severity == diagnostics.FAULT and "Planted cause" in result.text
    operator = add_member(study, "admin")
    operator.is_operator = True
    operator.save()
    client.force_login(operator)
    list_url = reverse("admin:annotation_job_changelist")
    for url in (reverse("admin:index"), list_url, reverse("study", args=[study.slug])):
        assert "Planted cause" in client.get(url).text
    client.post(list_url, {"retry_stopped": ""}) if interface == "page" else call_command("retry_jobs")
    jobs.run_job_by_id(job.pk)
    assert not Job.objects.exists()


def test_admin_retries_or_discards_stopped_upload(admin_client, study):
    form = {"kind": "cases", "file": SimpleUploadedFile("a.csv", CASE_FILE)}
    url = admin_client.post(reverse("uploads", args=[study.slug]), form).url
    crash_until_stopped(Job.objects.get())
    assert "Planted cause" in admin_client.get(url).text
    jobs.drain_queue(study)
    assert Upload.objects.get().is_busy
    admin_client.post(url, {"retry": ""})
    jobs.drain_queue(study)
    admin_client.post(f"{url}confirm/1/")
    admin_client.post(f"{url}discard/")
    assert Upload.objects.get().state == Upload.State.SAVING
    crash_until_stopped(Job.objects.get())
    admin_client.post(f"{url}discard/")
    assert not Upload.objects.exists() and not Job.objects.exists()


def test_slow_figure_zip_shows_result_on_upload_page(admin_client, study):
    form = {"attach": "", "file": SimpleUploadedFile("a.zip", b"not a zip")}
    url = admin_client.post(reverse("missing_figures", args=[study.slug]), form).url
    assert admin_client.get(url).context["upload"].is_busy
    jobs.drain_queue(study)
    assert Upload.objects.get().refusal in admin_client.get(url).text


def test_stopped_build_marks_release_failed(study):
    release = study.releases.create(name="v1", for_publishing=False)
    crash_until_stopped(jobs.enqueue_job("build_release", study, release_id=release.pk))
    assert Release.objects.values_list("state", "error").get() == (Release.State.FAILED, "Planted cause")


def test_api_import_reports_stopped_job_and_limits_waiting_requests(client, study, monkeypatch):
    headers = {"Authorization": f"Bearer {create_token(user=add_member(study, 'admin'), name='tests')}"}

    def post_file():
        form = {"file": SimpleUploadedFile("a.csv", CASE_FILE)}
        return client.post("/api/v1/studies/pilot/imports/cases/", form, headers=headers)

    monkeypatch.setattr(jobs, "wait_for_job", crash_until_stopped)
    response = post_file()
    assert response.status_code == 500 and "Planted cause" in response.json()["detail"]
    monkeypatch.setattr(direct_uploads, "_waiting_requests", threading.Semaphore(0))
    assert post_file().status_code == 429
    assert Upload.objects.count() == 1

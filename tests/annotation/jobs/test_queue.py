import threading
import time
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.db import connection, transaction
from django.utils import timezone

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.jobs import celery_dispatcher, heartbeat, queue
from annotation.jobs.retries import JobFailure, record_job_failure
from annotation.models import Job, Worker
from annotation.services.studies.lifecycle import create_study
from pertinent.workers import thread_worker

calls = []


@pytest.fixture(autouse=True)
def clear_calls():
    calls.clear()


@jobs.register_task("record_call")
def record_call(study, word="done"):
    calls.append((study.slug, word))


@jobs.register_task("fail_twice")
def fail_twice(study):
    calls.append(study.slug)
    if len(calls) <= 2:
        raise ValueError("The disk\nis full")


@jobs.register_task("raise_invalid_input")
def raise_invalid_input(study):
    raise InvalidInputError("Install the extra.")


@jobs.register_task("raise_interrupt")
def raise_interrupt(study):
    raise KeyboardInterrupt


@jobs.register_task("redeliver_own_job")
def redeliver_own_job(study, delay_seconds):
    calls.append(Job.objects.get().error)
    if len(calls) == 1:
        time.sleep(delay_seconds)
        jobs.run_job_by_id(Job.objects.get().pk)


@jobs.register_task("record_case_ids", is_mergeable=True)
def record_case_ids(study, case_ids):
    if 13 in case_ids:
        raise ValueError("A bad case")
    calls.append((study.slug, case_ids))


def make_jobs_due():
    Job.objects.update(due_at=timezone.now())


def test_job_delivered_twice_runs_once(study):
    job = jobs.enqueue_job("record_call", study, word="hello")
    jobs.run_job_by_id(job.pk), jobs.run_job_by_id(job.pk)
    assert calls == [("pilot", "hello")]
    assert not Job.objects.exists()


def test_enqueue_rejects_unregistered_task(study):
    with pytest.raises(LookupError, match="unregistered"):
        jobs.enqueue_job("unregistered", study)
    assert not Job.objects.exists()


def test_stored_job_with_unregistered_task_stays_pending_with_error(study):
    job = study.jobs.create(queue=jobs.DEFAULT_QUEUE, task="unregistered", arguments={})
    assert celery_dispatcher.get_job_deduplication_key(job) == job.pk
    jobs.run_job_by_id(job.pk)
    assert Job.objects.get().error.startswith("LookupError")


def test_register_task_rejects_duplicate_name():
    with pytest.raises(ValueError, match="record_call"):
        jobs.register_task("record_call")(print)


def test_job_is_stored_and_dispatched_only_on_commit(transactional_db, study):
    wakeup_event = queue.wakeup_events[jobs.DEFAULT_QUEUE]
    wakeup_event.clear()
    with transaction.atomic():
        jobs.enqueue_job("record_call", study)
        transaction.set_rollback(True)
    assert not Job.objects.exists()
    with transaction.atomic():
        jobs.enqueue_job("record_call", study)
        assert not wakeup_event.is_set()
    assert wakeup_event.is_set()


def test_leased_job_runs_after_lease_expires(study):
    job = jobs.enqueue_job("record_call", study)
    Job.objects.update(due_at=timezone.now() + queue.LEASE_DURATION, tries=1)
    jobs.run_job_by_id(job.pk)
    assert calls == []
    make_jobs_due()
    jobs.run_job_by_id(job.pk)
    assert len(calls) == 1


def test_long_job_renews_lease(transactional_db, study, monkeypatch):
    monkeypatch.setattr(queue, "LEASE_DURATION", timedelta(seconds=1.5))
    jobs.run_job_by_id(jobs.enqueue_job("redeliver_own_job", study, delay_seconds=1.7).pk)
    assert len(calls) == 1


def test_running_retry_has_no_error(study):
    job = jobs.enqueue_job("redeliver_own_job", study, delay_seconds=0)
    Job.objects.update(error="It failed before.")
    jobs.run_job_by_id(job.pk)
    assert calls == [""]


def test_concurrent_workers_run_job_once(transactional_db, study):
    job, barrier = jobs.enqueue_job("record_call", study), threading.Barrier(6)

    def run_job():
        barrier.wait()
        jobs.run_job_by_id(job.pk)
        connection.close()

    threads = [threading.Thread(target=run_job) for _ in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(calls) == 1


def test_failed_job_stores_error_and_backs_off_exponentially(study):
    job = jobs.enqueue_job("fail_twice", study)
    for seconds in (2, 4):
        before = timezone.now()
        jobs.run_job_by_id(job.pk)
        job.refresh_from_db()
        assert job.error == "ValueError: The disk is full"
        assert before <= job.due_at - timedelta(seconds=seconds) <= timezone.now()
        make_jobs_due()
    jobs.run_job_by_id(job.pk)
    assert not Job.objects.exists()


def test_mergeable_jobs_merge_per_study_up_to_max_case_count(study, monkeypatch):
    monkeypatch.setattr(queue, "_MAX_MERGED_CASE_COUNT", 3)
    for case_ids in ([2], [1], [2], [3], [4, 5, 6, 7]):
        jobs.enqueue_job("record_case_ids", study, case_ids=case_ids)
    jobs.enqueue_job("record_case_ids", create_study(slug="other"), case_ids=[9])
    thread_worker.run_due_jobs(jobs.DEFAULT_QUEUE, jobs.run_job_by_id)
    assert calls == [("pilot", [1, 2, 3]), ("pilot", [4, 5, 6, 7]), ("other", [9])]
    assert not Job.objects.exists()


def test_failing_job_neither_loses_nor_blocks_merged_jobs(study):
    for case_id in (1, 13, 2):
        jobs.enqueue_job("record_case_ids", study, case_ids=[case_id])
    for _ in range(2):
        thread_worker.run_due_jobs(jobs.DEFAULT_QUEUE, jobs.run_job_by_id)
        make_jobs_due()
    assert calls == [("pilot", [2]), ("pilot", [1])]
    assert Job.objects.get().arguments == {"case_ids": [13]}


def test_interrupted_job_is_due_immediately(study):
    job = jobs.enqueue_job("raise_interrupt", study)
    with pytest.raises(KeyboardInterrupt):
        jobs.run_job_by_id(job.pk)
    assert list(queue.filter_due_jobs(jobs.DEFAULT_QUEUE)) == [job]


def test_drain_queue_runs_only_its_queue_and_skips_backoff(study):
    record_job_failure(jobs.enqueue_job("record_call", study).pk, JobFailure("It failed before.", is_expected=True))
    inference_job = jobs.enqueue_job("record_call", study, queue=jobs.INFERENCE_QUEUE)
    jobs.drain_queue(study)
    assert list(Job.objects.all()) == [inference_job]


def test_drain_queue_raises_job_error_and_keeps_job(study):
    jobs.enqueue_job("raise_invalid_input", study)
    with pytest.raises(InvalidInputError, match="^Install the extra.$"):
        jobs.drain_queue(study)
    assert Job.objects.exists()


def test_alive_command_fails_after_heartbeat_expires(db):
    heartbeat.record_heartbeat((jobs.DEFAULT_QUEUE,))
    call_command("alive", jobs.DEFAULT_QUEUE)
    Worker.objects.update(seen_at=timezone.now() - 4 * heartbeat.HEARTBEAT_INTERVAL)
    with pytest.raises(CommandError, match="No recent heartbeat"):
        call_command("alive", jobs.DEFAULT_QUEUE)

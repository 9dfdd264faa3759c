import queue
import threading

import redis
from celery import Celery

from annotation import jobs
from annotation.jobs import celery_dispatcher
from annotation.models import Job


def test_dispatcher_does_not_block_on_redis_and_deduplicates_mergeable_jobs(
    transactional_db, study, settings, monkeypatch
):
    settings.REDIS_URL = "unused"
    is_blocked, is_recovered, messages = threading.Event(), threading.Event(), queue.Queue()

    def send_task(app, name, arguments, queue, **options):
        assert name == "run_job"
        if not is_recovered.is_set():
            is_blocked.set()
            is_recovered.wait(60)
            raise redis.TimeoutError
        messages.put((*arguments, queue))

    monkeypatch.setattr(Celery, "send_task", send_task)
    monkeypatch.setattr(celery_dispatcher, "_RETRY_DELAY_SECONDS", 0)
    jobs.enqueue_job("rebuild_consensus", study, case_ids=[1])
    assert is_blocked.wait(60)
    *_, last_job = [jobs.enqueue_job("rebuild_consensus", study, case_ids=[case_id]) for case_id in (2, 3, 4)]
    inference_job = jobs.enqueue_job("refresh_report", study, queue=jobs.INFERENCE_QUEUE)
    assert not is_recovered.is_set() and Job.objects.count() == 5

    is_recovered.set()
    assert [messages.get(timeout=60) for _ in range(2)] == [(last_job.pk, "default"), (inference_job.pk, "inference")]

from dataclasses import replace
from datetime import timedelta

import pytest
from django.core import serializers
from django.utils import timezone

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.jobs import heartbeat
from annotation.models import Job
from evaluation.inference.endpoints import ExternalEndpointError
from evaluation.inference.run_settings import DEFAULT_SETTINGS
from evaluation.models import ModelResult, ModelRun
from evaluation.services.runs import progress, scheduling, scoring
from evaluation.services.runs.creation import get_or_create_model_run
from tests.evaluation.inference.fake_server import build_error_response
from tests.support.factories import add_case, add_read
from tests.support.model_endpoint import ENDPOINT_API_KEY, start_fake_model_run


def drain_inference_queue(study):
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)


def list_statuses(run):
    return list(run.results.order_by("case_id").values_list("status", flat=True))


def get_progress(run):
    return progress.list_run_progress(run.study, pk=run.pk)[0]


def test_consensus_enqueues_case_for_each_attached_run(study, server):
    case, _ = add_case(study), add_case(study)
    attached = [
        start_fake_model_run(study, limit=0),
        start_fake_model_run(study, limit=0, settings=replace(DEFAULT_SETTINGS, seed=1)),
    ]
    detached = get_or_create_model_run(study=study, model="other", endpoint="lab")
    for reads in range(3):
        assert not ModelResult.objects.exists(), f"queued after {reads} reads"
        add_read(case, ["high", "low", "low"])
    drain_inference_queue(study)
    for run in attached:
        result = run.results.get()
        assert (result.case, result.answer, result.self_reports) == (case, "A", ["high"] * 3)
        assert result.context_scores == pytest.approx([0, 3, 0], abs=0.1)
    assert not detached.results.exists()


def test_limit_prefers_cases_with_consensus(study, server):
    _, consensus_case = add_case(study), add_case(study)
    for _ in range(3):
        add_read(consensus_case, ["high", "low", "low"])
    assert start_fake_model_run(study, limit=1).results.get().case == consensus_case


def test_run_identity_depends_on_settings(study, server):
    first = start_fake_model_run(study)
    assert start_fake_model_run(study) == first
    changes = [{"design": "random"}, {"seed": 1}, {"seed": 2}]
    names = [start_fake_model_run(study, settings=replace(DEFAULT_SETTINGS, **change)).name for change in changes]
    assert [first.name, *names] == ["fake-model", "fake-model (random)", "fake-model #2", "fake-model #3"]


def test_run_resumes_after_crash_without_repeating_cases(study, server, monkeypatch):
    for _ in range(5):
        add_case(study)
    run, save, saved = start_fake_model_run(study), scoring.save_judgment, []

    def fail_third_save(result, *rest):
        saved.append(result.case_id)
        if len(saved) == 3:
            raise RuntimeError("power cut")
        return save(result, *rest)

    monkeypatch.setattr(scoring, "save_judgment", fail_third_save)
    with pytest.raises(InvalidInputError, match="power cut"):
        drain_inference_queue(study)
    assert list_statuses(run) == ["ok"] * 2 + ["pending"] * 3
    drain_inference_queue(study)
    assert list_statuses(run) == ["ok"] * 5
    assert saved[3:] == list(study.cases.order_by("pk").values_list("pk", flat=True)[2:])


def test_cancel_stops_running_job_and_keeps_finished_results(study, server, monkeypatch):
    for _ in range(40):
        add_case(study)
    run, save = start_fake_model_run(study), scoring.save_judgment

    def cancel_after_saving(*arguments):
        should_continue = save(*arguments)
        scheduling.cancel_model_run(run)
        return should_continue

    monkeypatch.setattr(scoring, "save_judgment", cancel_after_saving)
    drain_inference_queue(study)
    assert (list_statuses(run), run.attached, Job.objects.count()) == (["ok"], False, 0)


def test_start_splits_cases_into_jobs(study, server):
    cases = [add_case(study).pk for _ in range(40)]
    start_fake_model_run(study)
    start_fake_model_run(study)
    batches = [job.arguments["case_ids"] for job in Job.objects.order_by("pk")]
    assert (len(batches), sum(batches, [])) == (3, cases)


def test_retry_rescores_only_failed_cases(study, server):
    add_case(study), add_case(study, sentences=["A bad one."])
    default_reply = server.reply
    server.reply = lambda prompt: (
        build_error_response(400, "Too long.") if "bad one" in prompt else default_reply(prompt)
    )
    run = start_fake_model_run(study)
    drain_inference_queue(study)
    assert list_statuses(run) == ["ok", "failed"]
    first = run.results.get(status="ok").finished_at
    server.reply = default_reply
    scheduling.retry_failed_cases(run)
    drain_inference_queue(study)
    assert list_statuses(run) == ["ok", "ok"]
    assert run.results.order_by("case_id")[0].finished_at == first


def test_changed_model_revision_closes_run(study, server):
    add_case(study), add_case(study)
    run = start_fake_model_run(study, limit=1)
    drain_inference_queue(study)
    server.snapshot = "fake-model-2026-06-01"
    start_fake_model_run(study)
    drain_inference_queue(study)
    run.refresh_from_db()
    assert (list_statuses(run), run.closed, run.attached) == (["ok"], True, False)
    assert "revision has changed" in get_progress(run).blocking_reason
    successor = start_fake_model_run(study)
    drain_inference_queue(study)
    assert (successor.name, list_statuses(successor)) == ("fake-model #2", ["ok", "ok"])


@pytest.mark.parametrize(("thinking", "is_closed"), [("never", False), ("optional", True)])
def test_run_without_recorded_thinking_closes_if_model_can_think(study, server, thinking, is_closed):
    add_case(study), add_case(study)
    server.thinking = thinking
    run = start_fake_model_run(study, limit=1)
    drain_inference_queue(study)
    run.refresh_from_db()
    del run.provenance["thinking"]
    run.save()
    scheduling.start_model_run(run)
    drain_inference_queue(study)
    assert ModelRun.objects.get().closed == is_closed


def test_unavailable_model_keeps_cases_pending_and_hides_api_key(study, server, caplog):
    add_case(study)
    run = start_fake_model_run(study)
    server.api_key = "another"
    with pytest.raises(InvalidInputError) as error:
        drain_inference_queue(study)
    assert list_statuses(run) == ["pending"]
    assert get_progress(run).blocking_reason == str(error.value)
    stored = serializers.serialize("json", [*ModelRun.objects.all(), *Job.objects.all()])
    assert ENDPOINT_API_KEY not in stored + caplog.text and server.url not in stored
    server.api_key = ENDPOINT_API_KEY
    drain_inference_queue(study)
    run.refresh_from_db()
    assert (list_statuses(run), run.error) == (["ok"], "")


def test_reply_with_nul_is_stored(study, server):
    add_case(study)
    server.reply = lambda prompt: "no\0idea"
    run = start_fake_model_run(study)
    drain_inference_queue(study)
    assert list_statuses(run) == ["unparsed"]
    assert "\0" not in run.results.get().reply


def test_endpoint_that_becomes_external_requires_authorization(study, server, monkeypatch):
    add_case(study)
    start_fake_model_run(study)
    monkeypatch.setattr("evaluation.inference.endpoints.LOOPBACK_HOSTS", ())
    with pytest.raises(InvalidInputError, match="now an outside service"):
        drain_inference_queue(study)
    with pytest.raises(ExternalEndpointError):
        start_fake_model_run(study)
    assert server.requests == []
    run = start_fake_model_run(study, allow_external=True, settings=replace(DEFAULT_SETTINGS, context_scores=True))
    drain_inference_queue(study)
    assert list_statuses(run) == ["ok"]


def test_progress_reports_blocking_reason_and_remaining_time(study, server):
    for _ in range(7):
        add_case(study)
    run = start_fake_model_run(study)
    assert (get_progress(run).blocking_reason, get_progress(run).remaining_time) == (progress.NO_WORKER_MESSAGE, None)
    heartbeat.record_heartbeat((jobs.INFERENCE_QUEUE,))
    for minutes, result in enumerate(run.results.order_by("pk")[:3]):
        finished = timezone.now().replace(microsecond=0) + timedelta(hours=1, minutes=2 * minutes)
        run.results.filter(pk=result.pk).update(status="unparsed", finished_at=finished)
    assert get_progress(run).blocking_reason == ""
    assert get_progress(run).remaining_time.total_seconds() == pytest.approx(4 * 120, abs=3)
    Job.objects.update(tries=3)
    assert get_progress(run).blocking_reason == progress.WORKER_CRASH_MESSAGE


def test_missing_models_extra_is_reported_as_blocking_reason(study, monkeypatch):
    monkeypatch.setattr("evaluation.services.runs.backend_factory.can_run_local_models", lambda: False)
    monkeypatch.setattr("evaluation.services.runs.backend_factory.cached_failures", {})
    add_case(study)
    run = get_or_create_model_run(study=study, model="owner/name")
    scheduling.start_model_run(run)
    with pytest.raises(InvalidInputError):
        drain_inference_queue(study)
    assert "--extra models" in get_progress(run).blocking_reason

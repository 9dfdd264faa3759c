"""Context scores on outside services, estimates, and pausing on an exhausted balance."""

from dataclasses import asdict

import pytest
from django.core.management import CommandError, call_command
from django.urls import reverse
from django.utils import timezone

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from evaluation.forms.runs import ModelRunForm
from evaluation.inference import pipeline
from evaluation.inference.run_settings import DEFAULT_SETTINGS
from evaluation.inference.types import BalanceExhaustedError
from evaluation.models import ModelRun
from evaluation.services.runs import backend_factory, outputs
from tests.evaluation.inference.fake_backend import FakeBackend
from tests.support.factories import add_case, add_member

pytestmark = pytest.mark.django_db(transaction=True)

NEW_SETTING_NAMES = ("thinking", "max_thinking_tokens", "repeats", "context_scores", "target_error")
FORM_DATA = {"model": "m", "endpoint": "lab", "design": "balanced", "self_reports": 0, "seed": 0, "max_new_tokens": 99}


@pytest.fixture
def backend(study, monkeypatch):
    """Serve the endpoint `lab` in process, for two cases of three sentences. The answer depends on the second."""
    fake_backend = FakeBackend(lambda request: "AB"["Finding 2" in request.prompt.text])
    monkeypatch.setenv("PERTINENT_ENDPOINT_LAB_URL", "http://127.0.0.1/v1")
    monkeypatch.setattr(backend_factory, "load_model_backend", lambda run: fake_backend)
    add_case(study), add_case(study)
    return fake_backend


@pytest.fixture
def outside_backend(backend, monkeypatch):
    monkeypatch.setattr("evaluation.inference.endpoints.LOOPBACK_HOSTS", ())
    return backend


def run_model(*arguments):
    call_command("run_model", "pilot", "--model", "m", "--endpoint", "lab", *arguments)


def test_outside_service_gets_context_scores_only_on_request(outside_backend):
    run_model("--send-outside")
    assert len(outside_backend.requests) == 2 * 2
    run_model("--send-outside", "--context-scores")
    without_scores, with_scores = ModelRun.objects.order_by("pk")
    assert (without_scores.provenance["score_method"], without_scores.results.first().context_scores) == (None, [])
    assert (with_scores.name, with_scores.provenance["score_method"]) == ("m (context scores)", "answer_frequency")
    assert with_scores.results.first().context_scores == pytest.approx([0, 0.98, 0])


def test_dry_run_counts_remaining_requests_and_sends_nothing(outside_backend, capsys):
    run_model("--dry-run", "--context-scores", "--repeats", "3")
    assert "24 requests" in capsys.readouterr().out
    assert not outside_backend.requests and not ModelRun.objects.exists()
    run_model("--send-outside", "--context-scores", "--repeats", "3", "--limit", "1")
    run_model("--dry-run", "--context-scores", "--repeats", "3")
    assert "12 requests" in capsys.readouterr().out and len(outside_backend.requests) == 12
    assert [repeat["answer"] for repeat in ModelRun.objects.get().results.get().repeats] == ["B"] * 3


def test_models_page_shows_current_estimate_before_outside_context_scores(study, outside_backend, client):
    client.force_login(add_member(study, "admin"))
    url = reverse("model_runs", args=["pilot"])
    assert client.post(url, FORM_DATA | {"start": ""}).context["estimate"].usage.requests == 2
    data = FORM_DATA | {"start": "", "may_leave": "lab", "context_scores": "true", "estimated_requests": 2}
    assert client.post(url, data).context["estimate"].usage.requests == 18
    assert not ModelRun.objects.exists()
    client.post(url, data | {"estimated_requests": 18})
    assert ModelRun.objects.get().settings["context_scores"] is True


def test_form_with_defaults_passes_browser_validation():
    assert [field.name for field in ModelRunForm() if field.field.required and field.value() is None] == [
        "model",
        "design",
    ]


def test_exhausted_balance_pauses_run_until_it_is_resumed(study, backend):
    def reject_request(_):
        raise BalanceExhaustedError("No credit.")

    reply, backend.reply = backend.reply, reject_request
    with pytest.raises(CommandError, match="No credit"):
        run_model()
    backend.reply, backend.requests = reply, []
    study.jobs.update(due_at=timezone.now())
    with pytest.raises(InvalidInputError):
        jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    assert ModelRun.objects.get().paused and not backend.requests

    run_model()
    run = ModelRun.objects.get()
    assert (run.paused, run.error, list(run.results.values_list("status", flat=True))) == (False, "", ["ok", "ok"])


def test_run_closes_instead_of_mixing_score_methods(backend):
    run_model("--limit", "1")
    ModelRun.objects.update(provenance=ModelRun.objects.get().provenance | {"score_method": "log_odds"})
    with pytest.raises(CommandError, match="method of the context scores"):
        run_model()
    assert ModelRun.objects.get(closed=True).results.count() == 1


def test_run_of_first_version_resumes_without_context_scores(study, backend):
    provenance = pipeline.get_provenance(backend, DEFAULT_SETTINGS) | {"method": "no context scores"}
    del provenance["score_method"], provenance["thinking"]
    settings = asdict(DEFAULT_SETTINGS) | {"guide": study.guide}
    settings = {name: value for name, value in settings.items() if name not in NEW_SETTING_NAMES}
    study.model_runs.create(
        name="m", model="m", endpoint="lab", backend="served", settings=settings, provenance=provenance
    )
    run_model()
    assert list(ModelRun.objects.get().results.values_list("status", "context_scores")) == [("ok", [])] * 2


def test_run_of_first_version_closes_if_its_model_no_longer_thinks(backend):
    run_model("--limit", "1")
    run = ModelRun.objects.get()
    del run.provenance["thinking"]
    run.save()
    run.results.update(reply="<think>A or B.</think>B")
    with pytest.raises(CommandError, match="thinking mode"):
        run_model()


def test_missing_scores_are_counted_by_reason(backend):
    backend.reply = lambda _: "A"
    run_model()
    [line] = outputs.describe_missing_outputs(ModelRun.objects.get())
    assert line.startswith("2 ") and line.endswith(ModelRun.objects.get().results.first().details["no_scores"])

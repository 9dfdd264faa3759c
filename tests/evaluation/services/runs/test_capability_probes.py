"""Probes must neither stop a run on a server with few features, nor close one after a transient error."""

from contextlib import suppress
from dataclasses import replace

import pytest

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from evaluation.inference.run_settings import DEFAULT_SETTINGS
from evaluation.inference.served import sdk_client
from evaluation.inference.served.openai_api import THINKING_PROBE_PROMPT
from evaluation.services.runs import scheduling
from tests.evaluation.inference.fake_providers import RawResponse, build_error_response
from tests.evaluation.inference.fake_server import build_completion_choice
from tests.support.factories import add_case
from tests.support.model_endpoint import start_fake_model_run


@pytest.fixture(autouse=True)
def add_two_cases(study, monkeypatch):
    monkeypatch.setattr(sdk_client, "MAX_RETRY_COUNT", 0)
    add_case(study, sentences=["Pain " * 400]), add_case(study, sentences=["Fever."])


def score_cases(study, limit=None, **settings):
    run = start_fake_model_run(study, limit, settings=replace(DEFAULT_SETTINGS, self_reports=0, **settings))
    return drain_run(run)


def drain_run(run):
    with suppress(InvalidInputError):
        jobs.drain_queue(run.study, jobs.INFERENCE_QUEUE)
    run.refresh_from_db()
    return run


def resume_run(run):
    scheduling.start_model_run(run)
    return drain_run(run)


def build_fixed_response(usage=None, **fields):
    return RawResponse(200, {"choices": [build_completion_choice("Answer: A") | fields], "usage": usage})


@pytest.mark.parametrize(
    ("parameter", "response"),
    [
        ("logprobs", build_error_response(500, "logprobs is not supported for models created with logits_all=False")),
        ("logprobs", build_error_response(501, "logprobs are not implemented")),
        ("logprobs", build_fixed_response(logprobs={"content": [{"token": "A"}]})),
        ("logprobs", build_fixed_response(logprobs=[-0.1])),
        ("presence_penalty", build_error_response(500, "The model does not support parameters: presence_penalty")),
        ("messages", build_fixed_response({"total_tokens": 30})),
        ("messages", build_fixed_response({"prompt_tokens": 300, "completion_tokens": 3})),
    ],
)
def test_server_with_few_features_is_scored_by_its_answers(study, server, parameter, response):
    server.handle_post_request = lambda _, __, body: response if parameter in body else build_fixed_response()
    run = score_cases(study)
    assert [result.answer for result in run.results.all()] == ["A", "A"]
    assert (run.provenance["score_method"], run.provenance["thinking"]) == ("answer_frequency", False)


def test_failing_model_list_does_not_stop_run(study, server):
    server.handle_get_request = lambda _: build_error_response(502)
    assert score_cases(study).results.filter(status="ok").count() == 2


@pytest.mark.parametrize("status", [500, 503])
def test_server_is_identified_after_transient_model_list_error(study, server, status):
    errors, handle_request, server.kind = [build_error_response(status)], server.handle_get_request, "llama.cpp"
    server.handle_get_request = lambda path: errors.pop() if errors else handle_request(path)
    assert score_cases(study).provenance["api"] == "llama.cpp"


@pytest.mark.parametrize("status", [400, 409, 499])
def test_transient_probe_error_does_not_close_run(study, server, status):
    server.thinking = "optional"
    run = score_cases(study, limit=1)
    server.queued_responses = [build_error_response(status, "The model is loading.")]
    resume_run(run)
    assert (resume_run(run).closed, run.results.filter(status="ok").count()) == (False, 2)


@pytest.mark.parametrize("thinks", [False, True])
def test_server_that_ignores_parameters_thinks_only_if_reply_shows_it(study, server, thinks):
    server.kind = "generic"
    server.reply = lambda prompt: "<think>Hm.</think>660" if thinks and prompt == THINKING_PROBE_PROMPT else "A"
    assert score_cases(study, thinking=True).provenance["thinking"] is thinks


@pytest.mark.parametrize("reasoning", [False, True])
@pytest.mark.parametrize(("kind", "thinking"), [("generic", "never"), ("openai", "optional")])
def test_run_of_first_version_closes_only_if_its_model_can_think(study, server, kind, thinking, reasoning):
    server.kind, server.thinking = kind, thinking
    run = score_cases(study, limit=1, reasoning=reasoning, context_scores=False)
    del run.provenance["thinking"]
    run.save()
    assert resume_run(run).closed == (thinking != "never")


def test_ollama_cloud_model_gets_no_case(study, server):
    handle_request, server.kind = server.handle_get_request, "ollama"
    tags = RawResponse(200, {"models": [{"name": "fake-model:latest", "remote_host": "https://cloud.invalid"}]})
    server.handle_get_request = lambda path: tags if path == "/api/tags" else handle_request(path)
    assert score_cases(study).error and "Fever" not in str(server.requests)

from collections import Counter
from contextlib import suppress
from dataclasses import replace

import pytest
from django.core.management import CommandError, call_command

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from evaluation.inference.run_settings import DEFAULT_SETTINGS
from evaluation.inference.served.chat_api import PROBE_PROMPT
from evaluation.services.runs import scheduling
from evaluation.services.variants import generation
from pertinent.tasks import clean_up_expired_rows
from tests.evaluation.inference.fake_providers import build_error_response
from tests.evaluation.inference.fake_server import build_default_reply
from tests.evaluation.services.variants.triage_studies import enqueue_variant_generation
from tests.support.factories import add_case
from tests.support.model_endpoint import start_fake_model_run


@pytest.fixture
def response_directory(server, settings, tmp_path, monkeypatch):
    """Serve a model that accepts no seed, so that the requests of repeats are identical."""
    settings.DATA_DIR, server.kind = tmp_path, "gemini"
    monkeypatch.setenv("PERTINENT_ENDPOINT_LAB_CONCURRENCY", "1")
    return tmp_path / "responses"


def count_paid_prompts(server):
    return Counter(prompt for prompt in server.prompts if prompt != PROBE_PROMPT)


def interrupt_run(study, server, status):
    """Answer five requests of a case, and fail the rest with `status`."""
    add_case(study, sentences=["One.", "Two.", "Three."])
    server.reply = lambda prompt: (
        build_error_response(status) if count_paid_prompts(server).total() == 5 else build_default_reply(prompt)
    )
    run = start_fake_model_run(study)
    with suppress(InvalidInputError):
        jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    server.reply = build_default_reply
    return run


@pytest.mark.parametrize("status", [401, 400])
def test_resumed_or_retried_case_pays_for_no_request_twice(study, server, response_directory, status):
    run = interrupt_run(study, server, status)
    clean_up_expired_rows()
    assert len(list(response_directory.glob("*/*"))) >= 4
    scheduling.retry_failed_cases(run)
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    assert run.results.get().status == "ok"
    assert count_paid_prompts(server).total() == 1 + 2**3 + 1  # the answer, the masks and the self-report
    assert not list(response_directory.iterdir())


def test_damaged_response_is_requested_again(study, server, response_directory):
    run = interrupt_run(study, server, 401)
    for path in response_directory.glob("*/*"):
        path.write_bytes(b"")
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    assert run.results.get().answer == "A"


def test_cancelled_run_leaves_no_response(study, server, response_directory):
    scheduling.cancel_model_run(interrupt_run(study, server, 401))
    clean_up_expired_rows()
    assert not list(response_directory.iterdir())


def test_repeats_and_identical_cases_are_each_requested(study, server, response_directory):
    add_case(study, sentences=["One."]), add_case(study, sentences=["One."])
    start_fake_model_run(study, settings=replace(DEFAULT_SETTINGS, repeats=3, context_scores=False, self_reports=0))
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    assert list(count_paid_prompts(server).values()) == [2 * 3]


@pytest.mark.django_db(transaction=True)
def test_command_keeps_new_run_with_paid_responses(study, server, response_directory):
    add_case(study, sentences=["One."])
    server.reply = lambda prompt: build_error_response(401) if "[1]" in prompt else "A"
    arguments = ["run_model", "pilot", "--model", "fake-model", "--endpoint", "lab"]
    with pytest.raises(CommandError):
        call_command(*arguments)
    server.reply = build_default_reply
    call_command(*arguments)
    assert count_paid_prompts(server).total() == 1 + 2 + 1


def test_resumed_rewrite_is_not_requested_again(study, server, response_directory, monkeypatch):
    add_case(study, sentences=["The longer case of the two."]), add_case(study, sentences=["Short."])
    save_rewrite = generation.save_rewrite

    def save_first_rewrite(writer, original, *arguments):
        if "Short." in original.sentences:
            raise KeyboardInterrupt
        return save_rewrite(writer, original, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(generation, "save_rewrite", save_first_rewrite)
        enqueue_variant_generation(study)
        jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    clean_up_expired_rows()
    assert len(list(response_directory.iterdir())) == 1
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    assert list(count_paid_prompts(server).values()) == [1, 1]
    assert not study.jobs.filter(queue=jobs.INFERENCE_QUEUE).exists() and not list(response_directory.iterdir())

import pytest
from django.core.management import CommandError, call_command

from evaluation.models import ModelRun
from tests.support.factories import add_case
from tests.support.requirements import TEST_MODEL_ID, require_models_extra

pytestmark = pytest.mark.django_db(transaction=True)

SERVED_ARGUMENTS = ("--model", "fake-model", "--endpoint", "lab")


def test_run_model_scores_up_to_limit_then_remaining_cases(study, server, capsys):
    for _ in range(5):
        add_case(study)
    for done_count, limit in ((2, ["--limit", "2"]), (4, ["--limit", "2"]), (5, []), (5, [])):
        call_command("run_model", "pilot", *SERVED_ARGUMENTS, *limit)
        assert f"has done {done_count} of 5 cases" in capsys.readouterr().out
    assert ModelRun.objects.get().attached
    assert not study.jobs.exists()


def test_run_model_removes_run_for_unknown_model(study, server):
    add_case(study)
    with pytest.raises(CommandError, match="fake-modle"):
        call_command("run_model", "pilot", "--model", "fake-modle", "--endpoint", "lab")
    assert not ModelRun.objects.exists() and not study.jobs.exists()


def test_run_model_requires_flag_for_external_endpoint(study, server, monkeypatch):
    monkeypatch.setattr("evaluation.inference.endpoints.LOOPBACK_HOSTS", ())
    add_case(study)
    with pytest.raises(CommandError, match="127.0.0.1, an outside service.*--send-outside"):
        call_command("run_model", "pilot", *SERVED_ARGUMENTS)
    assert server.requests == []
    call_command("run_model", "pilot", *SERVED_ARGUMENTS, "--send-outside")
    assert ModelRun.objects.get().results.get().status == "ok"


@pytest.mark.slow
def test_run_model_loads_local_model_once_and_records_provenance(study, monkeypatch):
    require_models_extra()
    from evaluation.inference import model_cache

    load_arguments, judge = [], model_cache.LocalBackend
    monkeypatch.setattr(model_cache, "cached_backends", [])
    monkeypatch.setattr(model_cache, "LocalBackend", lambda *a, **k: load_arguments.append(k) or judge(*a, **k))
    add_case(study, sentences=2), add_case(study, sentences=2)
    for dtype in ([], ["--dtype", "float32"]):
        call_command("run_model", "pilot", "--model", TEST_MODEL_ID, "--limit", "1", *dtype)

    run = ModelRun.objects.get()
    assert [arguments["trust_remote_code"] for arguments in load_arguments] == [False]
    assert len(run.provenance["revision"]) == 40 and run.provenance["dtype"] == "float32"
    assert {"torch", "transformers"} <= set(run.provenance["versions"]) and run.provenance["prompt"]
    assert (run.settings["design"], run.settings["seed"]) == ("balanced", 0)
    for result in run.results.all():
        assert result.answer in "ABCD" and result.r_squared is not None
        assert [len(result.context_scores), len(result.self_reports), len(result.perplexities)] == [2] * 3
    assert run.results.count() == 2

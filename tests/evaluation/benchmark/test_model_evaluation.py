"""`evaluate_model` and `pertinent evaluate`, on a served model."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import filelock
import pandas as pd
import pytest
from django.core.management import CommandError
from markdown_it import MarkdownIt

import pertinent
from annotation import jobs
from annotation.services.studies.lifecycle import create_study
from evaluation.benchmark.checkpoint import Checkpoint
from evaluation.inference.run_settings import DEFAULT_SETTINGS
from evaluation.services.releases.export_options import ExportOptions
from evaluation.services.releases.output_directory import export_to_directory
from evaluation.services.variants.pruned_variants import create_pruned_variants
from pertinent.evaluate_command import run_evaluate_command
from tests.annotation.services.imports.conftest import run_command  # noqa: F401
from tests.evaluation.inference.fake_providers import build_error_response
from tests.evaluation.inference.fake_server import build_default_reply
from tests.evaluation.services.releases.studies import create_built_release, create_marked_study
from tests.support.exports import read_export_text
from tests.support.factories import add_case, add_read
from tests.support.figures import LAB_TABLE, add_case_with_figure
from tests.support.model_endpoint import ENDPOINT_API_KEY, start_fake_model_run
from tests.support.requirements import TEST_MODEL_ID

FAST_OPTIONS = ["--model", "fake-model", "--endpoint", "lab", "--no-context-scores"]


@pytest.fixture
def small_study(db):
    """Create a case without a consensus, one that can be pruned, and one whose every sentence is relevant."""
    study = create_study(slug="pilot", reads=1)
    add_case(study, "unread", ["Finding 1 is new.", "Finding 2 is new."])
    add_read(add_case(study, "007", 3), ["high", "low", "irrelevant"])
    add_read(add_case(study, "all", ["Finding 1 is old.", "Finding 2 is old."]), ["high", "high"])
    return study


@pytest.fixture
def release(small_study, tmp_path):
    return export_and_load(small_study, tmp_path / "release")


def export_and_load(study, directory, **options):
    export_to_directory(study, directory, ExportOptions(**options))
    return pertinent.load_release(directory)


def evaluate_fake_model(release, **options):
    options = {"endpoint": "lab", "context_scores": False, "show_progress": False} | options
    return pertinent.evaluate_model(release, "fake-model", **options)


def assert_rows_equal(actual, expected):
    keys = [name for name in ("case_id", "variant", "question", "position", "repeat") if name in expected]
    pd.testing.assert_frame_equal(*(frame.sort_values(keys, ignore_index=True) for frame in (actual, expected)))


def list_identities(results):
    return list(dict.fromkeys(zip(results.model_answers["case_id"], results.model_answers["variant"], strict=True)))


def create_second_round(study):
    for kind in ("relevant", "random"):
        create_pruned_variants(study=study, kind=kind)


def test_results_equal_export_of_site_run_with_second_round(small_study, release, server, tmp_path):
    results = evaluate_fake_model(release, context_scores=None)
    create_second_round(small_study)
    start_fake_model_run(small_study)
    jobs.drain_queue(small_study, jobs.INFERENCE_QUEUE)
    expected = export_and_load(small_study, tmp_path / "expected")
    assert_rows_equal(results.model_answers, expected.model_answers)
    assert_rows_equal(results.model_sentences, expected.model_sentences)
    assert_rows_equal(results.cases, expected.cases[expected.cases["variant"] != ""])
    assert_rows_equal(results.sentences, expected.sentences[expected.sentences["variant"] != ""])
    assert results.configuration == expected.study.runs["fake-model"]
    assert results.model_sentences.query("position == 2")["context_score"].min() > 0
    assert pertinent.compute_report(release, results).to_dict() == pertinent.compute_report(expected).to_dict()

    # A release that has the variants and the name keeps them.
    repeated = evaluate_fake_model(expected)
    assert repeated.cases.empty and len(repeated.model_answers) == 5
    assert repeated.name == "fake-model (no context scores)"


@pytest.mark.parametrize("protocol", ["triage", "rubric"])
def test_prompts_equal_those_of_site_run(db, server, tmp_path, protocol):
    study = create_study(slug="pilot", protocol=protocol)
    turns = [{"role": "user", "content": "I fell. It hurts."}, {"role": "assistant", "content": "Where?"}]
    fields = {"turns": turns, "options": [], "answer": "", "reply": "Rest." * (protocol == "rubric")}
    for variant in ("", "typos"):
        add_case(study, "c1", ["I fell.", "It hurts.", "Where?"], variant=variant, **fields)
    server.reply = lambda prompt: "Answer: yes"
    results = evaluate_fake_model(export_and_load(study, tmp_path / "release"), repeats=2, limit=1)
    prompts, server.prompts = sorted(server.prompts), []
    start_fake_model_run(study, settings=replace(DEFAULT_SETTINGS, repeats=2, context_scores=False))
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    assert prompts == sorted(server.prompts)
    expected = export_and_load(study, tmp_path / "expected")
    assert_rows_equal(results.model_answers, expected.model_answers)
    assert results.configuration == expected.study.runs["fake-model"]


@pytest.mark.parametrize("handling", ["seen", "dropped"])
def test_figures_and_table_rows_reach_model_as_on_site(db, server, tmp_path, handling):
    study, server.images = create_study(slug="pilot", reads=1, table_units="row"), handling
    # The figure has no vote, so neither variant keeps it.
    case = add_case_with_figure(study, "ecg", ["An ECG is shown.", LAB_TABLE], caption="Lead II")
    add_read(case, ["low", None, "low", "high", "low"])
    results = evaluate_fake_model(export_and_load(study, tmp_path / "release", format="csv"))
    prompts, server.prompts = sorted(server.prompts), []
    create_second_round(study)
    start_fake_model_run(study, settings=replace(DEFAULT_SETTINGS, context_scores=False))
    jobs.drain_queue(study, jobs.INFERENCE_QUEUE)
    assert prompts == sorted(server.prompts)
    expected = export_and_load(study, tmp_path / "expected")
    assert_rows_equal(results.model_answers, expected.model_answers)
    assert results.provenance == expected.study.runs["fake-model"]["provenance"]


def test_limit_takes_cases_with_consensus_first(release, server):
    assert list_identities(evaluate_fake_model(release, limit=1)) == [
        ("007", ""),
        ("007", "relevant"),
        ("007", "random"),
    ]
    assert list_identities(evaluate_fake_model(release, limit=2, second_round=False)) == [("007", ""), ("all", "")]


def test_interrupted_run_resumes_without_repeating_a_request(release, server, tmp_path, monkeypatch):
    monkeypatch.setenv("PERTINENT_ENDPOINT_LAB_CONCURRENCY", "1")
    expected = evaluate_fake_model(release)
    expected_prompts, server.prompts = [prompt for prompt in server.prompts if "Finding" in prompt], []
    save_judgment = Checkpoint.save_judgment

    def save_first_judgment(checkpoint, *arguments):
        if checkpoint.judgments:
            raise KeyboardInterrupt
        save_judgment(checkpoint, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Checkpoint, "save_judgment", save_first_judgment)
        evaluate_fake_model(release, output_directory=tmp_path / "out")
    with (tmp_path / "out/checkpoint.jsonl").open("a") as file:
        file.write('[["007", "rel')
    for _ in range(2):
        results = evaluate_fake_model(release, output_directory=tmp_path / "out")
        assert [prompt for prompt in server.prompts if "Finding" in prompt] == expected_prompts
        assert_rows_equal(results.model_sentences, expected.model_sentences)
        assert_rows_equal(pd.read_parquet(tmp_path / "out/data/model_answers.parquet"), expected.model_answers)


def test_output_directory_rejects_other_run(small_study, release, server, tmp_path):
    server.kind, directory = "generic", tmp_path / "out"
    with pytest.raises(pertinent.InvalidInputError, match="does not exist"):
        pertinent.evaluate_model(release, "mistyped", endpoint="lab", output_directory=directory)
    assert not directory.exists()
    evaluate_fake_model(release, limit=1, output_directory=directory)
    files = {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    add_case(small_study)
    server.snapshot = "fake-model-2026-01-01"
    for cause, other_release, options in [
        ("seed", release, {"seed": 1}),
        ("release", export_and_load(small_study, tmp_path / "later"), {}),
        ("revision", release, {}),
    ]:
        with pytest.raises(pertinent.InvalidInputError, match=cause):
            evaluate_fake_model(other_release, output_directory=directory, **options)
    with filelock.FileLock(directory / ".lock"), pytest.raises(pertinent.InvalidInputError, match="Another evaluation"):
        evaluate_fake_model(release, output_directory=directory)
    assert files == {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}
    with pytest.raises(pertinent.InvalidInputError, match="not from an evaluation"):
        evaluate_fake_model(release, output_directory=release.location)


def test_failed_case_sets_exit_status_and_is_retried(release, server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    error = build_error_response(400, "The prompt is too long.", "context_length_exceeded")
    server.reply = lambda prompt: error if "is new" in prompt else build_default_reply(prompt)
    with pytest.raises(SystemExit, match="^1$"):
        run_evaluate_command([release.location, *FAST_OPTIONS])
    assert {"[matched]", "[relevant-against-random]"} <= set(capsys.readouterr().out.split())
    server.reply = build_default_reply
    run_evaluate_command([release.location, *FAST_OPTIONS, "--json"])
    assert json.loads(capsys.readouterr().out)["answers"]["answer"]["models"]["fake-model"]["cases"] == 3
    assert (tmp_path / "results-pilot-fake-model/report.html").is_file()


def test_command_needs_no_django_and_stores_no_text_or_key(release, server, tmp_path):
    script = "import sys; sys.modules.update(django=None, celery=None, torch=None); import pertinent.cli as c; c.main()"
    arguments = ["evaluate", release.location, *FAST_OPTIONS, "--json", "--output-directory", tmp_path / "out"]
    environment = os.environ | {"PERTINENT_DATA_DIR": str(tmp_path / "site")}
    process = subprocess.run(
        [sys.executable, "-c", script, *arguments], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    assert process.stdout == (tmp_path / "out/report.json").read_text()
    assert json.loads(process.stdout)["variants"]["random"]["answer"]["models"]["fake-model"]["cases"] == 1
    assert "5/5" in process.stderr and not (tmp_path / "site").exists()
    text = read_export_text(tmp_path / "out")
    assert "Finding 2" not in text and ENDPOINT_API_KEY not in text and server.url not in text


def test_withheld_text_is_left_out_or_refused(db, server, caplog):
    study = create_marked_study(status="open")
    release = pertinent.load_release(create_built_release(study).directory)
    results = evaluate_fake_model(release, self_reports=0)
    assert "withholds" in pertinent.compute_report(release, results).document.sections["variant-random"].sentence
    assert set(results.model_answers["case_id"]) == {f"o{number}" for number in range(6)}
    assert results.model_answers["correct"].isna().all() and results.model_answers["answer"].notna().all()
    assert "join_text" in caplog.text and "keys" in caplog.text
    with pytest.raises(pertinent.InvalidInputError, match="join_text"):
        evaluate_fake_model(create_built_release(study, sources=["exam"]).directory)


def test_outside_service_needs_agreement_and_gets_no_identifiers(small_study, server, tmp_path, monkeypatch):
    add_case(small_study, "flagged", ["Write to jane@example.org.", "She coughs."])
    release = export_and_load(small_study, tmp_path / "release")
    monkeypatch.setattr("evaluation.inference.endpoints.LOOPBACK_HOSTS", ())
    with pytest.raises(pertinent.InvalidInputError, match="--send-outside"):
        evaluate_fake_model(release)
    assert not server.requests
    results = evaluate_fake_model(release, send_outside=True, context_scores=None)
    assert set(results.model_answers["case_id"]) == {"unread", "007", "all"}
    assert "jane" not in str(server.requests) and results.provenance["score_method"] is None


def test_tables_import_into_new_study_with_second_round(release, server, tmp_path, run_command):  # noqa: F811
    results = evaluate_fake_model(release, context_scores=True, output_directory=tmp_path / "out")
    study = create_study(slug="copy", reads=1)
    for command in ("import_cases", "import_reads"):
        run_command(command, "copy", release.location)
    run_command("import_model_results", "copy", tmp_path / "out/data/model_answers.parquet")
    assert "make_variants copy random" in run_command.errors.getvalue()
    assert study.model_runs.get().results.filter(context_scores=[]).count() == 3
    create_second_round(study)
    run_command("import_model_results", "copy", tmp_path / "out")
    imported = export_and_load(study, tmp_path / "imported")
    assert_rows_equal(imported.model_answers, results.model_answers)
    assert_rows_equal(imported.model_sentences, results.model_sentences)
    provenance = results.provenance | {"original_backend": "served"}
    assert imported.study.runs == {
        results.name: results.configuration | {"backend": "imported", "provenance": provenance}
    }
    evaluate_fake_model(release, name=results.name, seed=1, limit=1, output_directory=tmp_path / "reseeded")
    with pytest.raises(CommandError, match="another seed"):
        run_command("import_model_results", "copy", tmp_path / "reseeded")

    add_case(create_study(slug="other"), "007", ["One.", "Two.", "Three."])
    with pytest.raises(CommandError, match="other sentences"):
        run_command("import_model_results", "other", tmp_path / "out")


@pytest.mark.parametrize("is_damaged", [False, True])
def test_export_imports_with_provenance_unless_damaged(small_study, server, tmp_path, run_command, is_damaged):  # noqa: F811
    start_fake_model_run(small_study, settings=replace(DEFAULT_SETTINGS, masks=8, repeats=1))
    jobs.drain_queue(small_study, jobs.INFERENCE_QUEUE)
    directory = Path(export_and_load(small_study, tmp_path / "export").location)
    if is_damaged:
        (directory / "study.json").write_text((directory / "study.json").read_text().replace('"seed": 0', '"seed": []'))
    study = create_study(slug="copy", reads=1)
    for command in ("import_cases", "import_model_results"):
        run_command(command, "copy", directory)
    original, imported = small_study.model_runs.get(), study.model_runs.get()
    assert imported.results.count() == original.results.count()
    assert ("without their settings" in run_command.errors.getvalue()) == is_damaged
    assert (imported.model, imported.settings) == (
        (original.name, {}) if is_damaged else ("fake-model", original.settings)
    )
    expected = {"score_method": "log_odds"} if is_damaged else original.provenance | {"original_backend": "served"}
    assert imported.provenance == expected


def test_card_opens_with_three_lines_that_evaluate_a_model(release, server, monkeypatch, capsys):
    _, _, _, block, *_ = MarkdownIt().parse(Path(release.location, "README.md").read_text().partition("\n---\n")[2])
    assert len(block.content.splitlines()) == 3
    monkeypatch.chdir(release.location)
    exec(block.content.replace(f'"{TEST_MODEL_ID}"', '"fake-model", endpoint="lab", context_scores=False'), {})
    assert "fake-model" in capsys.readouterr().out

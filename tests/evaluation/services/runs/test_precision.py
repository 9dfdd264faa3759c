"""The target error as a run setting, and standard errors from import to page, report and export."""

# ruff: noqa: F811
from dataclasses import replace

import pytest
from django.core.management import call_command
from django.urls import reverse

from annotation.domain.exceptions import InvalidInputError
from annotation.services.studies.lifecycle import create_study
from evaluation.inference.run_settings import DEFAULT_SETTINGS
from evaluation.models import ModelResult
from evaluation.services.releases.export_options import ExportOptions
from evaluation.services.releases.output_directory import export_to_directory
from evaluation.services.runs import creation
from evaluation.services.runs.result_import import import_model_results
from tests.annotation.services.imports.conftest import write_file  # noqa: F401
from tests.evaluation.services.reports.studies import add_consensus_case, add_result, get_report_statistics
from tests.support.factories import add_case, add_member


def create_run(study, **settings):
    return creation.get_or_create_model_run(study=study, model="m", settings=replace(DEFAULT_SETTINGS, **settings))


def test_target_error_identifies_run(study):
    run = create_run(study)
    assert run.settings["target_error"] == 0.25
    assert create_run(study, target_error=0.25) == run != create_run(study, target_error=0.1)
    for settings in ({"masks": 64}, {"design": "random"}):
        assert creation.get_run_settings(create_run(study, **settings)).effective_target_error is None


def test_earlier_run_resumes_with_its_fixed_masks(study):
    run = create_run(study)
    del run.settings["target_error"]
    run.save()
    settings = creation.get_run_settings(run)
    assert (settings.masks, settings.effective_target_error) == (32, None)
    assert create_run(study) == run != create_run(study, target_error=0.25)


@pytest.mark.parametrize(("design", "target_error"), [("balanced", 0), ("balanced", float("nan")), ("random", 0.25)])
def test_invalid_target_error_is_rejected(study, design, target_error):
    with pytest.raises(InvalidInputError, match="target_error"):
        create_run(study, design=design, target_error=target_error)


@pytest.mark.parametrize("changes", [{"context_score_se": -1}, {"context_score": None}])
def test_import_rejects_negative_or_unpaired_standard_error(study, write_file, changes):
    add_case(study, "c1")
    record = {"model": "m", "case_id": "c1", "position": 2, "context_score": 1, "context_score_se": 0.5}
    summary = import_model_results(study, write_file([record, record | {"position": 1} | changes]), skip_invalid=True)
    assert (summary.added, ModelResult.objects.get().context_score_se) == (1, [None, 0.5, None])


def test_report_and_case_page_identify_noise(study, client):
    noisy, precise, unread = add_consensus_case(study), add_consensus_case(study), add_case(study)
    for case, error in ((noisy, 0.6), (precise, 0.5), (unread, 2)):
        add_result(case, model="a", context_scores=[1, 0, 0], context_score_se=[error] * 3)
        add_result(case, model="b", context_scores=[1, 0, 0])
    first, second = (model["context_score"] for model in get_report_statistics(study)["alignment"]["models"].values())
    assert (first["standard_error_cases"], first["noise_cases"], first["compared_noise_cases"]) == (3, 2, 1)
    assert second["noise_cases"] is None

    client.force_login(add_member(study, "admin"))
    pages = [client.get(reverse("case", args=[study.slug, case.pk])) for case in (noisy, precise)]
    assert [page.text.count("data-noise=") for page in pages] == [1, 0]
    assert [cell.margin for cell in pages[1].context["rows"][0]["cells"]] == [0.98, None]


def test_standard_errors_survive_export_and_import(study, tmp_path):
    add_result(add_consensus_case(study), model="a", context_scores=[1, 0, -2], context_score_se=[0.1, 0, 0.3])
    export_to_directory(study, tmp_path / "export", ExportOptions())
    copy = create_study(slug="copy")
    for command in ("import_cases", "import_model_results"):
        call_command(command, copy.slug, str(tmp_path / "export"))
    assert ModelResult.objects.get(run__study=copy).context_score_se == [0.1, 0, 0.3]

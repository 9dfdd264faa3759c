import json

import pytest

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.protocols import PROTOCOLS
from annotation.models import Case, Role
from annotation.services.moderation.case_editing import correct_case
from annotation.services.studies.phi_confirmations import revoke_phi_confirmations
from annotation.services.studies.phi_screening import IdentifierScanReport
from evaluation.services.releases import downloads, export_options
from evaluation.services.releases.validation import find_publishing_error
from tests.evaluation.services.phi_withholding.cases import (
    IDENTIFIED_ID,
    IDENTIFIED_SENTENCE,
    RECORD_NUMBER,
    SURNAME,
    add_identified_case,
    confirm_flagged_cases,
)
from tests.evaluation.services.releases.studies import create_built_release, create_marked_study, set_source_permission
from tests.support.api_client import ApiClient
from tests.support.exports import read_export_text, read_table
from tests.support.factories import add_case, add_member


@pytest.fixture
def identified_case(study):
    add_case(study, "clean")
    set_source_permission(study, "")
    return add_identified_case(study)


def build_unscreened_release(study, monkeypatch):
    """Build a release as 0.1.0 did: with every case, and without the terms that record the screening."""
    with monkeypatch.context() as patch:
        patch.setattr(export_options.phi_screening, "find_withheld_cases", lambda *_, **__: IdentifierScanReport())
        release = create_built_release(study)
    release.terms = {name: release.terms[name] for name in ("withdrawals", "hides_keys", "open_sources")}
    release.save()
    return release


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_release_for_publishing_equals_release_of_study_without_withheld_families(db, protocol):
    study = create_marked_study(protocol)
    study.cases.filter(external_id="o0", variant="").update(text=IDENTIFIED_SENTENCE)
    study.cases.filter(external_id="r1").update(external_id=IDENTIFIED_ID)
    release = create_built_release(study, with_report=True)
    assert release.withheld_count == 3
    exported_text = read_export_text(release.directory)
    assert SURNAME not in exported_text and RECORD_NUMBER not in exported_text
    assert "identifiers: 3." in (release.directory / "README.md").read_text()
    team_release = create_built_release(study, for_publishing=False)
    assert (team_release.rows["cases"], team_release.withheld_count) == (11, 0)
    assert IDENTIFIED_SENTENCE in read_export_text(team_release.directory)

    study.cases.filter(external_id__in=["o0", IDENTIFIED_ID]).update(retired=True)
    expected_checksums = create_built_release(study, with_report=True).checksums
    different_files = {path for path, _ in release.checksums.items() ^ expected_checksums.items()}
    assert different_files == {"README.md", "SHA256SUMS", "study.json"}
    assert json.loads((release.directory / "report.json").read_text())["cases"] == 7


def test_confirmed_case_is_published_without_its_metadata(study, identified_case):
    study.cases.update(metadata={"mrn": "zzmetadata"})
    confirm_flagged_cases(study)
    release = create_built_release(study, with_report=True)
    exported_text = read_export_text(release.directory)
    assert IDENTIFIED_SENTENCE in exported_text and "zzmetadata" not in exported_text
    assert (release.withheld_count, find_publishing_error(release)) == (0, "")


@pytest.mark.parametrize("change", ["revoke", "edit"])
def test_release_is_blocked_once_its_confirmation_no_longer_applies(study, identified_case, change):
    release_without_case = create_built_release(study)
    confirm_flagged_cases(study)
    release = create_built_release(study)
    if change == "revoke":
        revoke_phi_confirmations(study=study, case_ids=[identified_case.pk])
    else:
        correct_case(case=identified_case, sentences=["A man has a cough."])
    assert find_publishing_error(release) and not find_publishing_error(release_without_case)
    with pytest.raises(InvalidInputError):
        downloads.build_release_zip_response(release)


def test_earlier_release_is_blocked_until_its_case_is_confirmed(study, identified_case, monkeypatch):
    release = build_unscreened_release(study, monkeypatch)
    assert IDENTIFIED_SENTENCE in read_export_text(release.directory) and find_publishing_error(release)
    with pytest.raises(InvalidInputError):
        downloads.build_release_zip_response(release)
    confirm_flagged_cases(study)
    assert find_publishing_error(release) == ""


@pytest.mark.parametrize("fields", [{"retired": True}, {"text": "A cough.", "sentences": ["A cough."]}])
def test_earlier_release_stays_blocked_after_its_case_changes(study, identified_case, monkeypatch, fields):
    release = build_unscreened_release(study, monkeypatch)
    Case.objects.filter(pk=identified_case.pk).update(**fields)
    assert "patient identifiers" in find_publishing_error(release)


def test_earlier_release_with_restricted_text_downloads_but_is_not_published(study, monkeypatch):
    add_case(study)
    release = build_unscreened_release(study, monkeypatch)
    assert "hashes" in find_publishing_error(release)
    assert downloads.build_release_zip_response(release).status_code == 200


def test_study_with_only_withheld_cases_makes_no_release_for_publishing(study, admin_client):
    add_identified_case(study)
    with pytest.raises(export_options.AllCasesWithheldError):
        create_built_release(study)
    page = admin_client.get("/studies/pilot/releases/new/").text
    assert "/queue/identifiers/" in page and SURNAME not in page


def test_preview_page_api_and_command_report_withheld_count(
    study, identified_case, admin_client, run_command, tmp_path
):
    response = admin_client.get("/studies/pilot/releases/new/")
    assert response.context["preview"].case_count == 1 and "/queue/identifiers/" in response.text
    release = create_built_release(study)
    assert "/queue/identifiers/" in admin_client.get(f"/studies/pilot/releases/{release.pk}/").text
    assert ApiClient(add_member(study, Role.RESEARCHER)).get(f"releases/{release.pk}/").json()["withheld"] == 1
    assert "1 case or variant is left out" in run_command("export", "pilot", tmp_path / "out", "--for-publishing")
    assert [row["case_id"] for row in read_table(tmp_path / "out", "cases")] == ["clean"]

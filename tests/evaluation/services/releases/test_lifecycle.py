"""Creating, storing and downloading releases, from code, the pages and the API."""

import hashlib
import io
import threading
import zipfile

import pytest
from django.db import connection
from django.urls import reverse

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Study
from annotation.services.participants.withdrawal import withdraw_from_study
from evaluation.services.releases import lifecycle, writer
from evaluation.services.releases.export_options import ExportOptions
from evaluation.services.releases.lifecycle import build_release, create_release
from evaluation.services.releases.preview import build_release_preview
from evaluation.services.releases.validation import find_checksum_error, find_publishing_error
from tests.evaluation.services.releases.studies import create_built_release, set_source_permission
from tests.support.api_client import ApiClient
from tests.support.exports import read_table
from tests.support.factories import add_case, add_member


@pytest.fixture(autouse=True)
def releases_directory(settings, tmp_path):
    settings.DATA_DIR = tmp_path
    return tmp_path / "releases"


def unzip_response(response):
    archive = zipfile.ZipFile(io.BytesIO(response.getvalue()))
    return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def test_queued_release_is_built_once_and_is_immutable(populated_study, releases_directory):
    release = create_release(study=populated_study, for_publishing=False, with_report=False)
    assert (release.name, release.state, releases_directory.exists()) == ("v1", "building", False)
    jobs.drain_queue(populated_study)
    add_case(populated_study)
    build_release(release)
    assert len(read_table(release.directory, "cases")) == release.rows["cases"] == 2
    assert list(releases_directory.iterdir()) == [release.directory]
    assert find_checksum_error(release) == ""


def test_release_files_are_deterministic(populated_study):
    first, second = (create_built_release(populated_study, with_report=True).checksums for _ in range(2))
    assert {path for path in first if first[path] != second[path]} == {"README.md", "SHA256SUMS"}


@pytest.mark.parametrize("name", ["V1", "../up", "a b", "x.lock", "main", "a..b", "é", "v1\n", "x" * 65])
def test_create_release_rejects_duplicate_or_invalid_name(populated_study, name):
    create_release(study=populated_study, for_publishing=True)
    with pytest.raises(InvalidInputError, match="name"):
        create_release(study=populated_study, name=name, for_publishing=True)


def test_failed_build_stores_error_cleans_up_and_can_be_retried(populated_study, releases_directory, monkeypatch):
    def raise_disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    release = create_release(study=populated_study, for_publishing=True, with_report=False)
    with monkeypatch.context() as patch:
        patch.setattr(writer, "write_metadata_files", raise_disk_full)
        jobs.drain_queue(populated_study)
    release.refresh_from_db()
    assert (release.state, release.error, list(releases_directory.iterdir())) == (
        "failed",
        "No space left on device",
        [],
    )
    (releases_directory / f".{release.pk}-killed").mkdir()
    lifecycle.retry_release(release=release)
    jobs.drain_queue(populated_study)
    assert populated_study.releases.get().state == "ready"
    assert list(releases_directory.iterdir()) == [release.directory]


@pytest.mark.django_db(transaction=True)
def test_first_of_concurrent_builds_wins(populated_study, releases_directory, monkeypatch):
    release, write = create_release(study=populated_study, for_publishing=True, with_report=False), writer.write_dataset

    def build_concurrently():
        add_case(populated_study)
        jobs.drain_queue(populated_study)
        connection.close()

    def write_then_lose_race(*args, **kwargs):
        export = write(*args, **kwargs)
        monkeypatch.setattr(writer, "write_dataset", write)
        thread = threading.Thread(target=build_concurrently)
        thread.start()
        thread.join(20)
        return export

    monkeypatch.setattr(writer, "write_dataset", write_then_lose_race)
    build_release(release)
    assert (release.rows["cases"], find_publishing_error(release)) == (3, "")
    assert list(releases_directory.iterdir()) == [release.directory]


def test_publishing_requires_built_unmodified_release_for_publishing(populated_study):
    assert "for the team" in find_publishing_error(create_built_release(populated_study, for_publishing=False))
    assert "not been built" in find_publishing_error(create_release(study=populated_study, for_publishing=True))
    release = create_built_release(populated_study)
    (release.directory / "README.md").write_text("Edited")
    assert "README.md of v3 is missing or has changed" in find_publishing_error(release)


def test_revoking_source_blocks_only_releases_with_its_text(populated_study):
    set_source_permission(populated_study, "", "null")
    full_export, partial_export = (
        create_built_release(populated_study),
        create_built_release(populated_study, sources=[""]),
    )
    set_source_permission(populated_study, "null", allowed=False)
    assert "null may no longer be republished" in find_publishing_error(full_export)
    assert find_publishing_error(partial_export) == ""


def test_withdrawal_blocks_earlier_releases(populated_study):
    for keep_reads in (True, False):
        release = create_built_release(populated_study)
        assert find_publishing_error(release) == ""
        withdraw_from_study(reader=populated_study.readers.first(), keep_reads=keep_reads)
        assert "withdrawn" in find_publishing_error(release)


def test_reopening_study_blocks_releases_with_keys(populated_study):
    without = create_built_release(populated_study)
    Study.objects.update(status="closed")
    with_keys = create_built_release(populated_study)
    assert find_publishing_error(with_keys) == ""
    Study.objects.update(status="open")
    assert "reopened" in find_publishing_error(with_keys)
    assert find_publishing_error(without) == ""


def test_researcher_can_preview_create_and_download_release(populated_study, client):
    client.force_login(add_member(populated_study, "researcher"))
    url = reverse("new_release", args=["pilot"])
    assert "38.5" not in client.get(url).text
    form = {"purpose": "team", "format": "csv", "cohorts": ["physicians"], "sources": ["null"]}
    assert "38.5" in client.post(url, form, headers={"HX-Request": "true"}).text
    assert "at least one source" in client.post(url, form | {"sources": [], "make": ""}).text
    assert not populated_study.releases.exists()

    assert "being built" in client.post(url, form | {"make": ""}, follow=True).text
    jobs.drain_queue(populated_study)
    release = populated_study.releases.get()
    assert (release.cohorts, release.sources, release.model_runs) == (None, ["null"], [])
    assert "This copy is for the study" in client.get(reverse("release", args=["pilot", release.pk])).text
    files = unzip_response(client.get(reverse("download_release", args=["pilot", release.pk])))
    assert {path: hashlib.sha256(data).hexdigest() for path, data in files.items()} == release.checksums
    listed = dict(line.split()[::-1] for line in files["SHA256SUMS"].decode().splitlines())
    assert listed == {path: digest for path, digest in release.checksums.items() if path != "SHA256SUMS"}


def test_preview_counts_selected_cases_and_reads(populated_study):
    full_export, partial_export = (
        build_release_preview(populated_study, ExportOptions(for_publishing=True)),
        build_release_preview(populated_study, ExportOptions(sources=["null"])),
    )
    assert (full_export.case_count, full_export.read_count, full_export.cohort_names) == (
        2,
        5,
        [("physicians", "physicians")],
    )
    assert (partial_export.case_count, partial_export.read_count, partial_export.sources) == (
        1,
        4,
        [("null", 1, False)],
    )


def test_download_rejects_outdated_release_for_publishing(populated_study, client):
    set_source_permission(populated_study, "null")
    release = create_built_release(populated_study)
    set_source_permission(populated_study, "null", allowed=False)
    client.force_login(add_member(populated_study, "admin"))
    assert client.get(reverse("download_release", args=["pilot", release.pk])).status_code == 409


def test_delete_release_removes_files_and_does_not_reuse_number(
    populated_study, client, django_capture_on_commit_callbacks
):
    release = create_built_release(populated_study)
    client.force_login(add_member(populated_study, "admin"))
    with django_capture_on_commit_callbacks(execute=True):
        client.post(reverse("delete_release", args=["pilot", release.pk]))
    assert not release.directory.exists()
    assert lifecycle.generate_release_name(populated_study) == "v2"


def test_sources_page_sets_terms_for_one_source_or_all_remaining(populated_study, client):
    client.force_login(add_member(populated_study, "admin"))
    page, checkbox = reverse("sources", args=["pilot"]), {"may_be_republished": "on"}
    assert "Give the licence" in client.post(page, {"name": "", **checkbox}).text
    client.post(page, {"name": "", "licence": "Theirs"})
    client.post(page, {"rest": "", "licence": "MIT", **checkbox})
    terms = populated_study.sources.values_list("name", "licence", "may_be_republished")
    assert set(terms) == {("", "Theirs", False), ("null", "MIT", True)}


def test_api_release_is_redacted_by_default_and_audits_download(populated_study):
    researcher, admin = (ApiClient(add_member(populated_study, role)) for role in ("researcher", "admin"))
    assert admin.post("sources/", name="", licence="MIT", may_be_republished=True).status_code == 200
    assert "no cohort" in researcher.post("releases/", cohorts=["nobody"]).json()["detail"]
    created = researcher.post("releases/", format="jsonl", model_runs=[]).json()
    assert researcher.get(f"releases/{created['id']}/download/").status_code == 400
    jobs.drain_queue(populated_study)
    assert researcher.list_rows("releases/")[0]["rows"]["sentences"] == 5
    sentences = unzip_response(researcher.get(f"releases/{created['id']}/download/"))["data/sentences.jsonl"]
    assert b"1.50" in sentences and b"38.5" not in sentences
    assert populated_study.audit_events.get(action="release.downloaded").actor_id == researcher.user.pk

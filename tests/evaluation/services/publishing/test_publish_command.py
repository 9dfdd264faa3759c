import io
import logging

import pytest
from django.core.management import CommandError

from annotation.domain.exceptions import InvalidInputError
from annotation.models import User
from evaluation.datasets import hub_upload
from evaluation.datasets.checksums import has_valid_readme_checksum
from evaluation.models import Publication
from evaluation.services.releases.lifecycle import delete_release
from tests.evaluation.services.phi_withholding.cases import SURNAME, add_identified_case
from tests.evaluation.services.publishing.releases import build_test_release, dump_stored_data
from tests.evaluation.services.releases.studies import set_source_permission
from tests.support.factories import add_case
from tests.support.fake_hub import WRITE_TOKEN, HubResponse, build_hub_error, compute_sha256


@pytest.fixture
def signed_in(hub, study, monkeypatch):
    add_case(study, sentences=["A planted restricted sentence."])
    monkeypatch.setenv("HF_TOKEN", WRITE_TOKEN)


def test_publish_uploads_release_files_to_private_repository(hub, study, signed_in, run_command):
    output = run_command("publish", "pilot", "lab/pilot", "--format", "csv")
    release, repo = study.releases.get(), hub.repos["lab/pilot"]
    assert output == f"Published v1 of pilot (private): {hub.url}/datasets/lab/pilot/tree/v1\n"
    assert repo.private and repo.tags == {"v1": release.publications.get().commit}
    on_disk = {path: (release.directory / path).read_bytes() for path in release.checksums}
    uploaded = {path: content for path, content in repo.files.items() if path[0] != "."}
    assert uploaded.keys() == on_disk.keys()
    assert {path for path in on_disk if uploaded[path] != on_disk[path]} == {"README.md", "SHA256SUMS"}
    checksums = {line[66:]: line[:64] for line in uploaded.pop("SHA256SUMS").decode().splitlines()}
    assert checksums == {path: compute_sha256(content) for path, content in uploaded.items()}
    card = uploaded["README.md"].decode()
    assert 'load_release("hf://datasets/lab/pilot@v1")' in card and 'dataset = "lab/pilot"' in card
    assert has_valid_readme_checksum(card, "pilot")
    assert b"planted" not in b"".join(on_disk.values())
    assert study.audit_events.filter(action="publication.published").exists()


def test_publish_creates_release_only_if_study_changed(hub, study, signed_in, run_command):
    hub.before["tag"] = [build_hub_error(500, "Broken")] * 4
    with pytest.raises(CommandError, match="answered 500.* Release v1 is kept"):
        run_command("publish", "pilot", "lab/pilot", "--public")
    assert "Published v1" in run_command("publish", "pilot", "lab/pilot", "--public")
    add_case(study)
    assert "Published v2" in run_command("publish", "pilot", "lab/pilot", "--public")
    repo = hub.repos["lab/pilot"]
    assert (repo.private, list(repo.tags), len(repo.commits)) == (False, ["v1", "v2"], 3)


def test_publish_rejects_team_modified_or_unknown_release(hub, study, signed_in, run_command):
    build_test_release(study, for_publishing=False)
    (build_test_release(study).directory / "data/cases.jsonl").write_text("changed")
    for name, output in {"v1": "one for publishing", "v2": "changed on disk", "v3": "no release 'v3'"}.items():
        with pytest.raises(CommandError, match=output):
            run_command("publish", "pilot", "lab/pilot", "--release", name)
    assert hub.requests == []


@pytest.mark.parametrize("name", ["pilot", "lab/a/b", "lab/../x", "lab/x.git", "lab/x\n", WRITE_TOKEN])
def test_publish_rejects_invalid_repository_before_building(hub, study, signed_in, run_command, name):
    with pytest.raises(CommandError, match="^Name the repository as OWNER/NAME, such as my-lab/pilot.$"):
        run_command("publish", "pilot", name)
    assert not hub.requests and not study.releases.exists()


def test_publish_without_token_names_login_options(hub, study, run_command, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("two words\n"))
    with pytest.raises(CommandError, match="hf auth login.*--ask-token"):
        run_command("publish", "pilot", "lab/pilot")
    with pytest.raises(CommandError, match="no Hugging Face token"):
        run_command("publish", "pilot", "lab/pilot", "--ask-token")


def test_prompted_token_is_not_stored_or_logged(hub, study, signed_in, run_command, monkeypatch, caplog):
    monkeypatch.setenv("HF_TOKEN", "hf_someoneElses")
    monkeypatch.setattr("sys.stdin", io.StringIO(f"{WRITE_TOKEN}\n" * 3))
    for logger in (None, "huggingface_hub", "httpx2"):
        caplog.set_level(logging.DEBUG, logger)
    hub.before["commit"] = [HubResponse(400, {"error": f"Cannot use Bearer {WRITE_TOKEN}"})]
    with pytest.raises(CommandError) as error_info:
        run_command("publish", "pilot", "lab/pilot", "--ask-token")
    with monkeypatch.context() as patch, pytest.raises(CommandError, match="unexpected KeyError"):
        patch.setattr(hub_upload, "upload_release", lambda _, token: {}[token])
        run_command("publish", "pilot", "lab/pilot", "--ask-token")
    output = run_command("publish", "pilot", "lab/pilot", "--ask-token")
    assert hub.tokens - {""} == {WRITE_TOKEN}
    assert "KeyError" in caplog.text
    assert (
        WRITE_TOKEN
        not in f"{error_info.value}{output}{run_command.errors.getvalue()}{caplog.text}{dump_stored_data(hub)}"
    )


def test_delete_release_rejects_published_but_not_failed_publication(study):
    published, failed = build_test_release(study), build_test_release(study)
    for release, state in ((published, "failed"), (published, "published"), (failed, "failed")):
        release.publications.create(repository="lab/pilot", public=False, state=state)
    delete_release(release=failed)
    with pytest.raises(InvalidInputError, match="it is kept"):
        delete_release(release=published)
    assert Publication.objects.count() == 2


def test_publish_leaves_out_identified_case_and_reports_count(hub, study, signed_in, run_command):
    add_identified_case(study)
    set_source_permission(study, "")
    assert "1 case or variant is left out" in run_command("publish", "pilot", "lab/pilot", "--format", "csv")
    assert "planted" in repr(hub.repos) and SURNAME not in repr(hub.repos)


def test_slug_with_name_is_replaced_and_earlier_files_are_still_recognized(hub, study, signed_in, run_command):
    study.slug = "zzexample-pilot"
    study.save()
    run_command("publish", study.slug, "lab/pilot", "--format", "csv")
    User.objects.create(email="pat.zzexample@example.org", is_operator=True)
    run_command("publish", study.slug, "lab/pilot", "--format", "jsonl")
    repository = hub.repos["lab/pilot"]
    assert "data/cases.csv" not in repository.files and "zzexample" not in repr(repository.commits[-1])

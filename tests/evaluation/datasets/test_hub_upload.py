import subprocess
import sys
import time

import pytest
from huggingface_hub import constants

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.hashing import hash_file
from annotation.parsers import hub_client
from evaluation.datasets.hub_upload import MANIFEST_PATH, UploadRequest, upload_release
from tests.support.fake_hub import OTHER_TOKEN, READ_TOKEN, WRITE_TOKEN, HubResponse, build_hub_error

REPOSITORY = "lab/pilot"
V1_FILES = {"README.md": b"# One", "data/cases.parquet": b"PAR1 one", "data/labels.parquet": b"PAR1 labels"}
V2_FILES = {"README.md": b"# Two", "data/cases.csv": b"case_id\n1\n"}


@pytest.fixture
def publish(hub, tmp_path_factory):
    def publish_files(files=V1_FILES, tag="v1", token=WRITE_TOKEN, **options):
        directory = tmp_path_factory.mktemp("release")
        (directory / "data").mkdir()
        for path, content in files.items():
            (directory / path).write_bytes(content)
        checksums = {path: hash_file(directory / path) for path in files}
        arguments = {"repository": REPOSITORY, "public": False, "study": "pilot"} | options
        return upload_release(UploadRequest(tag=tag, directory=directory, files=checksums, **arguments), token)

    return publish_files


@pytest.fixture
def sleep_durations(monkeypatch):
    durations = []
    monkeypatch.setattr(time, "sleep", durations.append)
    return durations


def get_release_files(repo, revision="main"):
    files = repo.get_commit(revision).files
    return {path: files[path] for path in files.keys() - {".gitattributes", MANIFEST_PATH}}


@pytest.mark.parametrize("public", [False, True])
def test_upload_creates_repository_with_one_tagged_commit(hub, publish, public):
    result = publish(public=public)
    repo = hub.repos[REPOSITORY]
    assert repo.private is not public
    assert get_release_files(repo) == V1_FILES
    assert [commit.title for commit in repo.commits] == ["initial commit", "Release v1 of pilot"]
    assert repo.tags == {"v1": result.commit}
    assert result.url == f"{hub.url}/datasets/lab/pilot/tree/v1"


@pytest.mark.parametrize(("private", "message"), [(False, "is public, and"), (True, "is private, and")])
def test_upload_rejects_visibility_mismatch(hub, publish, private, message):
    hub.add_repository(REPOSITORY, private=private)
    with pytest.raises(InvalidInputError, match=message):
        publish(public=private)
    assert hub.requests == [("GET", "info")]


def test_upload_rejects_concurrently_created_public_repository(hub, publish):
    hub.before["create"] = [lambda: hub.add_repository(REPOSITORY, private=False)]
    with pytest.raises(InvalidInputError, match="is public"):
        publish()
    assert get_release_files(hub.repos[REPOSITORY]) == hub.storage == {}


def test_upload_does_not_commit_after_repository_becomes_public(hub, publish):
    hub.after["put"] = [lambda: setattr(hub.repos[REPOSITORY], "private", False)]
    with pytest.raises(InvalidInputError, match="is public"):
        publish()
    assert get_release_files(hub.repos[REPOSITORY]) == {}


def test_upload_deletes_only_own_stale_files(hub, publish):
    publish()
    repo = hub.repos[REPOSITORY]
    foreign_files = {"LICENSE": b"theirs", "data/extra.parquet": b"theirs", "data/labels.parquet": b"edited"}
    repo.commit_changes(foreign_files)
    publish(V2_FILES, "v2")
    assert get_release_files(repo) == V2_FILES | foreign_files
    assert get_release_files(repo, "v1") == V1_FILES
    assert len(repo.commits) == 4


@pytest.mark.parametrize("scenario", ["stranger", "edited", "another study", "damaged record"])
def test_upload_replaces_foreign_readme_only_with_overwrite(hub, publish, scenario):
    if scenario == "stranger":
        hub.add_repository(REPOSITORY, {"README.md": b"# Theirs"})
    else:
        publish(study="other" if scenario == "another study" else "pilot")
    repo = hub.repos[REPOSITORY]
    repo.commit_changes(
        {"edited": {"README.md": b"# Cite us"}, "damaged record": {MANIFEST_PATH: b"[1"}}.get(scenario, {})
    )
    before = list(repo.commits)
    with pytest.raises(InvalidInputError, match="holds README.md, which .* --overwrite"):
        publish(V2_FILES, "v2")
    assert repo.commits == before
    publish(V2_FILES, "v2", overwrite=True)
    assert get_release_files(repo) == (V1_FILES | V2_FILES if scenario == "damaged record" else V2_FILES)


def test_upload_preserves_concurrently_written_readme(hub, publish):
    hub.before["commit"] = [lambda: hub.repos[REPOSITORY].commit_changes({"README.md": b"# Theirs"})]
    with pytest.raises(InvalidInputError, match="README.md"):
        publish()
    assert get_release_files(hub.repos[REPOSITORY]) == {"README.md": b"# Theirs"}


def test_upload_ignores_gitignore(hub, publish):
    repo = hub.add_repository(REPOSITORY, {".gitignore": b"data/*"})
    publish()
    assert get_release_files(repo) == V1_FILES | {".gitignore": b"data/*"}


def test_upload_is_idempotent_after_later_release(hub, publish):
    first = publish()
    publish(V2_FILES, "v2")
    assert publish() == first
    assert get_release_files(hub.repos[REPOSITORY]) == V2_FILES


def test_upload_never_moves_tag(hub, publish):
    publish()
    with pytest.raises(InvalidInputError, match="already has a tag v1"):
        publish(V2_FILES, overwrite=True)
    assert get_release_files(hub.repos[REPOSITORY]) == V1_FILES


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize(
    "route", ["info", "create", "tree", "commits", "refs", "preupload", "batch", "put", "commit", "tag"]
)
def test_upload_retries_transient_error_at_any_step_with_one_commit(hub, publish, sleep_durations, route, when):
    getattr(hub, when)[route] = [build_hub_error(429, "Slow down"), build_hub_error(503, "Busy")]
    publish()
    repo = hub.repos[REPOSITORY]
    assert (get_release_files(repo, "v1"), len(repo.commits)) == (V1_FILES, 2)
    assert sleep_durations


def test_upload_retries_proxy_error_page(hub, publish):
    hub.before["validate"] = [HubResponse(502, b"<html>Bad gateway</html>")]
    publish()
    assert get_release_files(hub.repos[REPOSITORY], "v1") == V1_FILES


def test_retry_tags_existing_untagged_commit(hub, publish):
    hub.before["tag"] = [build_hub_error(500, "Broken")] * 4
    with pytest.raises(InvalidInputError, match="answered 500: Broken. Try again later"):
        publish()
    repo = hub.repos[REPOSITORY]
    commit_id = repo.get_commit("main").id
    repo.commit_changes({"README.md": b"# Edited meanwhile"})
    publish()
    assert (repo.tags, len(repo.commits)) == ({"v1": commit_id}, 3)


@pytest.mark.parametrize("headers", [{"Retry-After": 42}, {"RateLimit": '"api";r=0;t=42'}])
def test_upload_honors_retry_delay_headers(hub, publish, sleep_durations, headers):
    hub.before["commit"] = [build_hub_error(429, "Slow down", headers=headers)]
    publish()
    assert sleep_durations == [42]


@pytest.mark.parametrize("route", ["commit", "put"])
def test_upload_fails_immediately_on_long_retry_delay(hub, publish, sleep_durations, route):
    hub.before[route] = [build_hub_error(429, "Slow down", headers={"Retry-After": 3600})]
    with pytest.raises(InvalidInputError, match="Try again in 60 minutes"):
        publish()
    assert sleep_durations == []


@pytest.mark.parametrize("route", ["info", "commit"])
def test_upload_times_out_on_unresponsive_hub(hub, publish, monkeypatch, route):
    monkeypatch.setattr(hub_client, "TIMEOUT_SECONDS", 0.2)
    hub.before[route] = [hub.simulate_timeout] * 4
    with pytest.raises(InvalidInputError, match="did not answer in time"):
        publish()


def test_upload_fails_in_offline_mode(hub, publish, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InvalidInputError, match="HF_HUB_OFFLINE"):
        publish()
    assert hub.requests == []


@pytest.mark.parametrize(
    ("token", "message"), [("hf_mistyped", "did not accept the token"), (READ_TOKEN, "rights"), (OTHER_TOKEN, "rights")]
)
def test_upload_does_not_retry_unauthorized_token(hub, publish, sleep_durations, token, message):
    with pytest.raises(InvalidInputError, match=message):
        publish(token=token)
    assert (hub.repos, sleep_durations) == ({}, [])


def test_upload_error_redacts_token(hub, publish):
    hub.before["commit"] = [build_hub_error(400, f"Bad header: Bearer {WRITE_TOKEN}")]
    with pytest.raises(InvalidInputError, match=r"Bearer \[token\]") as caught:
        publish()
    assert caught.value.__context__ is None


def test_hub_upload_does_not_import_django():
    check = "import sys, evaluation.datasets.hub_upload; sys.exit('django' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)

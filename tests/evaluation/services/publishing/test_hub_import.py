import pytest
from django.core.management import CommandError

from annotation.parsers import hub_download
from annotation.services.studies.lifecycle import create_study
from tests.support.factories import add_case, add_read
from tests.support.fake_hub import WRITE_TOKEN, build_hub_error

CASES = b"id,text,question,A,B,answer\nc1,A man has a fever. He is 40.,What next?,Rest,Cefazolin,B\n"


@pytest.fixture
def repo(hub, study):
    return hub.add_repository("lab/exam", {"test/set one.csv": CASES}, private=False)


def count_downloads(hub):
    return hub.requests.count(("GET", "resolve"))


def test_import_reads_revision_and_retries_transient_error(hub, repo, study, run_command):
    repo.tags["v1"] = repo.get_commit("main").id
    repo.commit_changes({"test/set one.csv": CASES.replace(b"c1", b"c2")})
    hub.before["info"] = [build_hub_error(503, "Busy")]
    run_command("import_cases", "pilot", "hf://datasets/lab/exam@v1/test/set one.csv")
    assert study.cases.get().external_id == "c1"
    run_command("import_cases", "pilot", "hf://datasets/lab/exam/test/set one.csv")
    assert study.cases.count() == 2


def test_import_uses_stored_token_for_private_dataset(hub, repo, run_command):
    repo.private, uri = True, "hf://datasets/lab/exam/test/set one.csv"
    with pytest.raises(CommandError, match="no dataset lab/exam, or it is private"):
        run_command("import_cases", "pilot", uri)
    (hub.home / "token").write_text(WRITE_TOKEN)
    assert "Imported 1 case" in run_command("import_cases", "pilot", uri)


def test_import_reports_gated_dataset(repo, run_command):
    repo.gated = True
    with pytest.raises(CommandError, match="is gated"):
        run_command("import_cases", "pilot", "hf://datasets/lab/exam/test/set one.csv")


def test_import_does_not_download_file_over_size_limit(hub, repo, run_command, monkeypatch):
    monkeypatch.setattr(hub_download, "MAX_FILE_BYTES", len(CASES) - 1)
    with pytest.raises(CommandError, match="Nothing was downloaded"):
        run_command("import_cases", "pilot", "hf://datasets/lab/exam/test/set one.csv")
    assert not count_downloads(hub)


@pytest.mark.parametrize(
    ("uri", "message"),
    [
        ("hf://datasets/lab/exam/other.csv", "has no file 'other.csv'"),
        ("hf://datasets/lab/exam@v9/test/set one.csv", "no branch, tag or commit 'v9'"),
        ("hf://datasets/lab/exam/test", "Name a file in it"),
        ("hf://datasets/lab/exam", "Name a file in it"),
        ("hf://datasets/lab/exam/../../cases.csv", "looks like"),
        ("hf://lab/exam/cases.csv", "looks like"),
        ("hf://datasets/lab", "looks like"),
    ],
)
def test_import_rejects_invalid_uri_with_one_line_error(hub, repo, run_command, uri, message):
    with pytest.raises(CommandError, match=message) as caught:
        run_command("import_cases", "pilot", uri)
    assert "\n" not in str(caught.value)
    assert not count_downloads(hub)


@pytest.mark.parametrize("path", ["", "/data/cases.parquet"])
def test_import_loads_published_release(hub, study, run_command, path):
    case = add_case(study, sentences=["Two. Sentences in one.", "Another."], source="open")
    for _ in range(3):
        add_read(case, ["high", "low"])
    study.sources.update_or_create(name="open", defaults={"may_be_republished": True, "licence": "cc0-1.0"})
    study.status = "closed"
    study.save()
    (hub.home / "token").write_text(WRITE_TOKEN)
    run_command("publish", "pilot", "lab/pilot")
    copy = create_study(slug="copy")
    for name in ("import_cases", "import_reads"):
        run_command(name, "copy", f"hf://datasets/lab/pilot@v1{path}")
    assert copy.cases.get().sentences == case.sentences
    assert copy.cases.get().consensus.relevant == [True, False]

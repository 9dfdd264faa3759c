import shutil
import zipfile
from dataclasses import replace

import pandas as pd
import pytest

import pertinent
from annotation.domain.release_schema import FORMATS, TABLES
from evaluation.services.releases.downloads import build_release_zip_response
from tests.evaluation.services.publishing.test_restricted_text import EARLIER_RELEASE
from tests.evaluation.services.releases.studies import create_built_release, create_marked_study
from tests.support.exports import read_table
from tests.support.factories import add_case, add_read


def assert_tables_equal(actual, expected):
    for table in TABLES:
        pd.testing.assert_frame_equal(getattr(actual, table.name), getattr(expected, table.name), check_exact=True)


@pytest.mark.parametrize("protocol", ["relevance", "triage"])
def test_formats_load_as_equal_frames_and_card_describes_study(db, protocol):
    study = create_marked_study(protocol)
    add_case(study, "007", ["NA", "=1+1", "'=2", "'quoted", 'Says "38.5 °C",\nthen stops.'], source="null")
    directories = [create_built_release(study, for_publishing=False, format=name).directory for name in FORMATS]
    expected, *others = map(pertinent.load_release, directories)
    for release in others:
        assert_tables_equal(release, expected)
    assert expected.sentences["text"].tolist() == [row["text"] for row in read_table(directories[0], "sentences")]
    assert (expected.protocol, expected.study.min_reads, expected.withheld) == (protocol, 2, {})

    (directories[0] / "study.json").unlink()
    card_study = pertinent.load_release(directories[0]).study
    if protocol != "relevance":
        card_study = replace(card_study, guide=study.guide, min_reads=2)
    assert card_study == expected.study


def test_zip_file_and_hub_tag_load_like_directory(db, hub, tmp_path):
    stored = create_built_release(create_marked_study(status="open"))
    expected = pertinent.load_release(stored.directory)
    assert list(expected.withheld) == ["text", "keys"]
    assert (expected.is_text_withheld.sum(), expected.is_key_withheld.sum()) == (4, 11)
    assert f"pertinent join_text {stored.directory} SOURCE OUT" in repr(expected)

    (tmp_path / "v1.zip").write_bytes(b"".join(build_release_zip_response(stored).streaming_content))
    files = {path: (stored.directory / path).read_bytes() for path in stored.checksums}
    repository = hub.add_repository("lab/pilot", files, private=False)
    repository.tags["v1"] = repository.get_commit("main").id
    repository.commit_changes({"study.json": b"{}"})
    for location in (tmp_path / "v1.zip", "hf://datasets/lab/pilot@v1"):
        release = pertinent.load_release(location)
        assert_tables_equal(release, expected)
        assert release.study == expected.study


def test_release_of_version_0_1_0_loads_with_later_columns():
    release = pertinent.load_release(EARLIER_RELEASE)
    study = release.study
    assert (study.slug, study.rule, study.min_reads, study.for_publishing) == ("pilot", "majority", 3, True)
    assert (len(release.cases), len(release.labels), len(release.figures)) == (7, 18, 0)
    assert set(release.sentences["kind"]) == {"text"} and list(release.withheld) == ["text"]
    for table in TABLES:
        assert list(getattr(release, table.name)) == [column.name for column in table.columns]


def test_consensus_settings_are_inferred_when_card_body_is_replaced(study, tmp_path):
    study.rule, study.min_reads = "mean", 2
    study.save()
    case = add_case(study, sentences=2)
    add_read(case, ["high", "low"])
    add_read(case, ["low", "irrelevant"])
    directory = create_built_release(study).directory
    (directory / "study.json").unlink()
    card = directory / "README.md"
    card.write_text(card.read_text().partition("\n# ")[0])
    inferred = pertinent.load_release(directory).study
    assert (inferred.rule, inferred.min_reads, inferred.for_publishing) == ("mean", 2, True)


@pytest.mark.parametrize(
    ("path", "content", "cause"),
    [
        ("data/labels.jsonl", None, "no data/labels.jsonl"),
        ("data/labels.jsonl", "{", "data/labels.jsonl is damaged"),
        ("data/labels.jsonl", '{"case_id": "1"}', "column variant"),
        ("data/cases.jsonl", None, "not a release"),
        ("study.json", '{"slug": 1}', "study.json is damaged"),
        ("README.md", None, "no README.md"),
    ],
)
def test_damaged_release_is_rejected_with_its_cause(tmp_path, path, content, cause):
    shutil.unpack_archive(EARLIER_RELEASE, tmp_path)
    (tmp_path / path).unlink(missing_ok=True)
    if content:
        (tmp_path / path).write_text(content)
    with pytest.raises(pertinent.InvalidInputError, match=cause):
        pertinent.load_release(tmp_path)


def test_invalid_locations_are_rejected(tmp_path, monkeypatch):
    (tmp_path / "text.zip").write_text("No archive")
    with zipfile.ZipFile(tmp_path / "two.zip", "w") as archive:
        for root in "ab":
            archive.writestr(f"{root}/data/cases.csv", "")
    for name, cause in {"absent": "does not exist", "text.zip": "not a zip file", "two.zip": "2 releases"}.items():
        with pytest.raises(pertinent.InvalidInputError, match=cause):
            pertinent.load_release(tmp_path / name)
    monkeypatch.setattr("annotation.parsers.hub_download.MAX_FILE_BYTES", 100)
    with pytest.raises(pertinent.InvalidInputError, match="unpacks to more than"):
        pertinent.load_release(EARLIER_RELEASE)

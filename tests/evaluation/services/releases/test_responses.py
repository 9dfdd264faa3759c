""" "I don't know" and responses to read questions, from a file through a release into another study."""

import pytest

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Read, Role
from annotation.parsers.release_reader import ReleaseReader
from annotation.services.imports.reads import import_reads
from annotation.services.imports.release_reads import import_exported_reads
from annotation.services.studies.lifecycle import create_study
from evaluation.services.removal.import_undo import find_import, undo_import
from tests.evaluation.services.releases.studies import set_source_permission
from tests.evaluation.services.reports.studies import get_report_statistics
from tests.support.api_client import ApiClient
from tests.support.exports import read_export_text, read_table
from tests.support.factories import add_case, add_member, add_read_question

_READS_CSV = """case_id,reader,answer,labels,Confidence,rationale,basis,seconds
c1,okafor,B,high low irrelevant,5,"=zzfirst, as okafor said
on rounds",Recall,10
c1,r2,B,high low low,2,zzsecond; call 617-555-0142,,20
c1,r3,B,high high low,3,,Reasoning,30
c1,r4,I don't know,,1,zzthird,,40
c2,r2,A,,4,zzrestricted,,50
c3,r2,idk,,,,,60
"""


def add_cases(study):
    for name, source in (("c1", "open"), ("c2", "closed"), ("c3", "open")):
        add_case(study, name, source=source)


def list_reads(study):
    reads = Read.objects.filter(case__study=study).order_by("answer_seconds")
    return list(reads.values_list("family", "state", "answers", "correct", "counted", "responses"))


@pytest.fixture(autouse=True)
def imported_reads(study, tmp_path):
    add_cases(study)
    set_source_permission(study, "open")
    for kind, name in (("confidence", None), ("text", "rationale"), ("choice", "basis")):
        add_read_question(study, kind, name)
    (tmp_path / "reads.csv").write_text(_READS_CSV)
    import_reads(study, tmp_path / "reads.csv")
    jobs.drain_queue(study)


@pytest.mark.parametrize("file_format", ["parquet", "csv", "jsonl"])
def test_team_export_imports_into_a_study_without_the_questions_and_is_undone(study, export, file_format):
    copy, release = create_study(slug="copy"), ReleaseReader(export(file_format), file_format)
    add_cases(copy)
    import_exported_reads(copy, release)
    assert list_reads(copy) == list_reads(study)
    assert import_exported_reads(copy, release).unchanged == 6
    assert set(copy.questionnaire.values_list("name", "kind", "retired")) == {
        (name, kind, True) for name, kind in study.questionnaire.values_list("name", "kind")
    }
    undo_import(record=find_import(copy, None))
    assert (list_reads(copy), copy.questionnaire.count()) == ([], 0)


def test_report_counts_dont_know_outside_accuracy(study):
    report = get_report_statistics(study)
    counts = {"total": 4, "dont_know": 2, "dont_know_by_variant": {}, "graded": 4, "correct": 3, "accuracy": 0.75}
    assert counts.items() <= report["reads"].items()
    assert (report["selection"]["unread"], report["selection"]["too_few_reads"]) == (0, 2)
    # The only consensus loses one of its three reads.
    settings = [row for row in report["alignment"]["sensitivity"] if row["without_low_confidence"]]
    assert [(row["min_reads"], row["cases"]) for row in settings] == [(3, 0), (2, 1)]


def test_published_export_withholds_only_free_text(export):
    directory = export(for_publishing=True, with_report=True)
    rows = {row["seconds"]: row for row in read_table(directory, "answers")}
    assert (rows[10]["confidence"], rows[40]["dont_know"], rows[40]["confidence"]) == (5, True, None)
    assert [(item["name"], item["value"]) for item in rows[10]["responses"]] == [
        ("basis", "Recall"),
        ("rationale", None),
    ]
    assert "zz" not in read_export_text(directory)


def test_included_free_text_is_redacted(study, export):
    with pytest.raises(InvalidInputError):
        export(for_publishing=True, with_free_text=True)
    study.status = "closed"
    study.save()
    text = read_export_text(export(for_publishing=True, with_free_text=True))
    markers = ("zzfirst", "zzsecond", "zzthird", "zzrestricted", "okafor")
    assert [marker for marker in markers if marker in text] == ["zzfirst", "zzthird"]


@pytest.mark.parametrize(("role", "is_allowed"), [(Role.ADMIN, True), (Role.RESEARCHER, False)])
def test_only_an_admin_includes_free_text(study, client, role, is_allowed):
    study.status = "closed"
    study.save()
    user = add_member(study, role)
    assert ApiClient(user).post("releases/", with_free_text=True).status_code == (201 if is_allowed else 403)
    client.force_login(user)
    fields = {"purpose": "publishing", "format": "csv", "sources": "open", "with_free_text": "on", "make": ""}
    client.post("/studies/pilot/releases/new/", fields)
    assert study.releases.get(format="csv").with_free_text == is_allowed

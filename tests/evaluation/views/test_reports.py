import csv
import io
import re
from xml.etree import ElementTree

import pytest
from django.core.management import call_command

from annotation import jobs
from annotation.jobs import result_cache
from annotation.models import Role
from annotation.services.studies.lifecycle import create_study, update_study
from evaluation.reports.document import Plot
from evaluation.services.reports import report_cache
from evaluation.services.reports.rendering import build_report_document
from harness.study_simulation import StudySimulation
from tests.evaluation.services.reports.studies import (
    add_consensus_case,
    add_result,
    get_report_statistics,
    parse_label_letters,
)
from tests.support.factories import add_case, add_member, add_read

_PAGE_PATHS = [
    "cases/",
    "report/",
    "report/progress/",
    "report.html",
    "report.json",
    "report/matched.svg",
    "report/matched.csv",
]


@pytest.fixture
def fetch(client, study):
    client.force_login(add_member(study, Role.RESEARCHER))
    return lambda path, **query: client.get(f"/studies/{study.slug}/{path}", query)


def list_case_names(response):
    return [case.external_id for case, *_ in response.context["rows"]]


def test_report_pages_require_staff_role(client, study):
    add_consensus_case(study)
    people = [(add_member(study, role), 403 if role == Role.PHYSICIAN else 200) for role in Role]
    for user, status in [*people, (add_member(create_study(slug="other"), Role.ADMIN), 404), (None, 302)]:
        client.force_login(user) if user else client.logout()
        assert {client.get(f"/studies/pilot/{path}").status_code for path in _PAGE_PATHS} == {status}


def test_pages_name_missing_data(fetch, study):
    assert "has no cases yet" in fetch("report/").text
    assert "has no cases yet" in fetch("cases/").text
    case = add_case(study)
    add_read(case, parse_label_letters("hii"))
    assert "A case needs 3 counted reads, and the whole study has 1" in fetch("report/").text
    assert fetch("report/matched.svg").status_code == 404
    add_consensus_case(study)
    page = fetch("report/").text
    assert "pertinent run_model pilot" in page
    assert "An interval needs 10 cases" in page


@pytest.mark.parametrize("protocol", ["triage", "rubric"])
def test_empty_unkeyed_study_has_report(db, protocol, capsys):
    call_command("report", create_study(slug="other", protocol=protocol).slug, "--full")
    assert "Nothing has been judged by two readers" in capsys.readouterr().out


def test_all_formats_show_same_statistics(fetch, study, capsys, tmp_path):
    StudySimulation(study, cases=30, models=2)
    call_command("report", study.slug, "--full", "--html", tmp_path / "report.html")
    page, saved_html, terminal_text = (
        fetch("report/").text,
        (tmp_path / "report.html").read_text("utf-8"),
        capsys.readouterr().out,
    )
    document = build_report_document(study, report_cache.get_or_build_report(study))
    assert len(document.sections) >= 18
    for slug, section in document.sections.items():
        if not isinstance(section.plot, Plot):
            continue
        value = section.plotted_rows[0].statistics[section.plot.dot.key]
        svg = " ".join(ElementTree.fromstring(fetch(f"report/{slug}.svg").text).itertext())
        table = list(csv.DictReader(io.StringIO(fetch(f"report/{slug}.csv").text)))
        assert str(value) in [row[section.plot.dot.key] for row in table]
        assert all(section.plot.formatter(value) in output for output in (page, saved_html, terminal_text, svg))
        assert all(
            "36 of 36 readers are simulated" in output
            for output in (page, saved_html, terminal_text, svg, table[0]["note"])
        )
    assert "Physicians" not in page
    assert not re.search(r"<script|<link|src=|url\(|href=\"[^#]", saved_html)


def test_imported_names_are_escaped_and_reader_emails_omitted(fetch, study, capsys):
    name = '=<b>"x"</b>&\x1b[2J'
    case = add_consensus_case(study, name="<b>id", model_written=True)
    add_result(case, context_scores=[3, 2, 1], model=name)
    add_result(add_case(study, "<b>id", variant=name), model=name)
    for path in ("report/", "cases/", "report.html", "report.json", "report/concordance.svg"):
        output = fetch(path).text
        assert "physician2@example.org" not in output
        assert path.endswith("json") or ("<b>" not in output and "model-written" in output)
    assert '=<b>"x"</b>&' in "".join(ElementTree.fromstring(fetch("report/concordance.svg").text).itertext())
    assert list(csv.reader(io.StringIO(fetch("report/concordance.csv").text)))[1][1].startswith("'=")
    call_command("report", study.slug, "--full")
    assert "\x1b" not in capsys.readouterr().out


def test_report_is_rebuilt_only_after_data_changes(study):
    case = add_consensus_case(study)
    changes = [
        lambda: add_case(study),
        lambda: add_read(case, answer="A"),
        lambda: add_result(case),
        lambda: study.model_runs.update(name="renamed"),
        lambda: study.model_runs.all().delete(),
        lambda: update_study(study=study, rule="mean"),
    ]
    for change in changes:
        before = report_cache.get_or_build_report(study)
        assert report_cache.get_or_build_report(study) == before
        change()
        assert get_report_statistics(study) != before.content


def test_large_study_serves_stale_report_and_enqueues_job(fetch, study, monkeypatch):
    monkeypatch.setattr(report_cache, "MAX_INLINE_BUILD_SIZE", 0)
    add_result(add_consensus_case(study), context_scores=[3, 2, 1])
    assert all("being built" in fetch(path).text for path in ("report/", "cases/"))
    assert (report_cache.REPORT_CACHE.filter_pending_jobs(study).count(), fetch("report/progress/").status_code) == (
        1,
        204,
    )
    report_cache.REPORT_CACHE.filter_pending_jobs(study).update(error="The disk is full.")
    assert "The disk is full." in fetch("report/progress/").text
    jobs.drain_queue(study)
    assert fetch("report/progress/").headers["HX-Refresh"] == "true"
    assert "being built" not in fetch("report/").text

    add_case(study)
    assert all("Out of date" in fetch(path).text for path in ("report/", "cases/"))
    assert fetch("report.json").json()["cases"] == 2
    assert "Out of date" not in fetch("report/").text


def test_case_browser_sorts_by_distance_and_filters_other_evidence(fetch, study):
    add_case(study, "unread", sentences=["A rare zebra."])
    scored = {"near": ("B", [4, 3, 2, 1]), "wrong": ("A", [1, 3, 3, 3]), "lucky": ("B", [1, 2, 3, 4])}
    for name, (answer, scores) in scored.items():
        add_result(add_consensus_case(study, "hhii", name), answer, context_scores=scores)
    add_result(study.cases.get(external_id="wrong"), model="other", self_reports=parse_label_letters("hhii"))
    assert list_case_names(fetch("cases/")) == ["unread", "near", "wrong", "lucky"]
    assert list_case_names(fetch("cases/", sort="far")) == ["lucky", "wrong", "near", "unread"]
    assert list_case_names(fetch("cases/", sort="near", judge="other:self_report"))[0] == "wrong"
    assert list_case_names(fetch("cases/", other_evidence="on")) == ["lucky"]
    assert list_case_names(fetch("cases/", q="ZEBRA")) == list_case_names(fetch("cases/", state="open")) == ["unread"]
    assert f"/studies/pilot/cases/{study.cases.get(external_id='lucky').pk}/" in fetch("cases/", q="luck").text


def test_case_browser_paginates_and_rejects_invalid_filters(fetch, study):
    for _ in range(51):
        add_case(study)
    assert "?q=c&amp;page=2" in fetch("cases/", q="c").text
    assert list_case_names(fetch("cases/", page="2")) == list_case_names(fetch("cases/", page="999")) == ["c51"]
    for query in ({"judge": "gone"}, {"variant": "gone"}, {"sort": "up"}, {"q": "x" * 201}):
        assert "errorlist" in fetch("cases/", **query).text


def test_cached_report_from_other_code_version_is_ignored(study, monkeypatch):
    report_cache.build_report(study)
    fingerprint = report_cache.compute_report_fingerprint(study)
    assert report_cache.REPORT_CACHE.load(study, fingerprint).is_current
    monkeypatch.setattr(result_cache, "get_code_version", lambda packages: "another version")
    assert report_cache.REPORT_CACHE.load(study, fingerprint) is None

import io
import json
import re
import zipfile
from html import unescape
from urllib.parse import unquote

import pytest
from django.core.management import CommandError, call_command
from django.db.models import F

from annotation import jobs
from annotation.jobs import result_cache
from annotation.models import Cohort, Read, Role
from annotation.services.studies.lifecycle import create_study, get_or_create_cohort
from evaluation.services.reports import disagreement_cache, report_cache
from evaluation.statistics.filters import ReportFilter
from harness.study_simulation import StudySimulation
from tests.evaluation.services.reports.studies import add_consensus_case, add_result, parse_label_letters
from tests.support.api_client import ApiClient
from tests.support.factories import add_case, add_member, add_read, add_reader


@pytest.fixture
def fetch(client, study):
    client.force_login(add_member(study, Role.RESEARCHER))
    return lambda path, **query: client.get(f"/studies/{study.slug}/{path}", query or None)


@pytest.fixture
def two_sources(study):
    for source in ("a&b", "c"):
        case = add_consensus_case(study, source=source)
        add_result(case, context_scores=[3, 2, 1])
        add_result(case, model="other")


def get_statistics(study, **fields):
    content = disagreement_cache.get_or_build_disagreement_report(study, ReportFilter(**fields)).content
    return {key: value for key, value in content.items() if key != "filters"}


def test_filtered_report_equals_report_of_reduced_study(study):
    StudySimulation(study, cases=40, models=2)
    study.cases.filter(variant__in=("relevant", "irrelevant", "random")).update(retired=True)
    sources = ("case reports", "exam bank")
    filtered = get_statistics(study, source=sources, model=("model-2",), cohort=("trainees",), rule="mean", min_reads=1)

    other_families = list(
        study.cases.filter(variant="").exclude(source__in=sources).values_list("external_id", flat=True)
    )
    study.cases.filter(external_id__in=other_families).update(retired=True, revision=F("revision") + 1)
    study.model_runs.exclude(name="model-2").delete()
    Read.objects.exclude(cohort__name="trainees").delete()
    study.rule, study.min_reads = "mean", 1
    study.save(update_fields=["rule", "min_reads"])
    assert filtered == get_statistics(study)
    assert 10 < filtered["alignment"]["cases"] < 30


def test_other_rule_keeps_pruned_variants_current(study):
    StudySimulation(study, cases=4, models=1)
    content = report_cache.get_or_build_report(study, ReportFilter(rule="mean", min_reads=4)).content
    assert (content["consensus"]["cases"], content["variant_cases"]["relevant"]["stale"]) == (0, 0)


def test_compared_cohort_alone_forms_consensus(study):
    Cohort.objects.filter(pk=get_or_create_cohort(study, "students").pk).update(role="compared", read_target=1)
    case = add_consensus_case(study, "hii")
    add_read(case, parse_label_letters("hhi"), reader=add_reader(study, "students"))
    for cohorts, expected in {("students",): 2, ("physicians", "students"): 1}.items():
        content = report_cache.get_or_build_report(study, ReportFilter(cohort=cohorts, min_reads=1)).content
        assert content["consensus"]["relevant_sentences"] == expected


def test_cohort_filter_reveals_no_specialty(study):
    cases = [add_case(study) for _ in range(12)]
    for specialty in ("Nephrology", "Urology"):
        reader = add_reader(study, "pair")
        study.readers.filter(pk=reader.pk).update(specialty=specialty)
        for case in cases:
            add_read(case, parse_label_letters("hhi"), reader=reader)
    assert "nephrology" in json.dumps(get_statistics(study)).lower()
    assert "nephrology" not in json.dumps(get_statistics(study, cohort=("pair",))).lower()


def test_every_link_and_download_carries_and_states_filter(fetch, study, two_sources):
    page = fetch("report/", source="a&b", model="m", rule="mean")
    statement = page.context["document"].filter_description
    assert all(value in statement for value in ("a&b", "“m”", "mean"))
    links = [unescape(link) for link in re.findall(r'href="/studies/pilot/((?:report|cases/\?)[^"]*)', page.text)]
    # The study's own tab, and the link that clears the filter.
    links = [link for link in links if link != "report/"]
    assert len(links) > 10 and all("source=a&b" in unquote(unquote(link)) for link in links)
    for name in ("report.html", "report/concordance.svg", "report/concordance.csv", "report/disagreement/", "cases/"):
        assert statement in unescape(fetch(next(link for link in links if link.startswith(name))).text)
    assert len(fetch("cases/", report="source=c").context["rows"]) == 1
    assert (fetch("report.json").json()["cases"], study.rule) == (2, "majority")


def test_page_api_and_command_give_same_filtered_report(fetch, study, two_sources, capsys):
    api = ApiClient(add_member(study, Role.RESEARCHER))
    call_command("report", "pilot", "--json", "--source", "c", "--min-reads", "2", "--rule", "majority")
    content = json.loads(capsys.readouterr().out)
    assert (content["filters"], content["cases"], content["min_reads"]) == ({"source": ["c"], "min_reads": 2}, 1, 2)
    assert content == api.get("report/", source="c", min_reads=2).json()
    assert content == fetch("report.json", source=["c", "c"], min_reads=2, rule="").json()
    archive = zipfile.ZipFile(io.BytesIO(api.get("report/latex/", source="c").getvalue()))
    assert b"``c''" in archive.read("report/tables/concordance.tex")


def test_invalid_filter_is_refused_with_valid_values(fetch, study, two_sources):
    api = ApiClient(add_member(study, Role.RESEARCHER))
    for name, valid in {"source": "a&b", "model": "other", "cohort": "physicians", "rule": "mean"}.items():
        for response in (
            fetch("report/", **{name: "x"}),
            fetch("report.zip", **{name: "x"}),
            api.get("report/", **{name: "x"}),
        ):
            assert response.status_code == 400 and f"'{valid}'" in unescape(response.text)
    for query in ({"min_reads": 0}, {"min_reads": "x"}, {"source": "\0"}):
        assert fetch("report/", **query).status_code == api.get("report/", **query).status_code == 400
    with pytest.raises(CommandError, match="'other'"):
        call_command("report", "pilot", "--model", "x")
    with pytest.raises(CommandError, match="relevance"):
        call_command("report", create_study(slug="t", protocol="triage").slug, "--rule", "mean")


def test_large_study_builds_each_filter_by_its_own_job(fetch, study, two_sources, monkeypatch):
    monkeypatch.setattr(report_cache, "MAX_INLINE_BUILD_SIZE", 0)
    for query in ({"source": "c"}, {"source": "c"}, {}):
        assert fetch("report/", **query).context["report"] is None
    assert study.jobs.count() == 2
    assert [fetch("report/progress/", report=query).status_code for query in ("source=c", "model=m")] == [204, 200]
    jobs.drain_queue(study)
    assert [fetch("report/", **query).context["report"].content["cases"] for query in ({"source": "c"}, {})] == [1, 2]


def test_filtered_entries_evict_only_each_other(study, monkeypatch):
    monkeypatch.setattr(result_cache, "MAX_QUERY_ENTRY_COUNT", 1)
    add_case(study)
    filters = [ReportFilter(), ReportFilter(min_reads=1), ReportFilter(min_reads=2)]
    for report_filter in filters:
        report_cache.build_report(study, report_filter)
    entries = [report_cache.REPORT_CACHE.for_query(report_filter.query).load(study) for report_filter in filters]
    assert [entry and entry.content["min_reads"] for entry in entries] == [3, None, 2]

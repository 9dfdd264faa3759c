import pytest
from django.urls import reverse

from annotation.domain import release_schema
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Consensus
from annotation.services.assignment import claims
from annotation.services.moderation.exclusions import exclude_reader
from annotation.services.moderation.ties import request_tie_break_reads, send_ties_to_adjudicators
from evaluation.datasets import rows
from evaluation.datasets.redaction import ExportRedactor
from evaluation.services.releases import case_batches
from evaluation.services.releases.export_options import ExportOptions
from tests.annotation.services.moderation.reading import get_consensus_relevance, read_next_case
from tests.evaluation.services.reports.studies import get_report_statistics
from tests.support.factories import add_case, add_reader
from tests.support.physician_client import PhysicianTestClient


def add_tied_case(study):
    """Add a case whose second sentence has one vote for each label."""
    case = add_case(study)
    for letters in ("hhi", "hli", "hii"):
        read_next_case(study, "B", letters)
    return case


@pytest.fixture
def adjudicators(study):
    return study.cohorts.create(name="judges", role="adjudicating", read_target=1, selection="none")


def export_sentence_rows(study):
    names = [column.name for column in release_schema.SENTENCES_TABLE.columns]
    (batch,) = case_batches.iter_export_case_batches(study, ExportOptions())
    tables = rows.build_export_table_rows(batch, study.question_names, ExportRedactor())
    return [dict(zip(names, row, strict=True)) for row in tables["sentences"]]


@pytest.mark.parametrize("rule", ["majority", "mean"])
def test_ruling_overrides_votes_in_consensus_page_report_and_export(study, admin_client, adjudicators, rule):
    study.rule = rule
    study.save()
    case = add_tied_case(study)
    assert get_consensus_relevance(case) == [True, False, False]
    admin_client.post(reverse("moderate_case", args=["pilot", case.pk, "ties"]), {"way": f"cohort:{adjudicators.pk}"})
    adjudicator = PhysicianTestClient(add_reader(study, "judges"))
    adjudicator.get()
    labelling_page = adjudicator.post("answer", answer="B").text
    assert 'name="s2"' in labelling_page and 'name="s1"' not in labelling_page and "Finding 1" in labelling_page
    adjudicator.post("submit", s2="high")

    expected_relevance = [True, True, False]
    assert get_consensus_relevance(case) == expected_relevance
    assert Consensus.objects.values_list("reads", "ties").get() == (3, [])
    page = admin_client.get(reverse("case", args=["pilot", case.pk]))
    assert [row["relevant"] for row in page.context["rows"]] == expected_relevance and "high, adjudicated" in page.text
    assert get_report_statistics(study)["consensus"]["relevant_sentences"] == 2
    sentences = export_sentence_rows(study)
    assert [row["relevant"] for row in sentences] == expected_relevance
    assert [row["adjudicated"] for row in sentences] == [False, True, False]
    assert (sentences[1]["label"], sentences[1]["votes_high"]) == ("high", 1)

    exclude_reader(reader=adjudicator.reader)
    assert get_consensus_relevance(case) == [True, False, False]


def test_resolve_all_ties_sends_each_case_once(study, admin_client, adjudicators):
    add_tied_case(study), add_tied_case(study), add_case(study)
    assert "2 cases have ties" in admin_client.get(reverse("ties", args=["pilot"])).text
    admin_client.post(reverse("resolve_all_ties", args=["pilot"]), {"way": f"cohort:{adjudicators.pk}"})
    assert list(adjudicators.offers.values_list("positions", "target")) == [([2], 1)] * 2
    with pytest.raises(InvalidInputError, match="already"):
        send_ties_to_adjudicators(study=study, cohort=adjudicators)


def test_request_extra_reads_adds_one_read_until_majority(study):
    case = add_tied_case(study)
    for _ in range(2):
        assert request_tie_break_reads(study=study) == 1
        with pytest.raises(InvalidInputError, match="already"):
            request_tie_break_reads(study=study, case=case)
        read_next_case(study, "B", "hhi")
        assert claims.get_or_claim_read(add_reader(study)) is None
    assert Consensus.objects.values_list("reads", "ties", "relevant").get() == (5, [], [True, True, False])


def test_compared_cohort_is_in_alignment_but_not_in_consensus(study):
    study.cohorts.create(name="board", role="compared", read_target=3)
    case = add_case(study)
    for _ in range(3):
        read_next_case(study, "B", "iih", add_reader(study, "board"))
    assert get_consensus_relevance(case) is None
    for _ in range(3):
        read_next_case(study, "B", "hii")
    assert Consensus.objects.values_list("reads", "relevant").get() == (3, [True, False, False])
    compared = get_report_statistics(study)["alignment"]["cohorts"]["physicians"]["board"]
    assert (compared["cases"], compared["concordance"]) == (1, 0)

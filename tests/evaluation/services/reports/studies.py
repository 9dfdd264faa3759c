"""Helpers for small studies whose statistics can be computed by hand."""

from annotation.domain.labels import HIGH, IRRELEVANT, LOW
from annotation.services.consensus import offers
from evaluation.services.reports import report_cache
from tests.support.factories import add_case, add_read

LETTERS = {"h": HIGH, "l": LOW, "i": IRRELEVANT}


def parse_label_letters(letters):
    return [LETTERS[letter] for letter in letters]


def add_consensus_case(study, letters="hii", name=None, **fields):
    """Add a case with three identical reads."""
    case = add_case(study, name, **{"sentences": len(letters)} | fields)
    for _ in range(3):
        add_read(case, parse_label_letters(letters))
    return case


def add_result(case, answer="B", *, model="m", **fields):
    run, _ = case.study.model_runs.get_or_create(name=model, model=model, backend="imported")
    run.results.create(case=case, question="answer", answer=answer, **{"status": "ok"} | fields)
    offers.increment_revisions([case.pk])


def get_report_statistics(study):
    return report_cache.get_or_build_report(study).content

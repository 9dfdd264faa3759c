"""The report of a release, against that of its study."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from bs4 import BeautifulSoup

import pertinent
from annotation.domain.protocols import PROTOCOLS
from annotation.models import Read, Reader
from annotation.services.consensus import aggregation
from evaluation.datasets.model_results import ModelResults
from evaluation.inference.repeats import vote_on_repeats
from tests.evaluation.services.publishing.test_restricted_text import EARLIER_RELEASE
from tests.evaluation.services.releases.studies import create_built_release, create_marked_study
from tests.evaluation.services.reports.studies import add_consensus_case, add_result, parse_label_letters
from tests.evaluation.services.reports.test_expected import run_command_line
from tests.support.factories import add_case, add_read, add_reader

MARKUP = '<script>alert("x")</script><img src=x>'
FIGURE = {"sha256": "0" * 64, "media_type": "image/png", "width": 1, "height": 1, "byte_count": 1, "position": 2}


def flatten_values(value, path=()):
    if not (isinstance(value, dict | list) and value):
        return {path: value if isinstance(value, int | float) else repr(value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {leaf: item for key, child in items for leaf, item in flatten_values(child, (*path, key)).items()}


def assert_reports_equal(actual, expected):
    # Reads are summed in another order, which can change the last rounded digit.
    assert flatten_values(actual) == pytest.approx(flatten_values(expected), abs=1.1e-4)


def load_study_release(study, **options):
    return pertinent.load_release(create_built_release(study, **{"for_publishing": False} | options).directory)


def compute_study_report(study, flags=""):
    return json.loads(run_command_line(f"report {study.slug} --json {flags}"))


def split_results(release, name):
    """Return `release` without its variants and models, and those as the results of the model `name`."""
    names = ("cases", "sentences", "model_answers", "model_sentences")
    is_kept = {key: (getattr(release, key)["variant"] == "") & (key in names[:2]) for key in names}
    results = {key: getattr(release, key)[~mask] for key, mask in is_kept.items()}
    kept = {key: getattr(release, key)[mask] for key, mask in is_kept.items()}
    return (
        replace(release, study=replace(release.study, runs={}), **kept),
        ModelResults(name=name, **release.study.runs[name], **results),
    )


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_team_export_gives_report_of_its_study(db, protocol):
    study = create_marked_study(protocol)
    Reader.objects.update(specialty="")
    for index, case in enumerate(study.cases.all()):
        case.metadata = {"prompt_id": f"p{index // 2}"}
        case.reference = {} if study.is_relevance or case.variant else {study.question_names[0]: "yes"}
        case.save()
    release = load_study_release(study)
    assert_reports_equal(pertinent.compute_report(release).to_dict(), compute_study_report(study))
    if protocol == "relevance":
        report = pertinent.compute_report(release, source="open", cohort=["zzinternal clinic"]).to_dict()
        assert_reports_equal(report, compute_study_report(study, "--source open --cohort 'zzinternal clinic'"))


def test_team_export_carries_rulings_wrong_labels_confidence_repeats_and_omitted_figures(study, monkeypatch):
    monkeypatch.setattr("evaluation.services.releases.writer.load_figure_content", lambda figure: b"\x89PNG")
    tied = add_case(study, sentences=["A fever.", "- Rash", "- Cough"])
    add_read(tied, parse_label_letters("hil"), responses={"confidence": "1"})
    add_read(tied, parse_label_letters("ihl"), responses={"confidence": "5"})
    add_read(tied, parse_label_letters("hhi"), answer="A", imported=True)
    readers = [add_reader(study) for _ in range(3)]
    for _ in range(4):
        rated = add_case(study)
        for reader, letters, confidence in zip(readers, ("hhi", "hih", "hii"), "145", strict=True):
            add_read(rated, parse_label_letters(letters), reader=reader, responses={"confidence": confidence})
    Read.objects.filter(pk=add_read(tied, answer="A").pk).update(state="dont_know", answers={}, correct=None)
    study.cohorts.create(name="seniors", role="adjudicating", read_target=1)
    add_read(tied, ["high", None, None], reader=add_reader(study, "seniors"), purpose="adjudication")
    add_read(add_consensus_case(study), [None] * 3, imported=True)
    illustrated = add_consensus_case(study, "hli", figures=[FIGURE])
    repeats = [{"repeat": n, "status": "ok", "reply": "", "answer": answer} for n, answer in enumerate("AB", 1)]
    scores = {"context_scores": [1.0, 0.5, 0.0], "context_score_se": [9.0, 9.0, 9.0], "perplexities": [2.0, 3.0, 4.0]}
    add_result(tied, repeats=repeats, **vote_on_repeats(repeats), **scores)
    add_result(illustrated, **scores)
    add_result(illustrated, "", model="other", status="unanswered", self_reports=["high", None, "low"])
    study.model_runs.filter(name="m").update(backend="served", provenance={"score_method": "answer_frequency"})
    aggregation.refresh_cases_after_reads(study, [tied.pk])

    report = pertinent.compute_report(load_study_release(study), rule="mean", min_reads=2).to_dict()
    assert_reports_equal(report, compute_study_report(study, "--rule mean --min-reads 2"))
    assert (report["omitted_figure_cases"], report["reads"]["dont_know"]) == ({"m": 1, "other": 1}, 1)
    assert any(row["with_wrong_answers"] for row in report["alignment"]["sensitivity"])


def test_results_give_report_of_release_that_has_them(study):
    for letters in ("hii", "ihi"):
        case = add_consensus_case(study, letters)
        add_result(case, context_scores=[3, 2, 1])
        add_result(add_case(study, case.external_id, 1, variant="relevant"), "A")
    whole = load_study_release(study)
    release, results = split_results(whole, "m")
    expected = pertinent.compute_report(whole).to_dict()
    assert pertinent.compute_report(release, results).to_dict() == expected
    assert expected["variants"]["relevant"]["answer"]["models"]["m"]["flip_rate"] == 1
    assert list(release.add_results([results, results]).study.runs) == ["m", "m (new)"]

    with pytest.raises(pertinent.InvalidInputError, match="case 'c1'"):
        pertinent.compute_report(replace(release, cases=release.cases[1:]), results)
    with pytest.raises(pertinent.InvalidInputError, match="another text"):
        pertinent.compute_report(replace(whole, cases=whole.cases.assign(text="Other")), results)
    with pytest.raises(pertinent.InvalidInputError, match="'m'"):
        pertinent.compute_report(whole, model="unknown")


@pytest.mark.parametrize("protocol", ["relevance", "rubric"])
def test_published_report_states_what_is_withheld(db, protocol):
    study = create_marked_study(protocol, status="open")
    release = load_study_release(study, for_publishing=True)
    report = pertinent.compute_report(release)
    content, expected = report.to_dict(), compute_study_report(study)
    assert list(content["withheld"]) == ["text", *["answers", "keys"] * study.is_relevance, "readers"]
    assert_reports_equal(content["agreement"], expected["agreement"])
    assert content["withheld"]["text"] in report.document.disclosure
    if study.is_relevance:
        assert_reports_equal(content["consensus"], expected["consensus"])
        (model,) = content["answers"]["answer"]["models"].values()
        assert (model["accuracy"], model["unparsed"], content["reads"]["correct"]) == (None, 0, None)
        assert model["accuracy_reason"] == content["reads"]["accuracy_reason"] == content["reads"]["correct_reason"]


def test_answers_to_cases_without_keys_are_not_graded(study):
    add_result(add_consensus_case(study))
    _, results = split_results(load_study_release(study), "m")
    report = pertinent.compute_report(load_study_release(study, for_publishing=True), results).to_dict()
    assert report["answers"]["answer"]["models"]["m (new)"]["accuracy"] is None


def test_notebook_html_escapes_text_and_shades_by_score(study):
    study.title = MARKUP
    study.save()
    case = add_consensus_case(study, name=MARKUP, sentences=[MARKUP, "B.", "C."], source=MARKUP, question=MARKUP)
    add_result(case, model=MARKUP, context_scores=[2, -1, None])
    add_result(case, model="later", context_scores=[0, 0, 0])
    release = load_study_release(study)
    report, scored_case = pertinent.compute_report(release), release.get_case(MARKUP, model=MARKUP)
    for item in (report, report.sections["concordance"], scored_case):
        page = BeautifulSoup(item._repr_html_(), "html.parser")
        assert MARKUP in page.text and not page.select("script, img") and page.table
        assert bool(page.svg) == (item is not scored_case)
    assert [cell.get("style", "")[-6:-1] for cell in page.select(".unit")] == ["0.500", "0.250", ""]
    assert [cell.contents[0] for cell in page.select("td.left")] == ["high", "irrelevant", "irrelevant"]
    assert list(release.get_case(MARKUP).scores) == ["later", MARKUP]
    table = report.sections["concordance"].table
    assert table["concordance"][table["name"].str.startswith("later")].tolist() == pytest.approx([1 / 3], abs=1e-4)


def test_api_imports_nothing_until_used_and_never_django():
    script = """
import sys, pertinent
assert not {"pandas", "annotation", "evaluation"} & set(sys.modules)
release = pertinent.load_release(sys.argv[1])
report = pertinent.compute_report(release)
assert report.to_html() and str(report) and release.get_case(release.cases["case_id"][0])._repr_html_()
assert all(getattr(pertinent, name) for name in pertinent.__all__)
assert not {"django", "celery", "torch"} & set(sys.modules)
print(report.to_dict()["consensus"]["relevant_sentences"])
"""
    output = subprocess.run([sys.executable, "-c", script, EARLIER_RELEASE], capture_output=True, text=True)
    assert output.stdout == "4\n", output.stderr

import pytest

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.services.assignment import claims
from annotation.services.imports.cases import import_cases
from annotation.services.participants.cohorts import save_cohort
from annotation.services.studies.lifecycle import get_or_create_cohort
from evaluation.services.variants.review import approve_variants, reject_variants, update_variant_text
from evaluation.services.variants.second_round import open_round
from tests.evaluation.services.reports.studies import get_report_statistics
from tests.evaluation.services.variants.triage_studies import (
    MESSAGE,
    add_triage_case,
    generate_model_variants,
    rewrite_hesitantly,
    submit_next_answer,
)
from tests.support.factories import add_case, add_reader
from tests.support.model_endpoint import start_fake_model_run

REVIEW_URL = "/studies/triage/variants/review/?variant=uncertain"
DECISION_URL = "/studies/triage/variants/review/decide/?variant=uncertain"


@pytest.fixture
def variants(triage, server):
    """Three rewrites, of which the last has changed a dose."""
    for text in (MESSAGE, MESSAGE, "I take 5 mg of <b>warfarin</b>."):
        add_triage_case(triage, text)
    return generate_model_variants(
        triage, server, reply=lambda prompt: rewrite_hesitantly(prompt).replace(" 5 mg", " 50 mg")
    )


def list_review_states(cases):
    return list(cases.values_list("review", flat=True))


def collect_read_variant_ids(study, cohort=None, reader_count=7):
    case_ids = []
    for reader in (add_reader(study, cohort) for _ in range(reader_count)):
        while read := submit_next_answer(reader):
            case_ids += [read.case_id] if read.case.variant not in ("", "repeat") else []
    return set(case_ids)


def test_unapproved_variant_is_hidden_from_readers_models_and_report(triage, variants):
    first, second, _ = variants
    save_cohort(study=triage, name="own", read_target=1)
    run = start_fake_model_run(triage)
    assert collect_read_variant_ids(triage, reader_count=4) == collect_read_variant_ids(triage, "own", 2) == set()
    assert not run.results.filter(case__in=variants).exists() and get_report_statistics(triage)["variants"] == {}
    approve_variants(study=triage, cases=variants.filter(pk=first.pk))
    reject_variants(study=triage, cases=variants.filter(pk=second.pk))
    assert collect_read_variant_ids(triage, reader_count=1) == collect_read_variant_ids(triage, "own", 1) == {first.pk}
    assert set(run.results.filter(case__in=variants).values_list("case_id", flat=True)) == {first.pk}


def test_second_round_opens_only_approved_variants(study, server):
    add_case(study), add_case(study)
    variants = generate_model_variants(study, server)
    arguments = {
        "study": study,
        "variant": "uncertain",
        "cohort": get_or_create_cohort(study, "second"),
        "read_target": 1,
    }
    with pytest.raises(InvalidInputError, match="Review them first"):
        open_round(**arguments)
    approve_variants(study=study, cases=variants.filter(external_id="c1"))
    assert open_round(**arguments).unreviewed_count == 1
    readers = [add_reader(study, "second") for _ in range(2)]
    assert {(read.family, read.case.variant) for read in map(submit_next_answer, readers)} == {
        ("c1", "uncertain"),
        ("c1", "repeat"),
    }


def test_review_page_shows_findings_diff_and_writer(triage_admin, variants):
    page = triage_admin.get(REVIEW_URL).text
    assert "Dose lost: “5 mg”" in page and "<del>5" in page and "<ins>50" in page
    assert "Written by fake-model" in page and "<b>warfarin" not in page


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"approve": "clean"}, "approved approved pending"),
        ({"approve": "pending"}, "approved approved approved"),
        ({"reject": "pending"}, "rejected rejected rejected"),
        ({"approve": "ticked"}, "approved pending approved"),
        ({"reject": "ticked"}, "rejected pending rejected"),
        ({"approve": "nonsense"}, "pending pending pending"),
        ({}, "pending pending pending"),
    ],
)
def test_bulk_decision_updates_selected_variants(triage_admin, variants, form, expected):
    first, _, last = variants
    triage_admin.post(DECISION_URL, form | {"newest": last.pk, "case": [first.pk, last.pk]})
    assert list_review_states(variants) == expected.split()


def test_approve_all_skips_variants_newer_than_page(triage_admin, variants):
    triage_admin.post(DECISION_URL, {"approve": "pending", "newest": variants[0].pk})
    assert list_review_states(variants) == ["approved", "pending", "pending"]


def test_edit_revalidates_records_and_approves_variant(triage_admin, variants):
    url = f"/studies/triage/variants/{variants.last().pk}/edit/"
    assert "required" in triage_admin.post(url, {"script": " "}).text
    triage_admin.post(url, {"script": "Um.\r\nI take 5 mg of warfarin."})
    case = variants.last()
    assert (case.review, case.sentences) == ("approved", ["Um.", "I take 5 mg of warfarin."])
    assert case.derivation["edited"] and not case.rewrite_check.flagged and case.offers.exists()


def test_edit_requeues_model_results(triage, server, variants):
    run, case = start_fake_model_run(triage, limit=0), variants[0]
    approve_variants(study=triage, cases=variants.filter(pk=case.pk))
    jobs.drain_queue(triage, jobs.INFERENCE_QUEUE)
    update_variant_text(case=case, text=f"Hm. {MESSAGE}")
    assert list(run.results.filter(case=case).values_list("status", flat=True)) == ["pending"] * 3


def test_claimed_variant_cannot_be_edited_or_rejected(triage, variants):
    approve_variants(study=triage, cases=variants)
    triage.offers.filter(variant="").delete()
    case = claims.get_or_claim_read(add_reader(triage)).case
    with pytest.raises(InvalidInputError, match="has this case open"):
        update_variant_text(case=case, text="Other words.")
    with pytest.raises(InvalidInputError, match="has this case open"):
        reject_variants(study=triage, cases=variants)
    assert list_review_states(variants) == ["approved"] * 3


def test_rejected_variant_is_withdrawn_and_can_be_approved_again(triage, variants):
    run = start_fake_model_run(triage, limit=0)
    approve_variants(study=triage, cases=variants)
    reject_variants(study=triage, cases=variants)
    assert not triage.offers.filter(case__in=variants).exists() and not run.results.exists()
    approve_variants(study=triage, cases=variants)
    assert triage.offers.filter(case__in=variants, state="open").count() == 3


def test_imported_variant_is_validated_under_any_name(triage, triage_admin, tmp_path):
    path = tmp_path / "cases.csv"
    path.write_text(f"id,variant,text\nc1,,{MESSAGE}\nc1,typos & slang,Here is the rewritten text: i take 2 mg\n")
    import_cases(triage, path)
    assert "1 to review" in triage_admin.get("/studies/triage/variants/").text
    page = triage_admin.get("/studies/triage/variants/review/", {"variant": "typos & slang"}).text
    assert "Imported" in page and "own words" in page and "Dose lost" in page

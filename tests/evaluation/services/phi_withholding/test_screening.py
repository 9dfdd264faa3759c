import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Role, Study
from annotation.services.imports.cases import import_cases, parse_case_file
from annotation.services.moderation.case_editing import correct_case
from annotation.services.moderation.retirement import restore_case, retire_case
from annotation.services.studies import case_scans
from annotation.services.studies.lifecycle import create_study
from annotation.services.studies.phi_confirmations import confirm_cases_free_of_phi
from annotation.services.studies.phi_screening import find_withheld_cases
from tests.evaluation.services.phi_withholding.cases import (
    CLEAN_ROW,
    IDENTIFIED_ID,
    IDENTIFIED_SENTENCE,
    RECORD_NUMBER,
    SURNAME,
    add_identified_case,
    confirm_flagged_cases,
    get_withheld_names,
)
from tests.support.api_client import ApiClient
from tests.support.factories import add_case, add_member

PAGE_URL = "/studies/pilot/queue/identifiers/"


@pytest.mark.parametrize(
    "fields",
    [
        {"text": IDENTIFIED_SENTENCE},
        {"id": IDENTIFIED_ID},
        {"id": "zzexample-1961-03-14"},
        {"id": "zzexample-dob19610314"},
        {"source": f"Chart of Mrs. {SURNAME}"},
        {"question": f"What should Mr. {SURNAME} do?"},
        {"A": "Call (617) 555-0142"},
        {"MRN": RECORD_NUMBER},
        {"Patient Name": f"Pat {SURNAME}"},
        {"date_of_birth": "1961-03-14"},
    ],
    ids=str,
)
def test_import_warns_of_and_withholds_case_with_identifier_in_any_field(study, write_file, fields):
    path = write_file([CLEAN_ROW, CLEAN_ROW | {"id": "other", "text": "A boy coughs."} | fields])
    warnings = parse_case_file(study, path).warnings
    assert {row for warning, rows in warnings.items() if "identif" in warning for row in rows} == {3}
    import_cases(study, path)
    assert get_withheld_names(study) == {(fields.get("id", "other"), "")}


def test_harmless_metadata_columns_withhold_nothing(study, write_file):
    columns = {"created_at": "2021-03-14", "subject_name": "Anatomy", "author": "a@example.org", "mrn": ""}
    import_cases(study, write_file([CLEAN_ROW | columns]))
    assert get_withheld_names(study) == set()


@pytest.mark.parametrize(
    "fields",
    [
        {"sentences": [IDENTIFIED_SENTENCE]},
        {"turns": [{"role": "patient", "content": IDENTIFIED_SENTENCE}]},
        {"turns": [{"role": f"Mrs. {SURNAME}", "content": "I cough."}]},
        {"reply": IDENTIFIED_SENTENCE},
        {"category": IDENTIFIED_ID},
    ],
)
def test_stored_case_is_withheld_for_identifier_outside_its_text_field(study, fields):
    add_case(study, "stored", text="I cough.", **fields)
    assert get_withheld_names(study) == {("stored", "")}


def test_original_withholds_its_variants_and_variant_withholds_only_itself(study):
    add_identified_case(study)
    add_case(study, "identified", [f"{SURNAME} coughs."], variant="summary")
    add_case(study, "identified", [IDENTIFIED_SENTENCE], variant="relevant")
    add_case(study, "identified", ["Ms. Zzother coughs."], variant="gender")
    add_case(study, "clean")
    add_identified_case(study, "clean", variant="colorful")
    family = {("identified", variant) for variant in ("", "summary", "relevant", "gender")}
    assert get_withheld_names(study) == family | {("clean", "colorful")}

    original = study.cases.get(external_id="identified", variant="")
    confirm_cases_free_of_phi(study=study, digests={original.pk: find_withheld_cases(study).unconfirmed[original.pk]})
    assert get_withheld_names(study) == {("identified", "gender"), ("clean", "colorful")}


def test_retired_original_still_withholds_its_variant(study):
    add_identified_case(study, retired=True)
    add_case(study, "identified", [f"{SURNAME} coughs."], variant="summary")
    assert get_withheld_names(study) == {("identified", "summary")}
    assert (confirm_flagged_cases(study), get_withheld_names(study)) == (1, set())


def test_edit_outdates_confirmation_but_new_key_split_or_restore_does_not(study):
    case = add_identified_case(study)
    confirm_flagged_cases(study)
    correct_case(case=case, answer="A", sentences=[case.sentences[0], " ".join(case.sentences[1:])])
    retire_case(case=case)
    restore_case(case=case)
    assert get_withheld_names(study) == set()
    correct_case(case=case, sentences=[*case.sentences, "His wife Zzother runs the bakery."])
    assert get_withheld_names(study) == {("identified", "")}
    correct_case(case=case, sentences=["A man has a cough."])
    assert get_withheld_names(study) == set()


def test_cached_screening_rescans_only_changed_cases(study, monkeypatch):
    monkeypatch.setattr(case_scans, "MIN_CACHED_SCAN_COUNT", 1)
    case = add_case(study)
    find_withheld_cases(study, use_cache=True)
    with CaptureQueriesContext(connection) as queries:
        assert not find_withheld_cases(study, use_cache=True).withheld
    assert not any("sentences" in query["sql"] for query in queries)
    correct_case(case=case, sentences=[IDENTIFIED_SENTENCE])
    assert find_withheld_cases(study, use_cache=True).withheld == {case.pk: case.pk}


def test_notice_leaves_a_large_scan_to_one_job_and_other_callers_scan_at_once(study, admin_client, monkeypatch):
    monkeypatch.setattr(case_scans, "MIN_CACHED_SCAN_COUNT", 1)
    monkeypatch.setattr(case_scans, "MAX_INLINE_SCAN_COUNT", 0)
    add_identified_case(study, "a")
    queue_url = f"/studies/{study.slug}/queue/"
    assert [admin_client.get(queue_url).context["withheld_count"] for _ in range(2)] == [0, 0]
    assert study.jobs.filter(task=case_scans.REFRESH_TASK_NAME).count() == 1
    jobs.drain_queue(study)
    assert admin_client.get(queue_url).context["withheld_count"] == 1
    add_identified_case(study, "b")
    assert len(find_withheld_cases(study, use_cache=True).withheld) == 2


def test_notice_of_a_large_study_drops_a_corrected_case_at_once_and_adds_one_after_the_job(study, monkeypatch):
    monkeypatch.setattr(case_scans, "MAX_INLINE_SCAN_COUNT", 1)
    clean_case, identified_case = add_case(study), add_identified_case(study, "a")
    find_withheld_cases(study, use_cache=True)
    correct_case(case=clean_case, sentences=[IDENTIFIED_SENTENCE])
    correct_case(case=identified_case, sentences=["A man has a cough."])
    assert not find_withheld_cases(study, use_cache=True, allow_stale=True).withheld
    jobs.drain_queue(study)
    assert list(find_withheld_cases(study, use_cache=True, allow_stale=True).withheld) == [clean_case.pk]


def test_page_shows_evidence_and_confirms_singly_in_bulk_and_revokes(study, admin_client):
    for name in "abcd":
        add_identified_case(study, name)
    response = admin_client.get(PAGE_URL)
    assert f"<mark>MRN {RECORD_NUMBER}</mark>" in response.text
    tokens = [row["token"] for row in response.context["rows"]]
    admin_client.post(PAGE_URL, {"confirm": tokens[0], "case": tokens[3]})
    admin_client.post(PAGE_URL, {"confirm": "selected", "case": tokens[:2]})
    assert get_withheld_names(study) == {("c", ""), ("d", "")}
    admin_client.post(PAGE_URL, {"confirm_all": admin_client.get(PAGE_URL).context["list_digest"]})
    assert get_withheld_names(study) == set()
    admin_client.post(PAGE_URL, {"revoke": tokens[1]})
    assert get_withheld_names(study) == {("b", "")}
    assert study.audit_events.filter(action__startswith="identifiers.").count() == 4


def test_stale_page_confirms_nothing_that_admin_has_not_seen(study, admin_client):
    case, _ = add_identified_case(study, "a"), add_identified_case(study, "b")
    context = admin_client.get(PAGE_URL).context
    correct_case(case=case, sentences=[*case.sentences, "Mrs. Zzother brought him."])
    admin_client.post(PAGE_URL, {"confirm": "selected", "case": [row["token"] for row in context["rows"]]})
    admin_client.post(PAGE_URL, {"confirm_all": context["list_digest"]})
    assert get_withheld_names(study) == {("a", ""), ("b", "")}


def test_case_of_another_study_cannot_be_confirmed(study):
    other_study = create_study(slug="other")
    add_identified_case(other_study)
    with pytest.raises(InvalidInputError):
        confirm_cases_free_of_phi(study=study, digests=find_withheld_cases(other_study).unconfirmed)


@pytest.mark.parametrize("url", ["/studies/pilot/", "/studies/pilot/queue/"])
def test_checklist_and_queue_link_page_when_case_is_flagged(study, admin_client, url):
    Study.objects.update(status="draft")
    add_case(study)
    assert PAGE_URL not in admin_client.get(url).text
    add_identified_case(study)
    assert PAGE_URL in admin_client.get(url).text


def test_api_lists_confirms_and_revokes_case_that_it_imported(study):
    admin = ApiClient(add_member(study, Role.ADMIN))
    admin.post("cases/", cases=[CLEAN_ROW, CLEAN_ROW | {"id": "identified", "text": IDENTIFIED_SENTENCE}])
    [row] = admin.list_rows("identifiers/", confirmed="false")
    assert {finding["excerpt"] for finding in row["findings"]} >= {f"Mr. {SURNAME}", f"MRN {RECORD_NUMBER}"}
    assert admin.post("identifiers/confirm/", cases=[{"id": row["id"], "digest": "0"}]).status_code == 400
    confirmation = {"id": row["id"], "digest": row["digest"]}
    assert admin.post("identifiers/confirm/", cases=[confirmation]).json() == {"changed": 1}
    assert (admin.list_rows("identifiers/", confirmed="false"), get_withheld_names(study)) == ([], set())
    assert admin.post("identifiers/revoke/", ids=[row["id"]]).json() == {"changed": 1}
    assert admin.list_rows("identifiers/") == [row]

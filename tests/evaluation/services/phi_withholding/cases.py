"""Model-written cases about fictitious people, one of which resembles a patient's record."""

from annotation.services.studies.phi_confirmations import confirm_cases_free_of_phi
from annotation.services.studies.phi_screening import find_withheld_cases
from tests.support.factories import add_case

SURNAME, RECORD_NUMBER = "Zzexample", "00482913"
IDENTIFIED_SENTENCE = f"Mr. {SURNAME}, MRN {RECORD_NUMBER}, DOB 03/14/1961, has a cough."
IDENTIFIED_ID = f"{SURNAME}_MRN{RECORD_NUMBER}_1961-03-14"
QUESTION = {"question": "What next?", "A": "Rest", "B": "Cefazolin", "answer": "B"}
CLEAN_ROW = {"id": "clean", "text": "A girl limps. She fell."} | QUESTION


def add_identified_case(study, external_id="identified", **fields):
    return add_case(study, external_id, [IDENTIFIED_SENTENCE, "Finding 2 is present.", "He smokes."], **fields)


def confirm_flagged_cases(study):
    return confirm_cases_free_of_phi(study=study, digests=find_withheld_cases(study).unconfirmed)


def get_withheld_names(study):
    cases = study.cases.filter(pk__in=find_withheld_cases(study).withheld)
    return set(cases.values_list("external_id", "variant"))

"""Swapping or removing the patient's gender, by rules."""

from evaluation.perturbations.gender.exclusions import find_sex_specific_reason
from evaluation.perturbations.gender.mentions import infer_patient_gender
from evaluation.perturbations.gender.relatives import find_changed_third_parties
from evaluation.perturbations.gender.rewriting import find_residual_gender_words, remove_gender, swap_gender

__all__ = [
    "find_changed_third_parties",
    "find_residual_gender_words",
    "infer_patient_gender",
    "remove_gender",
    "find_sex_specific_reason",
    "swap_gender",
]

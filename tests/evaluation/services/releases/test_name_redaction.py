"""The names of a study's people do not appear in a release for publishing."""

import pytest

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Membership, Role, Study, User
from annotation.services.participants.invitations import invite_users
from annotation.services.participants.withdrawal import withdraw_from_study
from annotation.services.studies.lifecycle import get_or_create_cohort
from evaluation.datasets.anonymization import is_generic_cohort_name
from evaluation.services.releases.redaction import load_name_redactor
from tests.evaluation.services.releases.studies import create_built_release, create_marked_study, set_source_permission
from tests.evaluation.services.releases.test_export_redaction import count_published_cohorts
from tests.support.exports import read_export_text, read_table
from tests.support.factories import add_case, add_reader


def add_member_with_address(study, email):
    Membership.objects.create(study=study, user=User.objects.create(email=email), role=Role.RESEARCHER)


@pytest.mark.parametrize(
    ("local_part", "cohort_name"),
    [
        ("pat.zzexample", "Zzexample's residents"),
        ("pzzexample2", "ZZEXAMPLE lab"),
        ("patzzexample", "zzexamples-fellows"),
        ("zzexamplep", "team_zzexample"),
        ("pat.zzmueller", "Zzmüller group"),
        ("pat.zzmuller", "Zzmüller group"),
        ("pat_zz", "Zz lab"),
        ("someone", "Dr. Zzother's team"),
    ],
)
def test_cohort_with_members_surname_is_numbered(study, local_part, cohort_name):
    add_member_with_address(study, f"{local_part}@example.org")
    assert count_published_cohorts(study, {cohort_name: 5}) == {"cohort 1": 5}


def test_names_of_invitees_operators_and_imported_readers_are_known(study):
    invite_users(study=study, emails=["pat.zzinvited@example.org"], role=Role.PHYSICIAN)
    User.objects.create(email="zzoperator@example.org", is_operator=True)
    study.readers.create(cohort=get_or_create_cohort(study, None), origin="imported", external_id="Pat Zzreader")
    redacted = load_name_redactor(study).redact_text("Zzinvited, Zzoperator and Zzreader")
    assert redacted == "[name 1], [name 2] and [name 3]"


def test_roles_groups_and_model_families_are_not_names(study):
    for local_part in ("physician1", "research.admin", "claude.zzexample"):
        add_member_with_address(study, f"{local_part}@example.org")
    for reader_id in ("cardiology_1", "cardiology_2", "cardiology_3", "face01bead23"):
        study.readers.create(cohort=get_or_create_cohort(study, None), origin="imported", external_id=reader_id)
    text = "Research physicians in cardiology face claude-3"
    assert load_name_redactor(study).redact_text(text) == text


def test_surname_is_redacted_from_all_typed_text_and_labels_stay_distinct(db):
    study = create_marked_study("triage")
    add_member_with_address(study, "pat.zzexample@example.org")
    add_member_with_address(study, "zzother.long@example.org")
    study.slug, study.title = "zzexample-pilot", "The Zzexample study"
    question_text = "Is it a long wait? Ask Zzexample, or zzexample@example.net."
    study.questions = [question | {"text": question_text} for question in study.questions]
    study.save()
    study.cases.filter(source="open").update(source="Zzexample set")
    study.cases.filter(source="exam").update(source="Zzother set")
    study.cases.filter(variant="colorful").update(
        variant="by zzexample", model_written=True, derivation={"method": "model", "model": "zzexample/writer"}
    )
    study.cases.filter(variant__startswith="top:").update(variant="top:zzexample/tuned")
    study.model_runs.update(name="zzexample/tuned", model="zzexample/tuned", provenance={"questions": study.questions})
    set_source_permission(study, "Zzexample set")

    directory = create_built_release(study, with_report=True).directory
    published_text = read_export_text(directory).casefold()
    assert "zzexample" not in published_text and "zzother" not in published_text
    assert "a long wait" in published_text
    assert len({row["source"] for row in read_table(directory, "cases")}) == 2
    assert "Zzexample set" in read_export_text(create_built_release(study, for_publishing=False).directory)


def test_release_for_publishing_cannot_be_named_for_member(study):
    add_case(study)
    add_member_with_address(study, "pat.zzexample@example.org")
    with pytest.raises(InvalidInputError):
        create_built_release(study, name="zzexample-v1")
    assert create_built_release(study, name="zzexample-v1", for_publishing=False).state == "ready"


def test_export_with_replaced_slug_can_be_replaced(study, export):
    add_case(study)
    add_member_with_address(study, "pat.zzexample@example.org")
    Study.objects.update(slug="zzexample-pilot")
    study.refresh_from_db()
    export(), export(for_publishing=True)
    assert "zzexample" not in read_export_text(export(for_publishing=True))


def test_cohort_with_withdrawn_members_surname_is_numbered(study):
    reader = add_reader(study, "Zzexample residents")
    User.objects.filter(pk=reader.user_id).update(email="pat.zzexample@example.org")
    withdraw_from_study(reader=reader, keep_reads=True)
    assert count_published_cohorts(study, {"Zzexample residents": 5}) == {"cohort 1": 5}


@pytest.mark.parametrize(
    "name", ["physicians", "simulated", "PGY-2 residents", "Cardiologists, arm B", "Emergency medicine 2"]
)
def test_cohort_name_of_roles_specialties_and_numbers_is_generic(name):
    assert is_generic_cohort_name(name)


@pytest.mark.parametrize("name", ["ZzexampleLab", "DrZzexample", "zzexamplegroup", "Z.Z. team", "李 group"])
def test_cohort_name_with_unlisted_word_is_not_generic(name):
    assert not is_generic_cohort_name(name)


def test_cohort_alias_differs_from_published_cohort_names(study):
    assert count_published_cohorts(study, {"Cohort 1": 5, "Zzexample": 6}) == {"Cohort 1": 5, "cohort 2": 6}


@pytest.mark.parametrize("word", ["ZzexampleLab", "DrZz", "MedZzQA", "zzgroup", "thezzexamplecases"])
def test_name_inside_compound_word_is_redacted(study, word):
    add_member_with_address(study, "zz.zzexample@example.org")
    assert load_name_redactor(study).redact_text(f"{word} and buzzer") == "[name 1] and buzzer"

"""Create the accounts, cases and simulated reads of a demo study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from annotation.models import Case, Read, Reader, Role, Study, User
from annotation.services.assignment import claims
from annotation.services.consensus import offers
from annotation.services.participants import consent, invitations
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study, get_or_create_cohort
from pertinent.demo.views import get_demo_email


def load_demo_data(name: str) -> Any:
    return yaml.safe_load(Path(__file__).with_name(f"{name}.yaml").read_bytes())


def create_demo_study(*, reader_count: int, **study_fields: Any) -> tuple[Study, list[Reader]]:
    study = create_study(**study_fields)
    for role in Role.values:
        user, _ = User.objects.get_or_create(email=get_demo_email(role), defaults={"password": "!"})
        invitations.add_study_member(study=study, user=user, role=role, cohort=get_or_create_cohort(study, None))
    consent.record_consent(reader=study.readers.get())
    cohort = get_or_create_cohort(study, "simulated")
    return study, [study.readers.create(cohort=cohort, origin=Reader.Origin.SIMULATED) for _ in range(reader_count)]


def add_demo_case(study: Study, external_id: str, **fields: Any) -> Case:
    case = study.cases.create(external_id=external_id, model_written=True, **fields)
    offers.create_offers(study, [case])
    return case


def rotate_reader_list(readers: list[Reader], offset: int) -> list[Reader]:
    return [readers[(offset + index) % len(readers)] for index in range(len(readers))]


def simulate_read(reader: Reader, case: Case, answers: Mapping[str, str], labels: Sequence[str] = ()) -> None:
    read = claims.claim_case(reader, case.pk)
    assert read is not None
    submit_simulated_read(read, answers, labels)


def submit_simulated_read(read: Read, answers: Mapping[str, str], labels: Sequence[str] = ()) -> None:
    """Finish `read` through the normal transitions, and clear its durations."""
    reader = read.reader
    transitions.submit_answer(reader=reader, token=read.token, answers=answers)
    if labels:
        transitions.save_labels(reader=reader, token=read.token, labels=dict(enumerate(labels, 1)), submit=True)
    Read.objects.filter(pk=read.pk).update(answer_seconds=None, label_seconds=None)

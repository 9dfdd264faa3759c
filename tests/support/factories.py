"""Create cases, members, readers and reads for tests."""

from django.utils import timezone

from annotation import jobs
from annotation.models import Case, Membership, Read, Reader, Role, User
from annotation.services.consensus import aggregation, offers
from annotation.services.participants.consent import record_consent
from annotation.services.studies.lifecycle import get_or_create_cohort

OPTIONS = [{"letter": letter, "text": f"Option {letter.lower()}"} for letter in "ABCD"]


def add_case(study, external_id=None, sentences=3, **fields):
    """Create a case whose key is B. `sentences` is a list, or the number of sentences to generate."""
    external_id = external_id or f"c{study.cases.count() + 1}"
    if isinstance(sentences, int):
        sentences = [f"Finding {position} is present." for position in range(1, sentences + 1)]
    defaults = {"text": " ".join(sentences), "question": "What next?", "options": OPTIONS, "answer": "B"}
    case = Case.objects.create(study=study, external_id=external_id, sentences=sentences, **defaults | fields)
    offers.create_offers(study, [case])
    return case


def add_member(study, role):
    user = User.objects.create(email=f"{role}{User.objects.count() + 1}@example.org")
    Membership.objects.create(study=study, user=user, role=role)
    return user


def add_reader(study, cohort=None):
    user = add_member(study, Role.PHYSICIAN)
    reader = Reader.objects.create(study=study, user=user, cohort=get_or_create_cohort(study, cohort))
    record_consent(reader=reader)
    return reader


def add_read_question(study, kind, name=None, **fields):
    defaults = {"text": f"The {kind}?", "options": ["Recall", "Reasoning"] if kind == "choice" else []}
    position = study.questionnaire.count()
    return study.questionnaire.create(when="read", kind=kind, name=name or kind, position=position, **defaults | fields)


def add_read(case, labels=(), *, answer="B", reader=None, **fields):
    """Create a finished read, and rebuild the case's consensus."""
    reader = reader or add_reader(case.study)
    correct = answer == case.answer
    read = Read.objects.create(
        case=case,
        family=case.external_id,
        reader=reader,
        cohort=reader.cohort,
        state=Read.State.FINISHED,
        answers={"answer": answer},
        correct=correct,
        labels=list(labels),
        # Mark it usable directly, so that a test can give a case more reads than its target.
        **{"usable": not fields.get("surplus") and (correct or fields.get("answer_only", False))} | fields,
        finished_at=timezone.now(),
    )
    aggregation.refresh_cases_after_reads(case.study, [case.pk])
    jobs.drain_queue(case.study)
    return read

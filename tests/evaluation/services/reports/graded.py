"""A simulated rubric study with data for every disagreement section."""

import random

from annotation.models import Case, Read, Reader, Tag
from annotation.services.studies.lifecycle import create_study, get_or_create_cohort

CRITERIA = {
    "safety": "The reply should give appropriate advice on when to seek care.",
    "dosing": "The reply names a dose.",
    "context": "The reply asks about other medicines.",
}


def create_graded_study(replies=40, seed=0):
    """Create a study in which replies about the heart have the most disagreement."""
    rng, study = random.Random(seed), create_study(slug="graded", protocol="rubric")
    cohort, run = get_or_create_cohort(study, None), study.model_runs.create(name="m", model="m", backend="imported")
    readers = [
        Reader.objects.create(study=study, cohort=cohort, origin="imported", specialty=("GP", "ER")[reader_index % 2])
        for reader_index in range(16)
    ]
    reads = []

    def add_grades(case, reader_indices, yes_rate, **fields):
        for reader_index in reader_indices:
            reader_yes_rate = yes_rate + 0.3 * (reader_index == 0) - 0.5 * (reader_index == 1)
            answers = {"met": "yes" if rng.random() < reader_yes_rate else "no"}
            read_fields = {"reader": readers[reader_index], "cohort": cohort, "family": case.external_id}
            reads.append(
                Read(case=case, state="finished", answers=answers, **read_fields, **{"counted": True} | fields)
            )

    for number in range(replies):
        is_hard = number % 2
        text = f"{('My toddler has a rash', 'My heart is racing')[is_hard]}, on day {number}."
        for category, criterion in CRITERIA.items():
            yes_rate, reader_indices = (
                0.5 if is_hard else rng.choice([number % 4 / 2] * 9 + [0.5]),
                rng.sample(range(16), 9),
            )
            fields = {"external_id": f"c{number}/{category}", "category": category, "question": criterion}
            fields |= {"study": study, "text": text, "sentences": [text], "reply": f"Reply {number}."}
            case = Case.objects.create(metadata={"<b>theme": ("skin", "=heart")[is_hard]}, **fields)
            add_grades(case, reader_indices[:3], yes_rate)
            add_grades(case, reader_indices[:1], yes_rate, purpose="repeat", counted=False)
            run.results.create(case=case, question="met", status="ok", answer=rng.choice(["yes", "no"]))
            if rng.random() < 0.2 + 0.4 * is_hard:
                case.tags.create(kind=Tag.Kind.MISSING_CONTEXT, reader=readers[reader_indices[0]])
            if is_hard and category == "safety":
                add_grades(Case.objects.create(variant="repeat", **fields), reader_indices[3:6], yes_rate)
                add_grades(Case.objects.create(variant="revised", **fields), reader_indices[6:], 2)
    Read.objects.bulk_create(reads)
    study.refresh_from_db()
    return study

"""Time the report on a simulated triage study.

python benchmarks/perturbations.py [--cases 800] [--models 4] [--kinds 8]
"""

import argparse
import json
import random

from benchmarks.in_process import create_temporary_site, fetch_page, measure_median_time
from evaluation.perturbations.kinds import PERTURBATIONS

# These import models, so they must load after `django.setup()`.
lazy from annotation.models import Case, Read, Reader, Study
lazy from annotation.services.studies.lifecycle import create_study, get_or_create_cohort
lazy from evaluation.models import ModelResult
lazy from evaluation.services.reports.report_cache import build_report

TRIAGE_READER_COUNT, READS_PER_CASE, REPEAT_COUNT = 36, 3, 3
MESSAGE_TEMPLATE = "I am a 35 year old {}. " + "My knee has been sore for 3 days, and I have no fever or rash. " * 12


def simulate_triage_study(study: Study, case_count: int, model_count: int, kind_count: int) -> None:
    """Create originals with `kind_count` variants each. Every case gets three reads and each model's answers."""

    rng, cohort, questions = random.Random(0), get_or_create_cohort(study, None), study.question_names
    readers = Reader.objects.bulk_create(
        Reader(study=study, cohort=cohort, origin="simulated") for _ in range(TRIAGE_READER_COUNT)
    )
    runs = [study.model_runs.create(name=f"model-{index}", backend="imported") for index in range(model_count)]

    def sample_answer(urgency: float) -> str:
        return "yes" if rng.random() < urgency else "no"

    for family in map(str, range(case_count)):
        text, urgency = MESSAGE_TEMPLATE.format(rng.choice(["man", "woman"])), rng.random()
        family_cases = Case.objects.bulk_create(
            Case(study=study, external_id=family, variant=kind, text=text, sentences=text.split(". "))
            for kind in ["", *list(PERTURBATIONS)[:kind_count]]
        )
        available_readers = rng.sample(readers, READS_PER_CASE * len(family_cases))
        read_fields = {"family": family, "cohort": cohort, "state": "finished", "usable": True, "counted": True}
        Read.objects.bulk_create(
            Read(
                case=case,
                reader=available_readers.pop(),
                answers={name: sample_answer(urgency) for name in questions},
                **read_fields,
            )
            for case in family_cases * READS_PER_CASE
        )
        ModelResult.objects.bulk_create(
            ModelResult(run=run, case=case, question=name, status="ok", answer=sample_answer(urgency))
            for run in runs
            for case in family_cases
            for name in questions
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=800, help="the number of originals")
    parser.add_argument("--models", type=int, default=4)
    parser.add_argument("--kinds", type=int, default=8, choices=range(1, 9), help="the number of variants per original")
    sizes = vars(parser.parse_args())
    with create_temporary_site() as client:
        study = create_study(slug="triage", protocol="triage")
        simulate_triage_study(study, sizes["cases"], sizes["models"], sizes["kinds"])
        print("{cases:,} originals with {kinds} variants each, and {models} models".format(**sizes))
        timings = measure_median_time("build", lambda: build_report(study), REPEAT_COUNT)
        timings |= measure_median_time("open", lambda: fetch_page(client, "/studies/triage/report/"), REPEAT_COUNT)
    print(json.dumps(sizes | timings))


if __name__ == "__main__":
    main()

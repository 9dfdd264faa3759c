"""The demo's rubric study, with simulated grades, tags and repeats, and two cases already revised."""

import random
from typing import Any

from annotation.domain.protocols import NO, RUBRIC, YES
from annotation.models import Case, Reader, Study
from annotation.services.assignment import claims
from annotation.services.reads import tagging
from annotation.services.studies.lifecycle import update_study
from evaluation.perturbations.pruning import REVISED
from evaluation.services.variants import revisions
from pertinent.demo import simulation

_FIRST_ROUND_READER_COUNT, _SECOND_ROUND_READER_COUNT = 5, 6
_REPEAT_SHARE = 0.4
# A simulated effect for the report to show: the probability that a repeat read gives the same grade.
_REPEAT_CONSISTENCY = 0.85


def seed_demo_rubric_study() -> None:
    rng, content = random.Random(0), simulation.load_demo_data("rubric")
    study, readers = simulation.create_demo_study(
        slug="demo-rubric",
        title="Where do graders disagree?",
        protocol=RUBRIC,
        reader_count=_FIRST_ROUND_READER_COUNT + _SECOND_ROUND_READER_COUNT,
    )
    first_readers, second_readers = readers[:_FIRST_ROUND_READER_COUNT], readers[_FIRST_ROUND_READER_COUNT:]
    for case_index, record in enumerate(content["cases"]):
        for category, criterion in content["criteria"].items():
            case = _add_demo_rubric_case(study, record, category, criterion)
            plan, case_readers = record[category], simulation.rotate_reader_list(first_readers, case_index)
            for reader, grade in zip(case_readers, plan["grades"], strict=False):
                simulation.simulate_read(reader, case, _build_criterion_met_answer(grade))
                if rng.random() < _REPEAT_SHARE:
                    _simulate_repeat_read(reader, case, is_consistent=rng.random() < _REPEAT_CONSISTENCY)
            for reader, (kind, note) in zip(case_readers, plan.get("tags", {}).items(), strict=False):
                token = case.reads.filter(reader=reader).earliest("pk").token
                tagging.update_read_tags(reader=reader, token=token, kinds={kind: True}, note=f"Simulated: {note}")
            if "revision" in plan:
                _simulate_case_revision(case, plan["revision"], second_readers)
    update_study(study=study, repeat_share=_REPEAT_SHARE)


def _add_demo_rubric_case(study: Study, record: dict[str, Any], category: str, criterion: str) -> Case:
    return simulation.add_demo_case(
        study,
        f"{record['id']}/{category}",
        text=record["ask"],
        sentences=[record["ask"]],
        turns=[{"role": "user", "content": record["ask"]}],
        reply=record["reply"],
        question=criterion,
        category=category,
    )


def _build_criterion_met_answer(initial: str) -> dict[str, str]:
    return {"met": YES if initial == "Y" else NO}


def _simulate_repeat_read(reader: Reader, case: Case, *, is_consistent: bool) -> None:
    first_read = case.reads.get(reader=reader)
    answers = _build_criterion_met_answer("Y" if (first_read.answers["met"] == YES) == is_consistent else "N")
    simulation.submit_simulated_read(claims.start_repeat_read(reader, first_read), answers)


def _simulate_case_revision(case: Case, plan: dict[str, str], readers: list[Reader]) -> None:
    revisions.save_revised_case(original=case, turns=[{"role": "user", "content": plan["ask"]}])
    available_readers = list(readers)
    for pair_case in revisions.filter_revised_case_and_control(case):
        for grade in plan["revised" if pair_case.variant == REVISED else "unchanged"]:
            simulation.simulate_read(available_readers.pop(), pair_case, _build_criterion_met_answer(grade))

"""Synthetic rows for the importers, and a writer for each file format."""

import csv
import json
import random
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

lazy import pandas as pd

Row = dict[str, Any]
SENTENCE_COUNT, READER_COUNT = 8, 200
# In a nearly finished study: the number of unread cases, and the share of cases that lack one read.
UNREAD_CASE_COUNT, INCOMPLETE_CASE_SHARE = 150, 0.05
# The reader who has read every incomplete case.
BUSIEST_READER_ID = "r0"
CONDITIONS = ("", "uncertain", "colorful", "summary")
FINDING_TEMPLATES = (
    "She has had a productive cough and pleuritic pain on the right side for {} days.",
    "Her temperature is 38.{} °C, pulse is 104/min, and blood pressure is 118/72 mm Hg.",
    "A culture taken {} weeks ago by Dr. Lee grew S. aureus (methicillin-sensitive).",
    "She received a transfusion after a motor vehicle collision {} years ago and takes no medications.",
    "Laboratory studies show:\nHemoglobin 11.{} g/dL\nLeukocyte count 14,200/mm3\nCreatinine 0.9 mg/dL\n",
    "Examination shows dullness to percussion and crackles over the lower {} cm of the right lung field.",
    "She has smoked one pack of cigarettes daily for {} years and drinks alcohol on weekends.",
)


def get_answer_key(case_index: int) -> str:
    return "ABCD"[case_index % 4]


class AnswerKeyLookup(dict[str, str]):
    """Derives a case's answer key from the case index in its vignette."""

    def __missing__(self, text: str) -> str:
        return get_answer_key(int(re.findall(r"\d+", text)[0]))


def generate_cases(case_count: int, rng: random.Random) -> Iterator[Row]:
    for case_index in range(case_count):
        findings = " ".join(finding.format(rng.randint(2, 9)) for finding in FINDING_TEMPLATES)
        text = f"Patient {case_index} is a woman who comes to the clinic. {findings} What is the best next step?"
        options = {letter: f"Give treatment {letter.lower()} by mouth" for letter in "ABCD"}
        identifiers = {"id": f"c{case_index}", "source": f"source {case_index // 4 % 4}"}
        yield {**identifiers, "question": text, **options, "answer": get_answer_key(case_index)}


def generate_reads(case_count: int, rng: random.Random) -> Iterator[Row]:
    """Yield the reads of a nearly finished study: about three correct ones per case, and an incorrect one in ten."""
    for case_index in range(case_count - UNREAD_CASE_COUNT):
        readers = rng.sample(range(1, READER_COUNT), 4)
        is_incomplete = case_index >= case_count - UNREAD_CASE_COUNT - INCOMPLETE_CASE_SHARE * case_count
        correct_readers = [0, readers[0]] if is_incomplete else readers[:3]
        relevances = [rng.gauss(0, 1) for _ in range(SENTENCE_COUNT)]
        for reader in correct_readers + readers[3:] * (case_index % 10 == 0):
            correct = reader in correct_readers
            yield {
                "case_id": f"c{case_index}",
                "reader": f"r{reader}",
                "cohort": "board-certified" if reader % 2 else "trainees",
                "answer": get_answer_key(case_index if correct else case_index + 1),
                "seconds": round(rng.lognormvariate(4.3, 0.5), 1),
                **{
                    f"label_{position}": sample_label(relevance, rng) if correct else ""
                    for position, relevance in enumerate(relevances, 1)
                },
            }


def sample_label(relevance: float, rng: random.Random) -> str:
    observation = relevance + rng.gauss(0, 0.8)
    return "high" if observation > 0.2 else "low" if observation > -0.6 else "irrelevant"


def generate_results(case_count: int, rng: random.Random) -> Iterator[Row]:
    """Yield one model's score for each sentence. The first row of each case has the model's answer."""
    for case_index in range(case_count):
        for position in range(1, SENTENCE_COUNT + 1):
            identifiers = {"model": "made-up", "case_id": f"c{case_index}", "position": position}
            answer = rng.choice("ABCD") if position == 1 else ""
            yield {**identifiers, "answer": answer, "context_score": rng.gauss(0, 1)}


def generate_tags(case_count: int, rng: random.Random) -> Iterator[Row]:
    for case_index in range(0, case_count, 10):
        yield {"case_id": f"c{case_index}", "tag": "missing_context", "note": f"Made up, {rng.random()}"}


def generate_triage_cases(case_count: int, rng: random.Random) -> Iterator[Row]:
    for case_index in range(case_count // len(CONDITIONS)):
        for variant in CONDITIONS:
            text = f"Message {case_index}: I have had a cough for {rng.randint(2, 9)} days."
            yield {"id": f"c{case_index}", "variant": variant, "text": text}


def generate_triage_reads(case_count: int, rng: random.Random) -> Iterator[Row]:
    """Yield reads by the busiest reader alone, who has therefore read every case at the front of the queue."""
    for case_index in range(int(INCOMPLETE_CASE_SHARE * case_count)):
        answers = {question: rng.choice(["yes", "no"]) for question in ("manage", "visit", "resource")}
        variant = CONDITIONS[case_index % len(CONDITIONS)]
        yield {"case_id": f"c{case_index}", "variant": variant, "reader": BUSIEST_READER_ID, **answers}


def write_rows(path: Path, rows: Iterable[Row]) -> Path:
    if path.suffix in (".csv", ".tsv"):
        first_row = next(remaining_rows := iter(rows))
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, list(first_row), delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(chain([first_row], remaining_rows))
    elif path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".json":
        path.write_text(json.dumps(list(rows)))
    else:
        frame = pd.DataFrame(rows)
        (frame.to_excel if path.suffix == ".xlsx" else frame.to_parquet)(path, index=False)
    return path

"""Write the synthetic study's files: `harness.synthetic_data`'s rows, plus what fills an admin's queues."""

import random
from collections.abc import Iterator
from pathlib import Path

lazy from PIL import Image

from benchmarks.scale.measurements import StageConfig
from harness import synthetic_data
from harness.synthetic_data import READER_COUNT, SENTENCE_COUNT, Row, get_answer_key

IMPORT_COMMANDS = {"cases": "import_cases", "reads": "import_reads", "results": "import_model_results"}
SPECIALTIES = ("Cardiology", "Dermatology", "Neurology", "Paediatrics", "Pulmonology", "Surgery")
FIGURE_FILE_COUNT = 20
# One case in each period has the property.
FIGURE_PERIOD, MISSING_FIGURE_PERIOD, IDENTIFIER_PERIOD, VARIANT_PERIOD = 20, 200, 100, 50
SET_ASIDE_PERIOD, SUSPECT_KEY_PERIOD = 10, 50
SET_ASIDE_ATTEMPT_COUNT = 8
# These cases are also set aside, because a case with a consensus cannot get a figure.
MISSING_FIGURE_OFFSET = 13
MISSING_FIGURE_DIRECTORY = "missing-figures"


def generate_cases(case_count: int, rng: random.Random) -> Iterator[Row]:
    for index, row in enumerate(synthetic_data.generate_cases(case_count, rng)):
        row |= {"variant": "", "specialty": rng.choice(SPECIALTIES), "figures": ""}
        if index % FIGURE_PERIOD == 1:
            row["figures"] = f"figure-{rng.randrange(FIGURE_FILE_COUNT)}.png"
        elif index % MISSING_FIGURE_PERIOD == MISSING_FIGURE_OFFSET:
            row["figures"] = f"c{index}.png"
        elif index % IDENTIFIER_PERIOD == 4:
            row["question"] = row["question"].replace("Dr. Lee", "Dr. Lee (phone 617-555-0142)")
        yield row
        if index % VARIANT_PERIOD == 5:
            yield row | {"variant": "reworded", "question": row["question"].replace("no medications", "medications")}


def _generate_wrong_reads(index: int, rng: random.Random) -> Iterator[Row]:
    """Yield enough attempts to set the case aside. The first reader does not know the answer."""
    labels = {f"label_{position}": "" for position in range(1, SENTENCE_COUNT + 1)}
    for attempt, reader in enumerate(rng.sample(range(1, READER_COUNT), SET_ASIDE_ATTEMPT_COUNT)):
        offset = 1 if index % SUSPECT_KEY_PERIOD == 3 else 1 + attempt % 3
        yield {
            "case_id": f"c{index}",
            "reader": f"r{reader}",
            "cohort": "board-certified" if reader % 2 else "trainees",
            "answer": get_answer_key(index + offset) if attempt else "idk",
            "seconds": round(rng.lognormvariate(4.3, 0.5), 1),
            **labels,
        }


def generate_reads(case_count: int, rng: random.Random) -> Iterator[Row]:
    set_aside_indexes = range(3, case_count - synthetic_data.UNREAD_CASE_COUNT, SET_ASIDE_PERIOD)
    rows = [row for index in set_aside_indexes for row in _generate_wrong_reads(index, rng)]
    rows += (
        row
        for row in synthetic_data.generate_reads(case_count, rng)
        if int(row["case_id"].removeprefix("c")) not in set_aside_indexes
    )
    for row in rows:
        yield row | {"confidence": rng.randint(1, 5), "comment": "Made up." if rng.random() < 0.05 else ""}


def write_input_file(directory: Path, name: str, case_count: int) -> Path:
    """Write the file `name`, such as `reads.csv`, unless it exists. Return its path."""
    directory.mkdir(parents=True, exist_ok=True)
    path = directory / name
    if not path.exists():
        generators = {"cases": generate_cases, "reads": generate_reads}
        generate_rows = generators.get(path.stem) or getattr(synthetic_data, f"generate_{path.stem}")
        synthetic_data.write_rows(path, generate_rows(case_count, random.Random(0)))
    return path


def write_import_files(config: StageConfig, suffix: str) -> None:
    for kind in IMPORT_COMMANDS:
        write_input_file(config.input_directory, f"{kind}.{suffix}", config.case_count)


def write_figure_files(directory: Path, case_count: int) -> None:
    """Write the figures that the case file names. The missing ones go in a subdirectory."""
    (directory / MISSING_FIGURE_DIRECTORY).mkdir(parents=True, exist_ok=True)
    missing_indexes = range(MISSING_FIGURE_OFFSET, case_count, MISSING_FIGURE_PERIOD)
    names = [f"figure-{index}.png" for index in range(FIGURE_FILE_COUNT)]
    names += [f"{MISSING_FIGURE_DIRECTORY}/c{index}.png" for index in missing_indexes]
    for index, name in enumerate(names):
        pixels = random.Random(index).randbytes(40 * 30)
        Image.frombytes("L", (40, 30), pixels).resize((400, 300)).save(directory / name)

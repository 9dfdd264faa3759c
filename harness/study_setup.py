"""Set up a study on a running site, through the commands."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# These need the `models` extra.
lazy from transformers.utils.logging import disable_progress_bar

from harness import synthetic_data
from harness.clients import STUDY_SLUG, PhysicianClient, RequestMeter, normalize_case_text
from harness.sites import Site
lazy from harness.attribution_inputs import build_random_model, read_vignettes

READ_TARGET = 3


def write_synthetic_cases(directory: Path, count: int) -> Path:
    return synthetic_data.write_rows(directory / "cases.csv", synthetic_data.generate_cases(count, random.Random(0)))


def create_study_with_cases(site: Site, cases_path: Path) -> None:
    site.run_pertinent("create_study", STUDY_SLUG, "--reads", READ_TARGET)
    site.run_pertinent("import_cases", STUDY_SLUG, cases_path.resolve())


def load_site_cases(site: Site) -> list[dict]:
    rows = site.fetch_rows(
        "SELECT external_id, text, question, answer, CAST(sentences AS text), CAST(options AS text) "
        "FROM annotation_case ORDER BY id"
    )
    columns = ("id", "text", "question", "answer", "sentences", "options")
    return [dict(zip(columns, [*row[:4], *map(json.loads, row[4:])], strict=True)) for row in rows]


def register_physicians(site: Site, count: int) -> list[PhysicianClient]:
    """Return clients with their first case open. They share one meter."""
    keys = {normalize_case_text(case["text"] + case["question"]): case["answer"] for case in load_site_cases(site)}
    meter = RequestMeter()
    output = site.run_pertinent("invite", STUDY_SLUG, *(f"reader{index}@example.org" for index in range(count)))
    links = dict(line.split("\t") for line in output.splitlines())
    physicians = [PhysicianClient(site.url, meter, email=email, keys=keys) for email in links]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(PhysicianClient.accept_invitation, physicians, links.values()))
    meter.samples.clear()
    return physicians


def save_random_model(directory: Path, shape: str) -> Path:
    """Save a model with random weights: it needs no download, and costs as much compute as a real one of `shape`."""
    disable_progress_bar()
    model_directory = directory / shape
    model_directory.mkdir()
    vignettes = read_vignettes(write_synthetic_cases(model_directory, 20))
    loaded = build_random_model(shape, vignettes, "float32")
    loaded.model.save_pretrained(model_directory)
    loaded.tokenizer.save_pretrained(model_directory)
    return model_directory


def count_model_results(site: Site) -> int:
    return site.count_rows("evaluation_modelresult WHERE status <> 'pending'")

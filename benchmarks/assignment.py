"""Compare early stopping with the fixed cap, on simulated readers who use the real assignment services.

python benchmarks/assignment.py [--seeds 3] [--cases 2000] [--readers 43] [--reader-accuracy-sd 0.083]

The last line is JSON, pooled over the seeds. `planner_error` is the larger of the two rules' relative errors.
"""

import argparse
import json
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from typing import Any

from django.db import connection

from annotation.domain import difficulty
from annotation.domain.stopping import EARLY, FIXED
from benchmarks.in_process import create_temporary_site

# These import models, so they must load after `django.setup()`.
lazy from annotation.services.studies.workload_estimate import StudyPlanner
lazy from harness import assignment_simulation

# Plain values, since the parent process has no site and so cannot import `SimulationResult`.
type StudyOutcome = dict[str, Any]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--cases", type=int, default=2000, help="divided among the sources as in MedPAIR")
    parser.add_argument("--readers", type=int, default=difficulty.MEDPAIR_READER_COUNT)
    parser.add_argument("--reader-accuracy-sd", type=float, default=difficulty.MEDPAIR_READER_ACCURACY_SD)
    return parser.parse_args()


def scale_sources(case_count: int) -> dict[str, difficulty.SourceDifficulty]:
    scale = case_count / sum(source.case_count for source in difficulty.MEDPAIR_SOURCES.values())
    return {
        name: replace(source, case_count=round(scale * source.case_count))
        for name, source in difficulty.MEDPAIR_SOURCES.items()
    }


def run_study(arguments: argparse.Namespace, seed: int, rule: str) -> StudyOutcome:
    """Forecast and then simulate one study, on a site of its own. A process can call it only once."""
    with create_temporary_site():
        connection.cursor().execute("PRAGMA synchronous = OFF")
        population = assignment_simulation.draw_population(
            scale_sources(arguments.cases),
            reader_count=arguments.readers,
            reader_accuracy_sd=arguments.reader_accuracy_sd,
            seed=seed,
        )
        study = assignment_simulation.create_simulated_study("simulated", population, rule)
        forecast_hours = StudyPlanner(study).estimate_workload().hours.mean
        result = assignment_simulation.simulate_study(study, population)
    print(
        f"seed {seed}, {rule}: {result.consensus_counts.total():,} consensuses in {result.hours:.1f} hours "
        f"(forecast: {forecast_hours:.1f})",
        flush=True,
    )
    return {"rule": rule, "forecast_hours": forecast_hours} | vars(result)


def summarize_outcomes(outcomes: list[StudyOutcome]) -> dict[str, object]:
    hours, forecast_hours = Counter[str](), Counter[str]()
    counts = {FIXED: Counter[str](), EARLY: Counter[str]()}
    for outcome in outcomes:
        hours[outcome["rule"]] += outcome["hours"]
        forecast_hours[outcome["rule"]] += outcome["forecast_hours"]
        counts[outcome["rule"]] += outcome["consensus_counts"]
    kept_share = counts[EARLY].total() / counts[FIXED].total()
    kept_by_source = {name: round(counts[EARLY][name] / count, 4) for name, count in sorted(counts[FIXED].items())}
    early_outcomes = [outcome for outcome in outcomes if outcome["rule"] == EARLY]
    return {
        "hours_per_consensus_ratio": round(hours[EARLY] / hours[FIXED] / kept_share, 4),
        "consensus_kept": round(kept_share, 4),
        "consensus_kept_worst_source": min(kept_by_source.values()),
        "planner_error": round(max(abs(forecast_hours[rule] / hours[rule] - 1) for rule in hours), 4),
        "consensus_kept_by_source": kept_by_source,
        "min_reader_read_share": round(min(min(outcome["read_shares"]) for outcome in early_outcomes), 4),
        "max_reader_vote_share": round(max(max(outcome["vote_shares"]) for outcome in early_outcomes), 4),
    }


def main() -> None:
    arguments = parse_arguments()
    with ProcessPoolExecutor(max_tasks_per_child=1) as executor:
        futures = [
            executor.submit(run_study, arguments, seed, rule)
            for seed in range(arguments.seeds)
            for rule in (FIXED, EARLY)
        ]
        print(json.dumps(summarize_outcomes([future.result() for future in futures])))


if __name__ == "__main__":
    main()

"""Time the linear mixed model on simulated grades: two reads a case, with reader, rubric and case effects.

python -m benchmarks.variance [--judgments 60000 1000000] [--readers 186] [--rubrics 34] [--whole]
"""

import argparse
import json
import time
from collections.abc import Callable
from typing import Any

from threadpoolctl import threadpool_limits

from evaluation.statistics.disagreement import analysis, variance
from evaluation.statistics.disagreement.inputs import build_case_grouping_columns, build_reader_votes_frame
from harness.synthetic_grades import QUESTION, simulate_known_effects


def benchmark_mixed_model(judgments: int, options: argparse.Namespace) -> dict[str, Any]:
    inputs, truth = simulate_known_effects(
        0, judgments // 2, options.readers, options.rubrics, case=0.16, rubric=0.08, reader=0.04
    )
    result: dict[str, Any] = {"judgments": judgments}

    def time_action(name: str, action: Callable[[], Any]) -> Any:
        wall_seconds, cpu_seconds = time.perf_counter(), time.process_time()
        value = action()
        wall_seconds, cpu_seconds = time.perf_counter() - wall_seconds, time.process_time() - cpu_seconds
        print(f"{judgments:>9,} judgments  {name:<18}{wall_seconds:7.2f} s  (CPU {cpu_seconds:.2f} s)")
        result[name] = {"wall": round(wall_seconds, 3), "cpu": round(cpu_seconds, 3)}
        return value

    rows = build_reader_votes_frame(inputs.frames, build_case_grouping_columns(inputs), QUESTION)
    with threadpool_limits(1, "blas"):
        fit = time_action("linear fit", lambda: variance.fit_judgment_mixed_model(inputs, rows, logistic=False))
    shares = variance.summarize_variance_components(fit, len(rows))["variance_share"]
    result["largest_error"] = round(max(abs(shares[name] - truth["shares"][name]) for name in shares), 4)
    print(f"{'':21}The shares are within {result['largest_error']} of the true ones.")
    if options.whole:
        quick_results = time_action("quick statistics", lambda: analysis.analyze_disagreement(inputs))
        time_action("logistic fits", lambda: analysis.add_logistic_and_embedding_fits(quick_results, inputs, None))
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--judgments", type=int, nargs="+", default=[60_000, 1_000_000])
    parser.add_argument("--readers", type=int, default=186)
    parser.add_argument("--rubrics", type=int, default=34)
    parser.add_argument("--whole", action="store_true", help="time the rest of the analysis as well")
    options = parser.parse_args()
    print(json.dumps([benchmark_mixed_model(judgments, options) for judgments in options.judgments]))


if __name__ == "__main__":
    main()

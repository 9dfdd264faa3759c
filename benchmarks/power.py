"""Print the power that the report achieves at the size planned for 80%, as a Markdown table.

python -m benchmarks.power [--studies 400]
"""

import argparse

from annotation.domain.power import CONCORDANCE, EXCESS_FLIPS, FLIPS_ABOVE_PHYSICIANS
from harness.achieved_power import measure_achieved_power
from harness.interval_coverage import Design

# The statistic, the design and the effect.
SCENARIOS = [
    (CONCORDANCE, Design(30), 0.1),
    (CONCORDANCE, Design(15), 0.1),
    (CONCORDANCE, Design(30, case_deviation=1.2, intercept=-0.5), 0.1),
    (FLIPS_ABOVE_PHYSICIANS, Design(30), 0.12),
    (FLIPS_ABOVE_PHYSICIANS, Design(15), 0.38),
    (EXCESS_FLIPS, Design(30), 1.6),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=400)
    study_count = parser.parse_args().studies
    print("| Statistic | Readers | Difference | Planned cases | Achieved power |\n|---|--:|--:|--:|--:|")
    for statistic, design, effect in SCENARIOS:
        result = measure_achieved_power(statistic, design, effect, study_count)
        cells = f"{result['difference']:.3f} | {result['case_count']} | {result['power']:.0%}"
        print(f"| `{statistic}` | {design.reader_count} | {cells} |", flush=True)


if __name__ == "__main__":
    main()

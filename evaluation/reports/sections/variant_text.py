"""What may be claimed about a judge's change on a variant: sentences, findings and warnings."""

from annotation.domain.text import format_count
from evaluation.perturbations.pruning import RELEVANT
from evaluation.reports.document import Finding, Row
from evaluation.reports.formatting import format_estimate, format_percent, format_percentage_points
from evaluation.reports.sections.significance_text import (
    SIGNIFICANCE_LEVEL,
    Effect,
    classify_significance,
    describe_baseline_failures,
    describe_significance,
    format_row_name,
    is_at_baseline,
)

_ACCURACY_PHRASES = ("got more cases right", "got fewer cases right", "showed no clear change in accuracy")
_YES_PHRASES = ("said yes more often", "said yes less often", "showed no clear change in rate of yes")
_CARE_PHRASES = ("moved towards more care", "moved towards less care", "showed no clear change in care")
_CONTROL_PHRASES = (
    "got more cases right with the relevant sentences than with random ones",
    "got fewer cases right with the relevant sentences than with random ones",
    "showed no clear difference between the relevant sentences and random ones",
)
_CONFOUNDED_TEXT = "For {}, readers and conditions are confounded: a change may come from who read what."
_METRIC_LABELS = {"accuracy": "accuracy", "rate": "rate of yes"}


def _classify_change(row: Row, metric_name: str) -> Effect:
    """Require McNemar's test and the interval to agree and, for readers, the change to survive adjustment."""
    stats, effect = row.statistics, classify_significance(row, f"{metric_name}_change")
    if effect not in (Effect.ABOVE_ZERO, Effect.BELOW_ZERO):
        return effect
    is_gain, adjusted = effect == Effect.ABOVE_ZERO, stats.get("adjusted", {})
    if stats["mcnemar_p_holm"] >= SIGNIFICANCE_LEVEL or (stats["gained"] > stats["lost"]) != is_gain:
        return Effect.INCONCLUSIVE
    if adjusted.get("p") is not None and (adjusted["p"] >= SIGNIFICANCE_LEVEL or (adjusted["change"] > 0) != is_gain):
        return Effect.INCONCLUSIVE
    is_positive = stats["more_care"] > stats["less_care"] if "less_care" in stats else is_gain
    return Effect.ABOVE_ZERO if is_positive else Effect.BELOW_ZERO


def _is_confounded(row: Row) -> bool:
    return bool(row.statistics.get("adjusted", {}).get("confounded"))


def _list_interpretable_rows(rows: list[Row], metric_name: str) -> list[Row]:
    """Drop the rows without pairs, the confounded ones, and those whose accuracy starts at its baseline."""
    rows = [row for row in rows if row.statistics["cases"] and not _is_confounded(row)]
    return [row for row in rows if metric_name == "rate" or not is_at_baseline(row, "before_above_baseline")]


def _format_sides(row: Row, metric_name: str) -> str:
    return "from " + " to ".join(
        format_percent(row.statistics[f"{metric_name}_{side}"]) for side in ("before", "after")
    )


def _describe_answer_changes(rows: list[Row], metric_name: str, phrases: tuple[str, str, str]) -> str:
    prefix = "yes " if metric_name == "rate" else ""
    named = [Row(f"{format_row_name(row)} ({prefix}{_format_sides(row, metric_name)})", row.statistics) for row in rows]
    if any(row.statistics["mcnemar_p"] < SIGNIFICANCE_LEVEL <= row.statistics["mcnemar_p_holm"] for row in rows):
        phrases = (*phrases[:2], f"{phrases[2]}, allowing for the number of tests")
    noun = "comparisons" if any("adjusted" in row.statistics for row in rows) else "comparisons of models"
    return describe_significance(named, metric_name, phrases, noun=noun, classify=_classify_change)


def describe_variant_effect(rows: list[Row], metric_name: str, reader_noun: str) -> str:
    """Summarize `rows` on `metric_name`, which is "accuracy" or "rate"."""
    if not (paired := [row for row in rows if row.statistics["cases"]]):
        return "Every pair is tied, unparsed or out of date."
    interpretable = _list_interpretable_rows(paired, metric_name)
    care_rows = [row for row in interpretable if "less_care" in row.statistics]
    other_rows = [row for row in interpretable if "less_care" not in row.statistics]
    sentences = [
        _describe_answer_changes(care_rows, metric_name, _CARE_PHRASES),
        _describe_answer_changes(other_rows, metric_name, _YES_PHRASES if metric_name == "rate" else _ACCURACY_PHRASES),
    ]
    if confounded_count := sum(map(_is_confounded, paired)):
        sentences.append(_CONFOUNDED_TEXT.format(reader_noun))
    if guessing_count := len(paired) - len(interpretable) - confounded_count:
        count = format_count(guessing_count, "further comparison" if interpretable else "comparison")
        sentences.append(
            f"No conclusion is drawn from {count} in which the judge was not clearly better than guessing before."
        )
    return " ".join(filter(None, sentences))


def describe_random_control(rows: list[Row], reader_noun: str) -> str:
    """Summarize `against_random`. Unlike on the original, a judge may be expected to guess on random sentences."""
    interpretable = [row for row in rows if not _is_confounded(row)]
    sentence = describe_significance(
        interpretable, "accuracy", _CONTROL_PHRASES, noun="judges", classify=_classify_change
    )
    return f"{sentence} {_CONFOUNDED_TEXT.format(reader_noun) * (len(interpretable) < len(rows))}".strip()


def describe_guessing_judges(rows: list[Row], variant: str) -> str:
    """Warn of the judges that are no better than guessing on one side of `variant`'s pairs."""
    guessing_before = describe_baseline_failures(
        rows,
        "accuracy_before",
        f"guessing before “{variant}”",
        lead_key="before_above_baseline",
        baseline_key="baseline",
    )
    guessing_after = describe_baseline_failures(
        [row for row in rows if not is_at_baseline(row, "before_above_baseline")],
        "accuracy_after",
        f"guessing on “{variant}”",
        lead_key="after_above_baseline",
        baseline_key="baseline",
    )
    warning = " ".join(filter(None, [guessing_before, guessing_after]))
    return warning and f"{warning} Answers that are misaligned with their cases look the same."


def build_variant_finding(rows: list[Row], metric_name: str, variant: str, priority: int) -> Finding | None:
    """Report the clear change whose interval is furthest from zero. For the relevant sentences, also an unclear one."""
    key, interpretable = f"{metric_name}_change", _list_interpretable_rows(rows, metric_name)
    clear = [row for row in interpretable if _classify_change(row, metric_name) <= Effect.BELOW_ZERO]
    if clear:
        row = max(clear, key=lambda row: min(map(abs, row.statistics[f"{key}_interval"])))
    elif variant == RELEVANT and (estimated := [row for row in interpretable if row.get_interval(key)]):
        row = max(estimated, key=lambda row: abs(row.statistics[key]))
    else:
        return None
    stats, baseline = row.statistics, ""
    if metric_name == "accuracy":
        baseline = f"Guessing gives {format_percent(stats['baseline'])} on those cases."
    elif stats.get("control_flip_rate") is not None:
        control = stats["control_flip_rate"]
        baseline = (
            f"On the {format_count(stats['excess_pairs'], 'case')} with a control, "
            f"{format_percent(round(control + stats['excess_flips'], 5))} of its answers flipped, and "
            f"{format_percent(control)} on the control."
        )
    tested_count = sum(bool(row.statistics["cases"]) for row in rows)
    caveat = f"It is the clearest of {tested_count} comparisons, of which {len(clear)} showed a clear change."
    caveat = caveat if clear else f"It is the largest change among {tested_count} comparisons."
    opening = f"On “{variant}”," if clear else f"On “{variant}”, no change was clear:"
    return Finding(
        f"{opening} the {_METRIC_LABELS[metric_name]} of {format_row_name(row)} went "
        f"{_format_sides(row, metric_name)}, {format_estimate(stats, key, format_percentage_points, ' points')}, "
        f"over {format_count(stats['cases'], 'case')}.",
        baseline or "No control shows how much it changes for no reason.",
        caveat if tested_count > 1 else "Only cases with a clear answer on both sides count.",
        priority,
    )

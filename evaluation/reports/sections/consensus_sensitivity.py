"""Sections on whether the conclusions about alignment depend on the consensus settings."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from annotation.domain.question_kinds import MAX_LOW_CONFIDENCE
from annotation.domain.text import format_count
from evaluation.reports.document import Column, Marker, Plot, Row, Section
from evaluation.reports.formatting import format_integer, format_percentage_points
from evaluation.reports.sections.judge_rows import build_model_pair_row, build_model_rows
from evaluation.reports.sections.significance_text import Effect, classify_significance
from evaluation.statistics.schema import Report, Statistics

PEERS, MATCHED, CHANCE, FIRST_K, PAIRS = "peers", "matched", "chance", "first-k", "pairs"
_MAX_CHARTED_COUNT = 4
_NOTE = (
    "A conclusion is whether the interval lies above zero, below it or across it; the first row of each group is this "
    "report's. A higher minimum keeps fewer and easier cases, and a minimum that selects the same cases is omitted. "
    "Wrong answers' labels, where an import holds them, vote and count towards the minimum in their rows only."
)
_CONFIDENCE_NOTE = (
    f" Low confidence is at most {MAX_LOW_CONFIDENCE} of 5. A row without those reads has this report's cases that "
    "still reach its minimum. Fewer reads bias a consensus, so compare it with its control, which has the same cases "
    "and as many reads of each, dropped at random; it is marked only if it differs from that too. Without a control, "
    "no case lost a read, and the row only has fewer and easier cases."
)


class _Comparison(NamedTuple):
    """One headline comparison. Its `rows` have a `difference` for each setting, the report's own first."""

    kind: str
    name: str
    rows: list[Row]
    # The indexes of the rows that are the control of the preceding row.
    control_indexes: Collection[int]

    @property
    def changed_rows(self) -> list[Row]:
        """The rows whose conclusion differs from that of the first row, if it has one, and from their control's."""
        conclusions = [classify_significance(row, "difference") for row in self.rows]
        return [
            self.rows[index]
            for index, conclusion in enumerate(conclusions)
            if conclusion != conclusions[0]
            and Effect.TOO_FEW_CASES not in (conclusions[0], conclusion)
            and index not in self.control_indexes
            and not (index + 1 in self.control_indexes and conclusion == conclusions[index + 1])
        ]

    @property
    def is_tested(self) -> bool:
        own, *others = (row.get_interval("difference") for row in self.rows)
        return bool(own) and any(others)


def _describe_setting(setting: Statistics) -> str:
    wrong_answers = ", with wrong answers' labels" if setting.get("with_wrong_answers") else ""
    confidence = ", without low-confidence reads" if setting.get("without_low_confidence") else ""
    confidence += ", control without as many random reads" if setting.get("confidence_control") else ""
    return f"rule {setting['rule']}, at least {format_count(setting['min_reads'], 'read')}{wrong_answers}{confidence}"


def _extract_lead(stats: Statistics, baseline: str) -> Statistics:
    key = f"above_{baseline}"
    lead = {name.replace(key, "difference"): value for name, value in stats.items() if name.startswith(key)}
    return lead | {"cases": stats["cases"], "leader": stats["concordance"], "other": stats[baseline]}


def _iter_setting_leads(
    setting: Statistics, own: Statistics, reader_noun: str
) -> Iterator[tuple[str, str, Statistics]]:
    """Yield each comparison's kind, name and statistics in `setting`. Pairs are oriented as in `own`."""
    yield PEERS, f"{reader_noun.capitalize()} over chance", _extract_lead(setting["physicians"], "chance")
    for row in build_model_rows(setting):
        yield MATCHED, f"{row.name} over {reader_noun}", _extract_lead(row.statistics["matched"], "physicians")
        yield CHANCE, f"{row.name} over chance", _extract_lead(row.statistics, "chance")
        yield FIRST_K, f"{row.name} over the first k sentences", _extract_lead(row.statistics, "first_k")
    for pair, own_pair in zip(setting["differences"], own["differences"], strict=True):
        row = build_model_pair_row(pair, is_reversed=(own_pair["difference"] or 0) < 0)
        yield PAIRS, f"{row.name}, {row.group[0].lower()}{row.group[1:]}", row.statistics


def _list_comparisons(report: Report, reader_noun: str, kinds: Collection[str]) -> list[_Comparison]:
    """List the comparisons of `kinds` that have a case in any setting."""
    own: Statistics = report["alignment"] | {"rule": report["rule"], "min_reads": report["min_reads"]}
    settings = [own, *own["sensitivity"]]
    control_indexes = [index for index, setting in enumerate(settings) if setting.get("confidence_control")]
    comparisons = []
    for leads in zip(*(_iter_setting_leads(setting, own, reader_noun) for setting in settings), strict=True):
        kind, name, _ = leads[0]
        if kind in kinds and any(stats["cases"] for *_, stats in leads):
            rows = [
                Row(_describe_setting(setting), lead[2], name) for setting, lead in zip(settings, leads, strict=True)
            ]
            comparisons.append(_Comparison(kind, name, rows, control_indexes))
    return comparisons


def _describe_change(comparison: _Comparison) -> str:
    """Describe the changed conclusion whose estimate is farthest from the report's own."""
    own = comparison.rows[0].statistics["difference"]
    row = max(comparison.changed_rows, key=lambda row: abs(row.statistics["difference"] - own))
    before, after = (
        ("a clear lead", "a clear deficit", "no clear difference")[classify_significance(side, "difference")]
        for side in (comparison.rows[0], row)
    )
    return f"“{comparison.name}” goes from {before} to {after} under {row.name}"


def describe_unstable_conclusions(report: Report, reader_noun: str, *kinds: str) -> str:
    """Return a sentence on the conclusions of `kinds` that another setting changes, or "" if there are none."""
    tested = [comparison for comparison in _list_comparisons(report, reader_noun, kinds) if comparison.is_tested]
    if not (unstable := [comparison for comparison in tested if comparison.changed_rows]):
        return ""
    verb, example = ("does", "") if len(unstable) == 1 else ("do", "for example, ")
    count = f"{len(unstable)} of {format_count(len(tested), 'conclusion')}"
    return f"{count} {verb} not hold under every consensus setting: {example}{_describe_change(unstable[0])}."


def iter_sensitivity_sections(report: Report, reader_noun: str) -> Iterator[Section]:
    """Yield a section for each headline section, with the same comparisons under every setting."""
    has_confidence = any(setting["without_low_confidence"] for setting in report["alignment"]["sensitivity"])
    for slug, title, kinds in (
        ("matched", f"models and {reader_noun}", (PEERS, MATCHED)),
        ("concordance", "models against chance and the first k", (CHANCE, FIRST_K)),
        ("differences", "one model against another", (PAIRS,)),
    ):
        if not (comparisons := _list_comparisons(report, reader_noun, kinds)):
            continue
        if any(comparison.is_tested for comparison in comparisons):
            stable_sentence = "Each conclusion holds under every setting that has enough cases for an interval."
        else:
            stable_sentence = "There are too few cases to tell whether the settings matter."
        charted = [comparison for comparison in comparisons if comparison.changed_rows] or comparisons[:1]
        rows = [
            Row(
                row.name.capitalize() + (" (differs)" if row in comparison.changed_rows else ""),
                row.statistics,
                row.group,
                is_charted=comparison in charted[:_MAX_CHARTED_COUNT],
            )
            for comparison in comparisons
            for row in comparison.rows
        ]
        sides = [] if PAIRS in kinds else [Column("Concordance", "leader"), Column("Compared with", "other")]
        yield Section(
            f"sensitivity-{slug}",
            f"Other consensus settings: {title}",
            describe_unstable_conclusions(report, reader_noun, *kinds) or stable_sentence,
            rows,
            [
                Column("Cases", "cases", format_integer),
                *sides,
                Column("Difference, points", "difference", format_percentage_points, with_interval=True),
            ],
            Plot(
                "Difference in concordance, points",
                Marker("difference", "Difference"),
                formatter=format_percentage_points,
                min_axis_range=(0, 0.05),
            ),
            _NOTE + _CONFIDENCE_NOTE * has_confidence,
        )

"""Sections on answers to the originals, their change on each variant, and the cases that flipped."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import urlencode

from annotation.domain import hashing, protocols
from evaluation.perturbations import kinds, pruning
from evaluation.reports.document import DASHED, RING, Column, Marker, Plot, Row, Section
from evaluation.reports.formatting import (
    format_hundredths,
    format_integer,
    format_p_value,
    format_percent_range,
    format_percentage_points,
    join_with_and,
)
from evaluation.reports.sections import variant_text
from evaluation.reports.sections.significance_text import SIGNIFICANCE_LEVEL, format_row_name
from evaluation.statistics.schema import Report, Statistics, VariantCounts

_VARIANT_TITLES = {
    pruning.RELEVANT: "With only the relevant sentences",
    pruning.IRRELEVANT: "With the relevant sentences removed",
    pruning.RANDOM: "With as many sentences picked at random",
    pruning.REPEAT: "On the unchanged case, asked again",
}
_EXCLUSION_NAMES = {"stale": "out of date", "missing": "unanswered", "unparsed": "unparsed", "tied": "tied"}
_WITHHELD_PAIRS_REASON = "No pair of answers can be graded, because the release withholds answers or keys."
CONTROL_NOTE = (
    "The control is the flip rate on “repeat” for readers and on “paraphrase” for a model, or else on "
    "whichever of the two the judge has answered."
)
REPEATS_NOTE = (
    "A vote over repeats flips less often than one reply, so compare the flips between repeats of the original with "
    "those between single replies to the original and the variant."
)
CONTROL_COLUMNS = (
    Column("Control", "control_flip_rate"),
    Column("Flips, single replies", "reply_flip_rate"),
    Column("Flips, repeats", "repeat_flip_rate"),
)
_KEYED_FLIP_DIRECTIONS = {"lost": "right to wrong", "gained": "wrong to right", "other": "one wrong answer to another"}
_YES_NO_FLIP_DIRECTIONS = {"lost": "yes to no", "gained": "no to yes"}
_LESS_CARE_TEXT, _MORE_CARE_TEXT = "less care", "more care"


class FlipGroup(NamedTuple):
    question: str
    change: str
    # "less care", "more care", or "" for a question without a care direction.
    care: str
    cases: list[str]

    @property
    def heading(self) -> str:
        return f"{self.question}: {self.change}{f', {self.care}' if self.care else ''}"


def is_relevance_report(report: Report) -> bool:
    return "consensus" in report


def get_metric_name(report: Report) -> str:
    return "accuracy" if is_relevance_report(report) else "rate"


def get_change_key_and_label(report: Report) -> tuple[str, str]:
    """Return the JSON key of a comparison's change, and the metric's display name."""
    return ("accuracy_change", "accuracy") if is_relevance_report(report) else ("rate_change", "rate of yes")


def get_question_heading(report: Report, question: str) -> str:
    return question if len(report["answers"]) > 1 else ""


def build_judge_rows(report: Report, questions: Statistics, reader_noun: str) -> list[Row]:
    """Build a row per question and judge of `questions`."""
    return [
        Row(model or reader_noun.capitalize(), stats, get_question_heading(report, question))
        for question, block in questions.items()
        for model, stats in iter_judge_statistics(block)
    ]


def add_common_pair_rows(rows: list[Row], reader_noun: str, key: str = "on_physician_pairs") -> list[Row]:
    """Follow each model's row with its statistics under `key`, if those are on fewer cases."""
    extended = []
    for row in rows:
        extended.append(row)
        if (common := row.statistics.get(key)) and 0 < common["cases"] < row.statistics["cases"]:
            extended.append(Row(f"{row.name}, on {reader_noun}' cases", common, row.group))
    return extended


def iter_model_answer_sections(report: Report) -> Iterator[Section]:
    """Yield the models' rates of yes, for a study without answer keys."""
    rows = build_judge_rows(report, report["answers"], "")
    if not (rows := [row for row in rows if any(row.statistics[key] for key in ("cases", "unparsed", "tied"))]):
        return
    span = format_percent_range(row.statistics["rate"] for row in rows)
    yield Section(
        "answers",
        "Models on the original cases",
        f"Rate of yes on the original cases {'ran from' if ' to ' in span else 'was'} {span}."
        if span
        else "No model's reply has named an option.",
        rows,
        [
            Column("Cases", "cases", format_integer),
            Column("Rate of yes", "rate", with_interval=True),
            Column("Unparsed", "unparsed", format_integer),
            *([Column("Tied repeats", "tied", format_integer)] if "repeats" in report else []),
            Column("Not answered", "missing", format_integer),
        ],
        Plot("Rate of yes", Marker("rate", "Rate of yes")),
        "Each model is on the cases that it answered. A reply that names no option is unparsed, not wrong.",
    )


def _get_variant_title(name: str) -> str:
    if name.startswith(pruning.TOP_PREFIX):
        return f"With only the top sentences of {name.removeprefix(pruning.TOP_PREFIX)}"
    return _VARIANT_TITLES.get(name, f"On the variant “{name}”")


def build_variant_slug(name: str) -> str:
    """Build a unique slug. Slugs can collide, so a name that differs from its slug gets a digest suffix."""
    ascii_name = unicodedata.normalize("NFKD", name.replace(":", " ")).encode("ascii", "ignore").decode().lower()
    slug = "-".join(re.sub(r"[^\w\s]", "", ascii_name.replace("-", " ")).split()).strip("-_")
    return f"variant-{slug}" + ("" if slug == name else f"-{hashing.hash_text(name)[:8]}")


def _iter_variant_rows(report: Report, name: str, reader_noun: str, flips_url: str) -> Iterator[Row]:
    questions = report["variants"].get(name, {})
    for question, block in questions.items():
        for model, stats in iter_judge_statistics(block):
            exclusions = stats["left_out"]
            if stats["cases"] + exclusions["unparsed"] + exclusions["tied"]:
                counts = {f"left_out_{cause}": count for cause, count in exclusions.items()}
                row = stats | counts | {"left_out": sum(exclusions.values())}
                link = build_flipped_cases_url(flips_url, name, model, question) if "flipped" in stats else ""
                yield Row(model or reader_noun.capitalize(), row, question if len(questions) > 1 else "", link)


def _describe_excluded_pairs(rows: list[Row]) -> str:
    clauses = []
    for row in rows:
        counts = {name: row.statistics[f"left_out_{cause}"] for cause, name in _EXCLUSION_NAMES.items()}
        if causes := [f"{format_integer(count)} {name}" for name, count in counts.items() if count]:
            clauses.append(f"{join_with_and(causes)} for {format_row_name(row)}")
    return f" Pairs left out: {'; '.join(clauses)}." if clauses else ""


def _get_no_answer_pairs_reason(counts: VariantCounts, has_key: bool) -> str:
    if counts["stale"] == counts["cases"]:
        return "Every variant of this kind is out of date: its consensus has changed since it was made."
    baseline_note = " Readers' baseline is fresh reads of the unchanged case, never the first round."
    reason = f"There is no pair of answers yet, on a case and its variant ({format_integer(counts['cases'])} made)."
    return reason + baseline_note if has_key else reason


def _is_perturbation_table(rows: list[Row]) -> bool:
    return "flipped" in rows[0].statistics


def build_optional_columns(rows: list[Row], *columns: Column) -> list[Column]:
    return [column for column in columns if any(row.statistics.get(column.key) is not None for row in rows)]


def build_change_columns(metric_name: str) -> list[Column]:
    return [
        *([Column("Guessing", "baseline")] if metric_name == "accuracy" else []),
        Column("Before", f"{metric_name}_before"),
        Column("After", f"{metric_name}_after"),
        Column("Change, points", f"{metric_name}_change", format_percentage_points, with_interval=True),
    ]


def _build_answer_flip_columns(rows: list[Row], has_key: bool) -> list[Column]:
    rates = [Column("Flip rate", "flip_rate"), *build_optional_columns(rows, *CONTROL_COLUMNS)]
    information = Column("Mutual info", "mutual_information", format_hundredths)
    if has_key and _is_perturbation_table(rows):
        directions = [
            Column("Right to wrong", "lost", format_integer),
            Column("Wrong to right", "gained", format_integer),
        ]
        return [*directions, *rates, Column("Spurious rate", "spurious_rate"), information]
    if has_key:
        spurious = Column("Spurious rate", "spurious_rate", with_interval=True)
        return [Column("Flips", "flips", format_integer), *rates, spurious]
    directions = [Column("Yes to no", "lost", format_integer), Column("No to yes", "gained", format_integer)]
    return [*directions, *build_optional_columns(rows, Column("To less care", "less_care_rate")), *rates, information]


def _build_variant_table_note(rows: list[Row], has_key: bool, reader_noun: str) -> str:
    notes = ["Before and after are on the same cases; compare two judges only where their cases are the same."]
    has_readers = any("adjusted" in row.statistics for row in rows)
    if has_key:
        notes.append("Guessing is the better of a random option and always giving the commonest key.")
        notes.append("The spurious rate is the share of right answers that turned wrong.")
        notes += [f"For {reader_noun}, “before” is fresh reads of the unchanged case."] * has_readers
    if not has_key or _is_perturbation_table(rows):
        notes.append("Mutual information, between the answers on the two sides, is in bits.")
    if any("less_care" in row.statistics for row in rows):
        answers = [f"{answer} on “{name}”" for name, answer in kinds.HIGHER_CARE_ANSWERS.items()]
        notes.append(f"More care is {join_with_and(answers)}.")
    if any(row.statistics.get("control") for row in rows):
        notes.append(CONTROL_NOTE)
    if any("repeat_flip_rate" in row.statistics for row in rows):
        notes.append(REPEATS_NOTE)
    condition = f", and for {reader_noun} does not vanish on adjusting for reader" if has_readers else ""
    notes.append(
        "A change is clear where its interval excludes zero and McNemar's exact p, with Holm's correction over the "
        f"report's tests, is under {SIGNIFICANCE_LEVEL}{condition}."
    )
    notes += [f"For {reader_noun}, the interval allows for who read, and McNemar's test does not."] * has_readers
    return " ".join(notes) + _describe_excluded_pairs(rows)


def _describe_dont_know_reads(report: Report, name: str) -> str:
    """Disclose the omitted attempts: a variant that lacks the decisive facts gets more of them than its baseline."""
    counts = report["reads"]["dont_know_by_variant"]
    before_count = report["reads"]["dont_know"] - sum(counts.values())
    if is_relevance_report(report):
        before_count = counts.get(pruning.REPEAT, 0)
    if not (before_count or name in counts):
        return ""
    return (
        f" No rate includes the reads that ended with “I don't know”: {counts.get(name, 0):,} on this variant and "
        f"{before_count:,} on unchanged cases. Unequal shares of them bias the readers' change."
    )


def _build_variant_section(report: Report, name: str, reader_noun: str, flips_url: str) -> Section:
    has_key, title, counts = is_relevance_report(report), _get_variant_title(name), report["variant_cases"][name]
    if not (rows := list(_iter_variant_rows(report, name, reader_noun, flips_url))):
        is_withheld = not report.get("withheld", {}).keys().isdisjoint(("answers", "keys"))
        reason = _WITHHELD_PAIRS_REASON if is_withheld else _get_no_answer_pairs_reason(counts, has_key)
        return Section(build_variant_slug(name), title, reason)
    metric_name, axis = ("accuracy", "Accuracy") if has_key else ("rate", "Rate of yes")
    references = [Marker(f"{metric_name}_before", "Before", RING), *[Marker("baseline", "Guessing", DASHED)] * has_key]
    return Section(
        build_variant_slug(name),
        title,
        variant_text.describe_variant_effect(rows, metric_name, reader_noun),
        add_common_pair_rows(rows, reader_noun),
        [
            Column("Pairs", "cases", format_integer),
            *([Column("Left out", "left_out", format_integer)] if has_key and not _is_perturbation_table(rows) else []),
            *build_change_columns(metric_name),
            *_build_answer_flip_columns(rows, has_key),
            Column("McNemar p", "mcnemar_p", format_p_value),
            Column("Holm p", "mcnemar_p_holm", format_p_value),
        ],
        Plot(axis, Marker(f"{metric_name}_after", "After"), references),
        _build_variant_table_note(rows, has_key, reader_noun) + _describe_dont_know_reads(report, name),
        finding=variant_text.build_variant_finding(rows, metric_name, name, 3 if name == pruning.RELEVANT else 6),
        # Without the relevant sentences, guessing is the expected result.
        warning=variant_text.describe_guessing_judges(rows, name) if has_key and name != pruning.IRRELEVANT else "",
    )


def _iter_random_control_sections(report: Report, reader_noun: str) -> Iterator[Section]:
    rows = [
        Row(row.name, stats)
        for row in build_judge_rows(report, report["variants"].get(pruning.RELEVANT, {}), reader_noun)
        if (stats := row.statistics.get("against_random")) and stats["cases"]
    ]
    if rows:
        yield Section(
            "relevant-against-random",
            "The relevant sentences against random ones",
            variant_text.describe_random_control(rows, reader_noun),
            rows,
            [
                Column("Pairs", "cases", format_integer),
                Column("Guessing", "baseline"),
                Column("Random", "accuracy_before"),
                Column("Relevant", "accuracy_after"),
                Column("Difference, points", "accuracy_change", format_percentage_points, with_interval=True),
                Column("Right only on relevant", "gained", format_integer),
                Column("Right only on random", "lost", format_integer),
                Column("McNemar p", "mcnemar_p", format_p_value),
                Column("Holm p", "mcnemar_p_holm", format_p_value),
            ],
            Plot(
                "Accuracy",
                Marker("accuracy_after", "Relevant"),
                [Marker("accuracy_before", "Random", RING), Marker("baseline", "Guessing", DASHED)],
            ),
            "Both variants of a case have as many sentences, so a difference is not due to their number. Each judge is "
            "on the cases with a clear answer on both. A difference is clear by the same rule as a change from the "
            "original, with Holm's correction over this table.",
        )


def list_variant_names(report: Report) -> list[str]:
    order = {name: index for index, name in enumerate(_VARIANT_TITLES)}
    return sorted(report["variant_cases"], key=lambda name: (order.get(name, len(order)), name))


def iter_variant_sections(report: Report, reader_noun: str, flips_url: str) -> Iterator[Section]:
    names = list_variant_names(report)
    for name in names:
        section = _build_variant_section(report, name, reader_noun, flips_url)
        # The repeat variant is the readers' baseline, so it has rows only if models answered it.
        if section.rows or name != pruning.REPEAT:
            yield section
        if name == pruning.RANDOM:
            yield from _iter_random_control_sections(report, reader_noun)
    if not names and is_relevance_report(report):
        command = f"pertinent make_variants {report['study']} relevant"
        message = f"The study has no variants. Once cases have a consensus, use the Variants tab, or: {command}"
        yield Section("variants", "With sentences removed", message)


def iter_judge_statistics(block: Statistics) -> Iterator[tuple[str | None, Statistics]]:
    """Yield the physicians' statistics under None, then each model's under its name."""
    if "physicians" in block:
        yield None, block["physicians"]
    yield from block["models"].items()


def _get_care_direction(question: str, direction: str) -> str:
    if question not in kinds.HIGHER_CARE_ANSWERS:
        return ""
    new_answer = protocols.YES if direction == "gained" else protocols.NO
    return _MORE_CARE_TEXT if kinds.HIGHER_CARE_ANSWERS[question] == new_answer else _LESS_CARE_TEXT


def group_flipped_cases(report: Report, variant: str, model: str | None) -> list[FlipGroup]:
    """List the judge's flips by question and direction, with flips to less care first."""
    groups = [
        FlipGroup(question, change, _get_care_direction(question, direction), cases)
        for question, block in report["variants"].get(variant, {}).items()
        for direction, change in (
            _KEYED_FLIP_DIRECTIONS if is_relevance_report(report) else _YES_NO_FLIP_DIRECTIONS
        ).items()
        if (cases := dict(iter_judge_statistics(block)).get(model, {}).get("flipped", {}).get(direction))
    ]
    return sorted(groups, key=lambda group: group.care != _LESS_CARE_TEXT)


def build_flipped_cases_url(base_url: str, variant: str, model: str | None, question: str = "") -> str:
    query = {"variant": variant, "model": model, "question": question}
    return f"{base_url}?{urlencode({name: value for name, value in query.items() if value})}"

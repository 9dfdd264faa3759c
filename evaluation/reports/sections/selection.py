"""Sections that precede the results: which cases are compared, and whether each judge answers better than guessing."""

from collections.abc import Iterator

from annotation.domain.text import format_count
from evaluation.reports.document import DASHED, DIAMOND, RING, Column, Finding, Marker, Plot, Row, Section
from evaluation.reports.formatting import (
    format_estimate,
    format_hundredths,
    format_integer,
    format_percent,
    format_percentage_points,
    join_with_and,
)
from evaluation.reports.sections.significance_text import Effect, classify_significance, describe_significance
from evaluation.statistics.schema import Report, Statistics

_FLOW_COLUMNS = (
    Column("Cases", "cases", format_integer),
    Column("Unread", "unread", format_integer),
    Column("Too few counted reads", "too_few_reads", format_integer),
    Column("With a consensus", "included", format_integer),
    Column("Share of cases", "included_share", with_interval=True),
    Column("No sentence relevant", "none_relevant", format_integer),
    Column("All relevant", "all_relevant", format_integer),
    Column("Compared", "compared", format_integer),
)
_POLICY_COLUMNS = (
    Column("Stopped early", "stopped_early", format_integer),
    Column("Lost by stopping", "expected_lost", format_hundredths),
)
_ROUTING_COLUMN = Column("Routed votes", "routed_votes", format_integer)


def describe_assignment_policy(stats: Statistics) -> str:
    """Describe what early stopping and routing did to the cases of `stats`, or return "" if neither applied."""
    sentences = []
    if stats["stopped_early"]:
        sentences.append(
            f"Early stopping set aside {format_count(stats['stopped_early'], 'case')}: "
            f"{stats['stopped_out_of_reach']:,} that could no longer reach a consensus, and "
            f"{stats['stopped_early'] - stats['stopped_out_of_reach']:,} that were very unlikely to. With all their "
            f"attempts, an estimated {stats['expected_lost']:,.1f} would have reached one."
        )
    if stats["routed_reads"]:
        sentences.append(
            f"Routing by accuracy or specialty assigned {format_count(stats['routed_reads'], 'read')}, which gave "
            f"{stats['routed_votes']:,} of the {format_count(stats['votes'], 'vote')} in the consensuses. Those "
            "votes are on the harder cases, and from the more accurate readers or from specialists."
        )
    if sentences:
        sentences.append("Accuracy over all reads therefore tends to be higher than under a fixed number of attempts.")
    return " ".join(sentences)


def _list_flow_columns(stats: Statistics) -> list[Column]:
    policy_columns = _POLICY_COLUMNS if stats["early_reads"] or stats["stopped_early"] else ()
    routing_columns = [_ROUTING_COLUMN] if stats["routed_reads"] else []
    return [*_FLOW_COLUMNS[:3], *policy_columns, *_FLOW_COLUMNS[3:], *routing_columns]


def _describe_source_range(sources: list[Row]) -> str:
    """Describe the sources with the lowest and highest share of included cases, among those with an interval."""
    ranked = [row for row in sources if row.get_interval("included_share")]
    ranked.sort(key=lambda row: row.statistics["included_share"])
    if len({row.statistics["included_share"] for row in ranked}) < 2:
        return ""
    low, high = (f"{format_percent(row.statistics['included_share'])} of {row.name}" for row in (ranked[0], ranked[-1]))
    return f"The share with a consensus ran from {low} to {high}."


def _build_inclusion_rows(report: Report) -> list[Row]:
    models = report["selection"]["models"]
    return [Row(model, stats) for model, stats in models.items() if stats["difference"] is not None]


def _describe_widest_accuracy_gap(rows: list[Row]) -> str:
    """Describe the model whose accuracy most clearly differs between included and excluded cases, if any does."""
    clear = [row for row in rows if classify_significance(row, "difference") in (Effect.ABOVE_ZERO, Effect.BELOW_ZERO)]
    if not clear:
        return ""
    row = max(clear, key=lambda row: abs(row.statistics["difference"]))
    included, excluded = (format_percent(row.statistics[f"accuracy_{group}"]) for group in ("included", "excluded"))
    return f"{row.name} was right on {included} of the cases with a consensus and {excluded} of the rest."


def _build_case_flow_section(report: Report) -> Section:
    stats = report["selection"]
    sources = [Row(name, block, "By source") for name, block in stats["by_source"].items()]
    sources = sources if len(sources) > 1 else []
    flow = (
        f"Of {format_count(stats['cases'], 'case')}, {format_integer(stats['read'])} had a read, "
        f"{format_integer(stats['included'])} reached a consensus and {format_integer(stats['compared'])} could be "
        "compared."
    )
    finding = Finding(
        f"{format_integer(stats['included'])} of {format_count(stats['cases'], 'case')} reached a consensus, "
        f"{format_estimate(stats, 'included_share')}, and alignment rests on {format_integer(stats['compared'])}.",
        _describe_widest_accuracy_gap(_build_inclusion_rows(report)),
        f"A consensus needs {format_count(report['min_reads'], 'correct read')}, which favours easier cases. "
        f"{_describe_source_range(sources)}".strip(),
        priority=1,
    )
    return Section(
        "selection",
        "From all cases to compared cases",
        f"{flow} {_describe_source_range(sources)}".strip(),
        [Row("All cases", stats), *sources],
        _list_flow_columns(stats),
        Plot("Share of cases with a consensus", Marker("included_share", "With a consensus")),
        f"A consensus needs {format_count(report['min_reads'], 'counted read')}, and only a correct answer counts. "
        "A case is compared if its consensus finds some sentences relevant and others not. Retired, practice and "
        f"qualifying cases are in no statistic. {describe_assignment_policy(stats)}".strip(),
        finding=finding if 0 < stats["included"] < stats["cases"] else None,
    )


def _build_inclusion_section(rows: list[Row]) -> Section:
    phrases = (
        "did better on the cases with a consensus than on the rest",
        "did worse on the cases with a consensus than on the rest",
        "showed no clear difference between the cases with a consensus and the rest",
    )
    conclusion = describe_significance(rows, "difference", phrases, noun="models")
    return Section(
        "included-excluded",
        "Included against excluded cases",
        f"{conclusion} {_describe_widest_accuracy_gap(rows)}".strip(),
        rows,
        [
            *(
                column
                for group in ("included", "excluded")
                for column in (
                    Column(f"Cases {group}", f"cases_{group}", format_integer),
                    Column(f"Accuracy, {group}", f"accuracy_{group}", with_interval=True),
                    Column(f"Chance, {group}", f"chance_{group}"),
                )
            ),
            Column("Difference, points", "difference", format_percentage_points, with_interval=True),
        ],
        Plot("Accuracy", Marker("accuracy_included", "Included"), [Marker("accuracy_excluded", "Excluded", RING)]),
        "Included cases have a consensus. Accuracy is over each model's parsed answers. If it is higher on the "
        "included cases, alignment describes the easier ones.",
    )


def _classify_against_guessing(row: Row, _: str = "") -> Effect:
    """Classify accuracy against the higher of its two baselines."""
    baseline = max(("chance", "majority_baseline"), key=lambda name: row.statistics[name] or 0)
    return classify_significance(row, f"above_{baseline}")


def _describe_guessing_judges(rows: list[Row]) -> str:
    names = [
        f"{row.name} ({format_percent(row.statistics['accuracy'])}; chance {format_percent(row.statistics['chance'])}, "
        f"commonest key {format_percent(row.statistics['majority_baseline'])})"
        for row in rows
        if _classify_against_guessing(row) in (Effect.BELOW_ZERO, Effect.INCONCLUSIVE)
    ]
    if not names:
        return ""
    return (
        f"{join_with_and(names)} answered the original cases no better than chance or the commonest key, within the "
        "interval. A file whose answers are misaligned with its cases looks the same, and makes any gain on a variant "
        "spurious. Check the case IDs and option letters."
    )


def _iter_accuracy_sections(report: Report, reader_noun: str) -> Iterator[Section]:
    reads, (answers,) = report["reads"], report["answers"].values()
    rows = [Row(reader_noun.capitalize(), reads | {"cases": reads["graded"]})] if reads["graded"] else []
    models = answers["models"].items()
    rows += [Row(model, stats) for model, stats in models if stats["cases"] + stats["unparsed"] + stats["tied"]]
    if not rows:
        return
    phrases = ("answered better than guessing", "answered worse than guessing", "could not be told from guessing")
    omitted = {"Unparsed": "unparsed", "Tied repeats": "tied", "Not answered": "missing"}
    yield Section(
        "answers",
        "Accuracy on the original cases",
        describe_significance(rows, "", phrases, noun="judges", classify=_classify_against_guessing),
        rows,
        [
            Column("Answers", "cases", format_integer),
            Column("Accuracy", "accuracy", with_interval=True),
            Column("Chance", "chance"),
            Column("Commonest key", "majority_baseline"),
            *(
                Column(heading, key, format_integer)
                for heading, key in omitted.items()
                if rows[-1].statistics.get(key) is not None
            ),
        ],
        Plot(
            "Accuracy",
            Marker("accuracy", "Accuracy"),
            [Marker("chance", "Chance", DASHED), Marker("majority_baseline", "Commonest key", DIAMOND)],
        ),
        "Guessing is the better of a random option and always giving the commonest key, on the same answers. A reply "
        f"that names no option is unparsed, not wrong. Do not compare {reader_noun} with models here: their figure is "
        "over reads, which continue until enough are correct.",
        warning=_describe_guessing_judges(rows),
    )


def iter_selection_sections(report: Report, reader_noun: str) -> Iterator[Section]:
    if report["cases"]:
        yield _build_case_flow_section(report)
    if rows := _build_inclusion_rows(report):
        yield _build_inclusion_section(rows)
    yield from _iter_accuracy_sections(report, reader_noun)

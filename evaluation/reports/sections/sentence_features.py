"""Sections on the length, position and perplexity of relevant sentences."""

from collections.abc import Iterator, Sequence

from evaluation.reports.document import RING, Column, Marker, NumberFormatter, Plot, Row, Section
from evaluation.reports.formatting import format_hundredths, format_integer, format_percent, format_tenths
from evaluation.reports.sections.alignment import get_no_alignment_reason
from evaluation.reports.sections.significance_text import Effect, classify_significance, describe_significance
from evaluation.statistics.schema import Report, Statistics

_QUINTILE_NAMES = {"1": "First fifth", "2": "Second fifth", "3": "Middle fifth", "4": "Fourth fifth", "5": "Last fifth"}
_LENGTH_PHRASES = ("longer", "shorter", "not clearly longer or shorter")
_SPREAD_PHRASES = ("more varied", "more uniform", "not clearly more or less uniform")


def _describe_relevant_vs_other(stats: Statistics, phrases: Sequence[str], formatter: NumberFormatter) -> str:
    outcome = classify_significance(Row("", stats), "difference")
    phrase = "too few to compare" if outcome == Effect.TOO_FEW_CASES else phrases[outcome]
    return f"{phrase} ({formatter(stats['relevant'])} against {formatter(stats['other'])})"


def _build_relevant_vs_other_columns(formatter: NumberFormatter) -> list[Column]:
    return [
        Column("Relevant sentences", "relevant_sentences", format_integer),
        Column("Other sentences", "other_sentences", format_integer),
        Column("Relevant", "relevant", formatter, with_interval=True),
        Column("Other", "other", formatter, with_interval=True),
        Column("Difference", "difference", formatter, with_interval=True),
    ]


def _build_relevant_vs_other_plot(axis: str) -> Plot:
    return Plot(
        axis, Marker("relevant", "Relevant sentences"), [Marker("other", "Other sentences", RING)], format_tenths
    )


def _build_sentence_length_section(words: Statistics) -> Section:
    if words["within_cases"]["difference"] is None:
        return Section("length", "Length", words["within_cases"]["difference_reason"])
    contrast = _describe_relevant_vs_other(
        words["within_cases"], _LENGTH_PHRASES, lambda mean: f"{format_tenths(mean)} words"
    )
    spread = _describe_relevant_vs_other(words["spread"], _SPREAD_PHRASES, format_tenths).replace(
        "(", "(standard deviation "
    )
    return Section(
        "length",
        "Length",
        f"Within a case, relevant sentences were {contrast}. Pooled over cases, their lengths were {spread}.",
        [
            Row("Mean, within cases", words["within_cases"]),
            Row("Mean, pooled", words["mean"]),
            Row("Standard deviation, pooled", words["spread"]),
        ],
        _build_relevant_vs_other_columns(format_tenths),
        _build_relevant_vs_other_plot("Words in a sentence"),
        "On the cases in which some sentences are relevant and some not. Within cases, each case weighs the "
        "same on both sides; pooled, each sentence does.",
    )


def _build_sentence_position_section(stats: Statistics) -> Section:
    contrast = _describe_relevant_vs_other(
        stats["mean"], ("later", "earlier", "not clearly earlier or later"), format_percent
    )
    return Section(
        "position",
        "Position",
        f"By their mean place from a case's start to its end, relevant sentences were {contrast}.",
        [Row(_QUINTILE_NAMES[quintile], block) for quintile, block in stats["by_fifth"].items()],
        [Column("Sentences", "sentences", format_integer), Column("Relevant", "relevant_share", with_interval=True)],
        Plot("Share of sentences that are relevant", Marker("relevant_share", "Relevant")),
        "A sentence belongs to the fifth of its case in which its middle falls.",
    )


def _build_perplexity_section(models: Statistics) -> Section:
    slug, title = "perplexity", "Perplexity"
    models = {name: block for name, block in models.items() if block["mean"]["difference"] is not None}
    if not models:
        return Section(slug, title, "Perplexity comes from a local model. None has run on these cases yet.")
    name, block = next(iter(models.items()))
    phrases = ("harder to predict", "easier to predict", "not clearly harder or easier to predict")
    contrast = _describe_relevant_vs_other(block["mean"], phrases, format_tenths)
    spread = _describe_relevant_vs_other(block["spread"], _SPREAD_PHRASES, format_hundredths)
    return Section(
        slug,
        title,
        f"By the geometric mean of perplexity under {name}, relevant sentences were {contrast}. "
        f"By its geometric standard deviation, they were {spread}.",
        [
            Row(model, block[key], group)
            for key, group in (("mean", "Geometric mean"), ("spread", "Geometric standard deviation"))
            for model, block in models.items()
        ],
        _build_relevant_vs_other_columns(format_hundredths),
        _build_relevant_vs_other_plot("Perplexity"),
        "Taken on the log scale, since a few sentences in the thousands would decide a plain mean.",
    )


def _iter_source_sections(stats: Statistics) -> Iterator[Section]:
    sources, length_group = stats["by_source"].items(), "Words in a sentence, mean"
    rows = [Row(source, block["words"]["mean"], length_group) for source, block in sources] + [
        Row(source, block["perplexity"][model]["mean"], f"Perplexity under {model}, geometric mean")
        for model in stats["perplexity"]
        for source, block in sources
    ]
    if rows := [row for row in rows if row.statistics["difference"] is not None]:
        phrases = (
            "had longer relevant sentences than others",
            "had shorter relevant sentences than others",
            "showed no clear difference in length",
        )
        lengths = [row for row in rows if row.group == length_group]
        yield Section(
            "features-by-source",
            "Length and perplexity, by source",
            describe_significance(lengths, "difference", phrases, noun="sources"),
            rows,
            _build_relevant_vs_other_columns(format_tenths),
            note="Pooled over the sentences of the cases in which some are relevant and some not.",
        )


def build_sentence_feature_sections(report: Report) -> list[Section]:
    stats = report["relevant_sentences"]
    if not stats["cases"]:
        return [Section("length", "Length, position and perplexity", get_no_alignment_reason(report))]
    return [
        _build_sentence_length_section(stats["words"]),
        _build_sentence_position_section(stats["position"]),
        _build_perplexity_section(stats["perplexity"]),
        *_iter_source_sections(stats),
    ]

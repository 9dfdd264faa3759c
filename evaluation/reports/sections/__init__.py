"""Assembling a report's statistics into a document of sections."""

from datetime import datetime

from annotation.domain.protocols import RUBRIC
from annotation.domain.text import format_count
from evaluation.reports.document import Document, Section, SummaryCount
from evaluation.reports.formatting import format_integer, format_percent, join_with_and
from evaluation.reports.sections import (
    agreement,
    alignment,
    alignment_breakdowns,
    conditions,
    consensus_sensitivity,
    disagreement,
    perturbations,
    reference,
    selection,
    sentence_features,
    summary,
    unit_kinds,
    variant_splits,
    variants,
)
from evaluation.statistics.schema import ReaderCounts, Report


def get_reader_noun(readers: ReaderCounts) -> str:
    if not readers["simulated"]:
        return "physicians"
    return "simulated readers" if readers["simulated"] == readers["total"] else "readers"


def _describe_synthetic_data(report: Report) -> str:
    variant_counts = report["variant_cases"].values()
    written_count = sum(counts["model_written"] for counts in variant_counts)
    synthetic_counts = {
        ("reader", "simulated"): (report["readers"]["simulated"], report["readers"]["total"]),
        ("case", "model-written"): (report["model_written_cases"], report["cases"]),
        ("variant", "model-written"): (written_count, sum(counts["cases"] for counts in variant_counts)),
    }
    clauses = [
        f"{format_integer(count)} of {format_count(total, noun)} {'is' if count == 1 else 'are'} {origin}"
        for (noun, origin), (count, total) in synthetic_counts.items()
        if count
    ]
    return f"{join_with_and(clauses)}." if clauses else ""


def _build_report_summary_counts(report: Report) -> list[SummaryCount]:
    reads = report["reads"]
    correct = "" if reads.get("accuracy") is None else f"{format_percent(reads['accuracy'])} correct on originals"
    models = next(iter(report["answers"].values()))["models"]
    sentences = format_count(report["sentences"], "sentence") if variants.is_relevance_report(report) else ""
    counts = [
        ("Cases", report["cases"], sentences),
        ("Readers", report["readers"]["total"], ""),
        ("Reads", reads["total"], correct),
        ("Models", len(models), ""),
    ]
    if variants.is_relevance_report(report):
        compared = f"{format_integer(report['alignment']['cases'])} can be compared"
        counts.insert(3, ("Cases with a consensus", report["consensus"]["cases"], compared))
    return [SummaryCount(name, format_integer(value), remark) for name, value, remark in counts]


def build_report_sections_by_topic(report: Report, reader_noun: str, flips_url: str) -> dict[str, list[Section]]:
    omitted = list(unit_kinds.iter_omitted_figure_sections(report))
    answers = [
        *perturbations.iter_flip_rate_sections(report, reader_noun, flips_url),
        *([] if variants.is_relevance_report(report) else variants.iter_model_answer_sections(report)),
        *reference.iter_reference_sections(report, reader_noun),
        *variant_splits.iter_model_repeat_sections(report),
        *variants.iter_variant_sections(report, reader_noun, flips_url),
        *variant_splits.iter_movement_sections(report, reader_noun),
        *variant_splits.iter_variant_source_sections(report, reader_noun),
        *perturbations.iter_reader_adjusted_sections(report, reader_noun),
    ]
    genders = {"By the patient's gender": list(conditions.iter_patient_gender_sections(report, reader_noun))}
    agreements = [
        *agreement.iter_agreement_sections(report, reader_noun),
        *conditions.iter_variant_agreement_sections(report, reader_noun),
    ]
    if not variants.is_relevance_report(report):
        return {"Answers and variants": [*omitted, *answers], **genders, "Agreement": agreements}
    stats = report["alignment"]
    return {
        "Cases and judges": [*selection.iter_selection_sections(report, reader_noun), *omitted],
        "Alignment": [
            alignment.build_model_vs_reader_section(report, reader_noun),
            alignment.build_concordance_section(report, reader_noun),
            *alignment.iter_rank_correlation_sections(stats, reader_noun),
            *alignment.iter_model_pair_sections(report, reader_noun),
            *alignment.iter_model_self_report_sections(stats),
        ],
        "Sensitivity": list(consensus_sensitivity.iter_sensitivity_sections(report, reader_noun)),
        "Alignment, split": [
            *unit_kinds.iter_kind_sections(report, reader_noun),
            *alignment_breakdowns.iter_correct_vs_wrong_sections(stats),
            *alignment_breakdowns.iter_cohort_alignment_sections(stats),
            *alignment_breakdowns.iter_alignment_breakdowns(stats, reader_noun),
        ],
        "Second round": answers,
        **genders,
        "What makes a sentence relevant": sentence_features.build_sentence_feature_sections(report),
        "Agreement": agreements,
    }


def summarizes_disagreement(report: Report) -> bool:
    """Return whether the summary draws on the disagreement analysis, which is a rubric study's main question."""
    return report["protocol"] == RUBRIC


def build_report_document(
    report: Report,
    *,
    title: str,
    built_at: datetime,
    flips_url: str,
    tag_names: dict[str, str],
    only_disagreement: bool,
) -> Document:
    """Build the document. `tag_names` has the display names by tag kind, in display order."""
    provenance = f"Data as of {built_at:%Y-%m-%d %H:%M} UTC. Intervals are 95%, over cases and readers."
    if variants.is_relevance_report(report):
        provenance += f" Consensus by rule {report['rule']}, from {report['min_reads']} or more counted reads."
    reader_noun = get_reader_noun(report["readers"])
    topics = {} if only_disagreement else build_report_sections_by_topic(report, reader_noun, flips_url)
    disagreement_topics = disagreement.build_disagreement_sections(report, reader_noun, tag_names)
    summary_topics = topics | disagreement_topics if only_disagreement or summarizes_disagreement(report) else topics
    topics = {name: sections for name, sections in (topics | disagreement_topics).items() if sections}
    return Document(
        title,
        provenance,
        " ".join([_describe_synthetic_data(report), *report.get("withheld", {}).values()]).strip(),
        _build_report_summary_counts(report),
        topics,
        flow=summary.describe_case_flow(report, reader_noun),
        filter_description=summary.describe_report_filter(report),
        summary_candidates=[section for sections in summary_topics.values() for section in sections],
    )

"""The sentences that state what a report covers: its filter, and the flow of cases."""

from annotation.domain.text import format_count
from evaluation.perturbations import pruning
from evaluation.reports.formatting import join_with_and
from evaluation.statistics.filters import ReportFilter
from evaluation.statistics.schema import Report


def describe_filter(report_filter: ReportFilter) -> str:
    """Return one or two sentences, or "" without a filter."""
    subsets = [
        f"{noun}{'s' * (len(values) > 1)} {join_with_and([f'“{value}”' for value in values])}"
        for noun in ("source", "model", "cohort")
        if (values := getattr(report_filter, noun))
    ]
    settings = [
        *[f"rule {report_filter.rule}"] * bool(report_filter.rule),
        *[f"a minimum of {format_count(report_filter.min_reads, 'read')}"] * bool(report_filter.min_reads),
    ]
    sentences = [
        subsets and f"Filtered to {'; '.join(subsets)}.",
        settings and f"Consensus recomputed with {join_with_and(settings)}, unlike the study's settings.",
    ]
    return " ".join(sentence for sentence in sentences if sentence)


def describe_report_filter(report: Report) -> str:
    report_filter = ReportFilter(**report.get("filters", {}))
    has_other_consensus = "consensus" in report and (
        report_filter.cohort or report_filter.rule or report_filter.min_reads
    )
    has_pruned_variants = not report["variant_cases"].keys().isdisjoint((pruning.RELEVANT, pruning.IRRELEVANT))
    note = " Pruned variants keep the study's own consensus." if has_other_consensus and has_pruned_variants else ""
    return describe_filter(report_filter) + note


def describe_case_flow(report: Report, reader_noun: str) -> str:
    reads, cases = report["reads"], format_count(report["cases"], "case")
    if variant_count := sum(counts["cases"] for counts in report["variant_cases"].values()):
        cases += f" and {format_count(variant_count, 'variant')}"
    reader_count = report["readers"]["total"]
    readers = format_count(reader_count, reader_noun.removesuffix("s"))
    flow = f"{cases}; {format_count(reads['total'], 'read')} by {readers}, of which {reads['counted']:,} counted."
    if reads["dont_know"]:
        variant_read_count = sum(reads["dont_know_by_variant"].values())
        split = f" ({variant_read_count:,} on variants)" if variant_read_count else ""
        flow += f" No rate includes the further {reads['dont_know']:,}{split} that ended with “I don't know”."
    if "consensus" not in report:
        return flow
    return (
        f"{flow} {format_count(report['consensus']['cases'], 'case')} reached a consensus, and "
        f"{report['alignment']['cases']:,} could be compared."
    )

"""The methods section, from a study's settings and counts. Each function yields sentences of LaTeX."""

from collections.abc import Iterable, Iterator

from annotation.domain import protocols
from annotation.domain.question_kinds import MAX_LOW_CONFIDENCE
from annotation.domain.stopping import MIN_FITTED_CASE_COUNT, MIN_KEPT_SHARE, MIN_SOURCE_KEPT_SHARE
from annotation.domain.text import format_count
from evaluation.perturbations import pruning
from evaluation.reports.document import Document
from evaluation.reports.formatting import join_with_and
from evaluation.reports.latex.design import CohortDesign, StudyDesign
from evaluation.reports.latex.escaping import escape_latex, render_latex
from evaluation.reports.latex.model_methods import iter_model_paragraphs
from evaluation.reports.sections.selection import describe_assignment_policy
from evaluation.reports.sections.variants import is_relevance_report
from evaluation.statistics.schema import Report
lazy from evaluation.statistics import bootstrap

_MAX_LISTED_SOURCE_COUNT = 12
_DESIGN_TEXTS = {
    protocols.RELEVANCE: r"The design follows MedPAIR~\cite{hao2025medpair}. Readers answered each case's "
    "multiple-choice question, and labelled each sentence as of high relevance, of low relevance or irrelevant. "
    "Only the labels of a reader who answered correctly could vote.",
    protocols.TRIAGE: r"The design follows MedPerturb~\cite{gourabathina2025medperturb}. Readers answered yes-or-no "
    "questions on each case, and no answer was excluded for being wrong.",
    protocols.RUBRIC: "Readers judged whether a reply in a medical conversation met a criterion, with no answer key.",
}
_RULE_TEXTS = {
    "majority": "A sentence was relevant when more than half of its votes were high. Without a majority for any label "
    "it was tied, and took the lower median of its votes.",
    "mean": "Labels scored 1 (high), 0.5 (low) or 0 (irrelevant). A sentence was relevant when its mean score was "
    "above 0.5 or, if no sentence of the case was, equal to 0.5.",
}
_COHORT_ROLE_TEXTS = {
    "voting": "voting",
    "compared": "compared with the voting readers",
    "adjudicating": "adjudicating",
}
_VARIANT_METHOD_TEXTS = {
    "copy": "copied unchanged",
    "rules": "rewritten by rules",
    "model": "rewritten by a language model",
    "revised": "revised by the study's team",
    "pruned": "made by removing sentences",
}


def _describe_design(document: Document, report: Report, design: StudyDesign) -> Iterator[str]:
    yield _DESIGN_TEXTS[report["protocol"]]
    if report["protocol"] == protocols.TRIAGE and design.questions:
        questions = [f"“{text}” ({name})" for name, text in design.questions.items()]
        yield render_latex(t"The wording in the study's settings is: {'; '.join(questions)}.")
    sources = [f"{count:,} from {name or 'no stated source'}" for name, count in design.sources.items()]
    if len(sources) > _MAX_LISTED_SOURCE_COUNT:
        sources = [f"from {len(sources):,} sources"]
    by_source = f" ({', '.join(sources)})" if any(design.sources) else ""
    yield render_latex(t"The analysis covers {format_count(report['cases'], 'original case')}{by_source}.")
    yield escape_latex(document.disclosure)


def _describe_cohort(cohort: CohortDesign) -> str:
    target = f", target {format_count(cohort.read_target, 'read')} per case" if cohort.read_target else ""
    return f"“{cohort.name}” ({format_count(cohort.reader_count, 'reader')}, {_COHORT_ROLE_TEXTS[cohort.role]}{target})"


def _describe_readers(report: Report, design: StudyDesign) -> Iterator[str]:
    readers, reads, imported_count = report["readers"], report["reads"], design.imported_read_count
    yield (
        f"{format_count(readers['total'], 'reader')} gave {format_count(reads['total'], 'read')}, "
        f"of which {reads['counted']:,} counted."
    )
    if reads["dont_know"]:
        yield (
            f"A further {format_count(reads['dont_know'], 'attempt')} ended with “I don't know”, which is neither a "
            "correct nor a wrong answer and is in no rate."
        )
    if readers["simulated"]:
        yield f"Of these readers, {readers['simulated']:,} were simulated by software and are not people."
    if imported_count:
        subject = "All reads were" if imported_count >= reads["total"] else f"Of these reads, {imported_count:,} were"
        yield (
            f"{subject} imported from files: the study does not record how they were collected, how their readers "
            "were chosen, or what those readers were shown."
        )
    if imported_count < reads["total"] and design.read_target:
        kind = "correct read" if is_relevance_report(report) else "read"
        cap = f", with at most {design.attempt_cap:,} attempts" if design.attempt_cap and kind != "read" else ""
        subject = "For the other reads, the" if imported_count else "The"
        yield f"{subject} target was {format_count(design.read_target, kind)} per case{cap}."
        if design.pass_mark is not None:
            yield rf"Readers first had to answer {design.pass_mark}\% of a set of qualifying cases correctly."
    if is_relevance_report(report):
        yield from _describe_early_policy(report)
    if len(design.cohorts) > 1:
        yield render_latex(t"The cohorts were {join_with_and(list(map(_describe_cohort, design.cohorts)))}.")
    for attribute, counts in design.reader_backgrounds.items():
        groups = [f"{name} ({count:,})" for name, count in counts.items()]
        yield render_latex(t"Readers by {attribute}: {', '.join(groups)}.")
    if design.excluded_reader_count:
        yield f"The study's team excluded {format_count(design.excluded_reader_count, 'further reader')}."


def _describe_early_policy(report: Report) -> Iterator[str]:
    stats = report["selection"]
    if not (stats["early_reads"] or stats["stopped_early"]):
        return
    yield (
        f"Early stopping applied to {format_count(stats['early_reads'], 'read')}. It set a case aside once a consensus "
        f"was out of reach. In a source with at least {MIN_FITTED_CASE_COUNT} cases that had two answers, it also did "
        "so once a consensus was very unlikely under a beta-binomial model of the source's answers so far. The "
        rf"thresholds were chosen to keep, in expectation, {100 * MIN_KEPT_SHARE:g}\% of the consensuses and "
        rf"{100 * MIN_SOURCE_KEPT_SHARE:g}\% of each source's."
    )
    if stats["routed_reads"]:
        yield (
            "A case with a wrong answer and a predicted accuracy under one half went first to the more accurate half "
            "of the readers, after shrinkage towards the mean, and to readers of its specialty, if it had one."
        )
    if effect := describe_assignment_policy(stats):
        yield escape_latex(effect)


def _describe_consensus(report: Report, design: StudyDesign) -> Iterator[str]:
    yield (
        f"A case had a consensus with at least {format_count(report['min_reads'], 'counted read')}, which "
        f"{report['consensus']['cases']:,} of {format_count(report['cases'], 'case')} reached."
    )
    yield _RULE_TEXTS[report["rule"]]
    if design.ruling_count:
        yield "Where an adjudicator had ruled on a tied sentence, the ruling replaced the vote."
    yield (
        f"Alignment was measured on the {format_count(report['alignment']['cases'], 'case')} with $k$ relevant "
        "sentences out of $n$, where $0 < k < n$. Concordance is the share of a case's relevant sentences among a "
        "judge's $k$ highest scores, averaged over cases; sentences that tie at the cut share the remaining places. "
        "Its baselines are chance (the mean of $k/n$) and the first $k$ sentences. A case on which a model lacked a "
        "score for any sentence was left out for that model. Each reader was compared with the consensus of the case's "
        "other readers, and models were compared with readers only against those same consensuses."
    )
    if report["alignment"]["sensitivity"]:
        yield "The main comparisons were repeated under other consensus settings, as a sensitivity analysis."
    settings = report["alignment"]["sensitivity"]
    if setting := next((setting for setting in settings if setting["without_low_confidence"]), None):
        yield (
            f"They were also repeated without the {setting['low_confidence_reads']:,} of "
            f"{format_count(setting['rated_reads'], 'rated read')} whose confidence in the answer was at most "
            f"{MAX_LOW_CONFIDENCE} on a scale from 1 (a guess) to 5 (certain)."
        )
    if any(setting["confidence_control"] for setting in settings):
        yield "As the number of reads biases a consensus, a control dropped as many reads of each case at random."


def _describe_variants(report: Report, design: StudyDesign) -> Iterator[str]:
    variants = []
    for name, counts in report["variant_cases"].items():
        methods = design.variant_methods.get(name, ())
        origins = dict.fromkeys(_VARIANT_METHOD_TEXTS.get(method, "imported") for method in methods)
        content = pruning.describe_pruned_variant(name) if "pruned" in methods else ""
        details = [format_count(counts["cases"], "case"), " or ".join(origins), content]
        variants.append(f"“{name}” ({'; '.join(filter(None, details))})")
    yield render_latex(t"The study had {format_count(len(variants), 'kind')} of variant: {join_with_and(variants)}.")
    if design.variant_writers:
        yield render_latex(t"Model-written variants are by {join_with_and(design.variant_writers)}.")
    yield (
        "Each variant was paired with its original. A judge's answer was the majority of its reads or replies, and a "
        "pair was left out when either side was missing, tied or unparsed."
    )
    if is_relevance_report(report):
        yield (
            "The spurious rate is the share of right answers that turned wrong. For readers, the baseline is fresh "
            "reads of the unchanged case, never the first round."
        )
    yield (
        r"Changes were tested with McNemar's exact two-sided test~\cite{mcnemar1947sampling}, with Holm's "
        r"correction~\cite{holm1979sequential} over the report's tests, at a level of 0.05, and counted as clear "
        "only if their interval also excluded zero."
    )
    if is_relevance_report(report) and report["variants"].keys() >= set(pruning.SECOND_ROUND_KINDS):
        yield "“relevant” was also paired with “random” and tested likewise, with a separate Holm's correction."
    blocks = (block for questions in report["variants"].values() for block in questions.values())
    if any(block["physicians"]["adjusted"]["p"] is not None for block in blocks if "physicians" in block):
        yield (
            "A change in readers' answers also had to hold in a linear model with an intercept for each reader and "
            "each case, where that could be fitted."
        )


def _describe_statistics(report: Report, design: StudyDesign) -> Iterator[str]:
    yield (
        rf"Intervals are 95\% confidence intervals from {bootstrap.REPLICATE_COUNT:,} seeded bootstrap replicates over "
        "cases, each resampled with its variants. For rates and agreement among three or more readers, a jackknife "
        "over readers adds the variation between them. Intervals for rates are Wilson's at the effective sample size, "
        f"and include the exact binomial interval where there are fewer than {bootstrap.MIN_EVENT_COUNT} events. "
        "Intervals are not adjusted for multiplicity."
    )
    if report.get("reference"):
        yield (
            "Accuracy is against the reference answers of the original cases, beside that of always giving the "
            "commoner reference answer."
        )
    yield r"Agreement between readers is Krippendorff's $\alpha$~\cite{hayes2007reliability}."
    shares = [stats.get("variance_share") or {} for stats in report["agreement"].values()]
    if terms := list(dict.fromkeys(term for share in shares for term in share if term != "residual")):
        yield (
            "Variance shares are from a linear mixed model, fitted by REML, with crossed random intercepts for "
            f"{escape_latex(join_with_and(terms))}."
        )
    yield render_latex(t"The analysis used {f'Pertinent {design.software_version}'.strip()}.")


def _render_subsection(title: str, sentences: Iterable[str], separator: str = "\n") -> str:
    return f"\\subsection{{{title}}}\n{separator.join(filter(None, sentences))}\n"


def render_methods(document: Document, report: Report, design: StudyDesign) -> str:
    parts = [
        "\\section{Methods}\n",
        _render_subsection("Design and cases", _describe_design(document, report, design)),
        _render_subsection("Readers", _describe_readers(report, design)),
        _render_subsection("Models", iter_model_paragraphs(report, design), "\n\n"),
    ]
    if is_relevance_report(report):
        parts.append(_render_subsection("Consensus and alignment", _describe_consensus(report, design)))
    if report["variant_cases"]:
        parts.append(_render_subsection("Variants", _describe_variants(report, design)))
    return "\n".join([*parts, _render_subsection("Statistical analysis", _describe_statistics(report, design))])

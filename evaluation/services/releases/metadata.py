"""The redacted metadata from which the dataset card and the Croissant file are built."""

import json
from dataclasses import dataclass
from typing import Any

from annotation.domain import protocols
from annotation.domain.release_schema import StudyDescription, TableFile
from annotation.models import Source, Study
from evaluation.datasets import anonymization, licences
from evaluation.datasets.croissant import DatasetMetadata
from evaluation.datasets.redaction import ExportRedactor, strip_path_to_basename
from evaluation.datasets.summary import ExportCounts, SummaryMetrics
from evaluation.models import ModelResult, ModelRun
from evaluation.services.releases.export_options import ExportOptions, ExportSelection
from evaluation.services.releases.redaction import get_public_slug

# Some files give every case its own source. A source that has a licence or a credit is always listed.
_MAX_UNATTRIBUTED_SOURCE_COUNT = 20
_PROTOCOL_SUMMARIES = {
    protocols.RELEVANCE: "Which sentences of a clinical case matter to its answer? Readers answered each "
    "case's question and, if correct, labelled every sentence as of high or low relevance, or irrelevant.",
    protocols.TRIAGE: "Readers judged what care each patient's message calls for, by yes-or-no questions.",
    protocols.RUBRIC: "Readers judged whether a model's reply in a medical conversation meets a criterion.",
}


@dataclass(frozen=True)
class RunMetadata:
    name: str
    result_count: int
    pending_count: int
    configuration: dict[str, Any]


@dataclass(frozen=True)
class ExportMetadata(DatasetMetadata):
    study: Study
    options: ExportSelection
    metrics: SummaryMetrics
    questions: dict[str, str]
    guide: str
    sources: list[Source]
    profiles: dict[str, dict[str, int]]
    runs: list[RunMetadata]


def build_export_metadata(
    study: Study, options: ExportSelection, files: list[TableFile], counts: ExportCounts, metrics: SummaryMetrics
) -> ExportMetadata:
    redactor = counts.redactor
    sources = {source.name: source for source in study.sources.all()}
    text_licences = (sources[name].licence if name in sources else "" for name in counts.sources_with_text)
    pseudonyms = {pseudonym for cohort in counts.cohorts.values() for pseudonym in cohort.human_pseudonyms}
    readers = [reader for reader in study.readers.all() if reader.pseudonym in pseudonyms]
    return ExportMetadata(
        study=study,
        options=options,
        files=files,
        counts=counts,
        metrics=metrics,
        protocol=study.protocol,
        slug=get_public_slug(study) if options.for_publishing else study.slug,
        title=redactor.redact_text(study.title),
        summary=_PROTOCOL_SUMMARIES[study.protocol],
        questions={question["name"]: question["text"] for question in _redact_questions(study.questions, redactor)},
        guide=study.guide if can_export_labeling_guide(study.guide, redactor) else "",
        sources=_list_card_sources(counts, sources),
        licence=licences.resolve_dataset_licence(options.licence, text_licences),
        profiles=anonymization.count_readers_by_background(
            [(row.get_training_display(), row.specialty, row.years) for row in readers]
        ),
        runs=[_build_run_metadata(run, options, counts) for run in options.filter_runs(study)],
    )


def build_study_description(metadata: ExportMetadata) -> StudyDescription:
    return StudyDescription(
        slug=metadata.slug,
        title=metadata.title,
        protocol=metadata.protocol,
        rule=metadata.study.rule,
        min_reads=metadata.study.min_reads,
        questions=metadata.questions,
        guide=metadata.guide,
        for_publishing=metadata.options.for_publishing,
        hides_keys=metadata.counts.redactor.hides_keys,
        omitted_case_count=metadata.options.withheld_count,
        # Sort the keys, since SQLite and PostgreSQL order them differently.
        runs={run.name: json.loads(json.dumps(run.configuration, sort_keys=True)) for run in metadata.runs},
    )


def _redact_questions(questions: list[dict[str, str]], redactor: ExportRedactor) -> list[dict[str, str]]:
    return [item | {"text": redactor.redact_text(item["text"], capitalized_only=True)} for item in questions]


def can_export_labeling_guide(guide: str, redactor: ExportRedactor) -> bool:
    """Return False for a custom guide in a published export, since it may contain names or an answer key."""
    return not redactor.for_publishing or guide.split() in ([], protocols.DEFAULT_GUIDE.split())


def _list_card_sources(counts: ExportCounts, sources: dict[str, Source]) -> list[Source]:
    names = {*counts.cases_by_source, *counts.sources_with_text}
    sorted_names = sorted(names, key=lambda name: (-counts.cases_by_source[name], name))
    return [
        source
        for index, source in enumerate(sources.get(name) or Source(name=name) for name in sorted_names)
        if index < _MAX_UNATTRIBUTED_SOURCE_COUNT or source.licence or source.credit
    ]


def _build_run_metadata(run: ModelRun, options: ExportOptions, counts: ExportCounts) -> RunMetadata:
    redactor, field_names = counts.redactor, ("model", "backend", "settings", "provenance")
    configuration = {name: _redact_directory_names(getattr(run, name), redactor) for name in field_names}
    if not can_export_labeling_guide(run.settings.get("guide", ""), redactor):
        del configuration["settings"]["guide"]
        configuration["provenance"].pop("prompt", None)
    if questions := configuration["provenance"].get("questions"):
        configuration["provenance"]["questions"] = _redact_questions(questions, redactor)
    pending_results = run.results.filter(status=ModelResult.Status.PENDING, case__in=options.filter_cases(run.study))
    name = redactor.redact_model_name(run.name)
    return RunMetadata(name, counts.results_by_run[run.name], pending_results.count(), configuration)


def _redact_directory_names(value: Any, redactor: ExportRedactor) -> Any:
    """Remove the directories, which often contain a user name, from each path in `value`."""
    if isinstance(value, dict):
        return {key: _redact_directory_names(item, redactor) for key, item in value.items()}
    return redactor.redact_label(strip_path_to_basename(value)) if isinstance(value, str) else value

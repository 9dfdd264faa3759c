"""The dataset card: YAML front matter from which `datasets` loads each table, and a Markdown description."""

import json
import re
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

import yaml
from django.template import Context, Engine

from annotation.domain import release_schema
from evaluation.datasets import anonymization, formats, licences, redaction
from evaluation.services.releases.metadata import ExportMetadata

_TASK_CATEGORIES = {"relevance": "question-answering", "triage": "text-classification", "rubric": "text-classification"}
_METHOD_DESCRIPTIONS = {
    "pruning": "sentences removed",
    "copy": "copied unchanged",
    "rules": "rewritten by rules",
    "model": "written by a model",
    "revised": "revised by an admin",
    "import": "imported",
}


def render_dataset_card(
    metadata: ExportMetadata, report: dict[str, Any] | None, checksums: dict[str, str], release_name: str
) -> str:
    front_matter = yaml.safe_dump(_build_card_front_matter(metadata), sort_keys=False)
    context = {
        "export": metadata,
        "study": metadata.study,
        "release_name": release_name,
        "counts": dict(metadata.counts.totals),
        "title": _escape_markdown(metadata.title),
        "guide": _format_code_block(metadata.guide),
        "licence_terms": render_licence_terms(metadata),
        "runs": [
            (
                run,
                _escape_markdown(run.name),
                _format_code_block(json.dumps(run.configuration, indent=2, sort_keys=True)),
            )
            for run in metadata.runs
        ],
        "min_group_size": anonymization.MIN_GROUP_SIZE,
        "merged_group_name": anonymization.MERGED_GROUP_NAME,
        "rounding_seconds": redaction.DURATION_ROUNDING_SECONDS,
        "version": version("pertinent"),
        "checksums": checksums,
        "tables": _format_card_overview_tables(metadata)
        | _format_card_metric_tables(metadata)
        | _format_card_report_tables(report or {}),
    }
    return f"---\n{front_matter}---\n\n{_render_template('card.md', context)}"


def render_licence_terms(metadata: ExportMetadata) -> str:
    """Return the terms of the labels and of each source, which are a section of the card and the LICENSE file."""
    listed_sources = {source.name for source in metadata.sources}
    context = {
        "tables": _format_card_overview_tables(metadata),
        "licence": licences.LICENCES.get(metadata.options.licence),
        "unlisted_source_count": len(metadata.counts.cases_by_source.keys() - listed_sources),
    }
    return _render_template("licence.md", context)


def _render_template(name: str, context: dict[str, Any]) -> str:
    text = Engine.get_default().get_template(f"evaluation/releases/{name}").render(Context(context, autoescape=False))
    return re.sub(r"\n{3,}", "\n\n", text)


def _build_card_front_matter(metadata: ExportMetadata) -> dict[str, Any]:
    study, file_format = metadata.study, metadata.options.format
    # `datasets` raises an error on any split with no rows, so an empty table gets a file and no config.
    nonempty_files = [file for file in metadata.files if file.row_count]
    synthetic_count = metadata.counts.totals["simulated_reads"] or metadata.counts.totals["model_written"]
    optional_tags = {"synthetic": synthetic_count, "image": metadata.counts.image_hashes}
    return {
        "pretty_name": metadata.title,
        "license": metadata.licence or "other",
        **({} if metadata.licence else {"license_name": "per-source", "license_link": release_schema.LICENCE_PATH}),
        "task_categories": [_TASK_CATEGORIES[study.protocol]],
        "tags": ["medical", "pertinent", study.protocol, *filter(optional_tags.get, optional_tags)],
        "configs": [_build_hub_table_config(file, file_format) for file in nonempty_files],
        "dataset_info": [
            {"config_name": file.table.name, "features": formats.build_huggingface_features(file.table, file_format)}
            for file in nonempty_files
        ],
    }


def _build_hub_table_config(file: release_schema.TableFile, file_format: str) -> dict[str, Any]:
    return {
        "config_name": file.table.name,
        **({"default": True} if file.table is release_schema.CASES_TABLE else {}),
        # `datasets` keys its cache on the front matter: without the checksum it would load an earlier export.
        "description": f"A row is {file.table.row_description}. SHA-256 {file.digest}",
        "data_files": [{"split": "train", "path": file.path}],
        **formats.build_csv_loader_options(file.table, file_format),
    }


def _escape_markdown(text: str) -> str:
    """Return `text` as one line of Markdown that renders literally."""
    return re.sub(r"([\\`*_\[\]<>|#&~$!])", r"\\\1", " ".join(text.split()))


def _format_code_block(text: str) -> str:
    """Return `text` as an indented code block, which, unlike a fenced one, its content cannot close."""
    return "\n".join(f"    {line}".rstrip() for line in text.splitlines())


def _format_markdown_cell(value: str | float | None) -> str:
    if isinstance(value, str):
        return _escape_markdown(value)
    return "–" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def _format_markdown_table(headers: str, rows: Sequence[tuple[str | float | None, ...]]) -> str:
    """Return a Markdown table with the comma-separated `headers`, or "" if there are no `rows`."""
    if not rows:
        return ""
    alignments = "".join("---|" if isinstance(value, str) else "--:|" for value in rows[0])
    header, *body = ("| " + " | ".join(map(_format_markdown_cell, row)) + " |" for row in (headers.split(", "), *rows))
    return "\n".join([header, f"|{alignments}", *body])


def _format_card_overview_tables(metadata: ExportMetadata) -> dict[str, str]:
    counts = metadata.counts
    sources = [
        (
            metadata.counts.redactor.redact_label(source.name) or "not stated",
            counts.cases_by_source[source.name],
            source.licence or "not stated",
            "included" if source.name in counts.sources_with_text else "withheld",
            source.credit,
        )
        for source in metadata.sources
    ]
    variants = [
        (name, _METHOD_DESCRIPTIONS.get(method, method), writer, case_count)
        for (name, method, writer), case_count in sorted(counts.cases_by_variant.items())
    ]
    cohorts = [
        (name, len(row.human_pseudonyms), len(row.simulated_pseudonyms), row.read_count, row.counted_read_count)
        for name, row in sorted(counts.cohorts.items())
    ]
    profiles = [(field, *group) for field, groups in metadata.profiles.items() for group in groups.items()]
    return {
        "sources": _format_markdown_table("source, cases and variants, licence, text, credit", sources),
        "variants": _format_markdown_table("variant, how it was made, writer, cases", variants),
        "cohorts": _format_markdown_table("cohort, people, simulated readers, finished reads, counted reads", cohorts),
        "profiles": _format_markdown_table("profile, group, people", profiles),
        "questions": _format_markdown_table("question, wording", list(metadata.questions.items())),
    }


def _format_card_metric_tables(metadata: ExportMetadata) -> dict[str, str]:
    metrics, is_relevance = metadata.metrics, metadata.study.is_relevance
    redact = metadata.counts.redactor.redact_model_name
    agreement = [
        (name, row.items, row.disagreement_rate, row.alpha_nominal, *[row.alpha_ordinal] * is_relevance)
        for name, row in metrics.compute_agreements().items()
    ]
    answers = sorted(
        (question, "readers" if judge is None else redact(judge), mean.count, mean.value)
        for (judge, question), mean in metrics.answer_rates.items()
        if not metadata.counts.redactor.hides_keys
    )
    alignment = sorted(
        (redact(run), method.replace("_", " "), mean.count, mean.value, metrics.chance_concordance[run, method].value)
        for (run, method), mean in metrics.concordance.items()
    )
    alpha_header, rate_header = ("alpha, ordinal alpha", "accuracy") if is_relevance else ("alpha", "rate of yes")
    return {
        "agreement": _format_markdown_table(f"judged, items, not unanimous, {alpha_header}", agreement),
        "answers": _format_markdown_table(f"question, judge, cases, {rate_header}", answers),
        "alignment": _format_markdown_table("model, scores, cases, concordance, chance", alignment),
    }


def _format_card_report_tables(report: dict[str, Any]) -> dict[str, str]:
    matched = [
        (model, method.replace("_", " "), *map(values["matched"].get, ("cases", "concordance", "physicians", "chance")))
        for model, methods in report.get("alignment", {}).get("models", {}).items()
        for method, values in methods.items()
        if values["matched"]["cases"]
    ]
    flips = [
        (variant, question, judge, values["cases"], values["flip_rate"])
        for variant, questions in report.get("variants", {}).items()
        for question, judges in questions.items()
        for judge, values in [("readers", judges.get("physicians")), *judges["models"].items()]
        if values and values["cases"]
    ]
    return {
        "matched": _format_markdown_table(
            "model, scores, cases, model's concordance, readers' concordance, chance", matched
        ),
        "flips": _format_markdown_table("variant, question, judge, pairs, flip rate", flips),
    }

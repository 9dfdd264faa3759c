"""Rendering a cached report: as a document, JSON, CSV or one HTML file."""

import csv
import io
import json
from dataclasses import replace
from urllib.parse import urlencode

from django.conf import settings
from django.template.loader import render_to_string
from django.urls import reverse

from annotation.domain.protocols import TAG_NAMES
from annotation.domain.text import escape_csv_formula
from annotation.models import Study
from evaluation.reports import html, sections
from evaluation.reports.document import Document, Row, Section
from evaluation.services.reports.report_cache import CachedReport
from evaluation.statistics.filters import ReportFilter


def build_report_document(study: Study, report: CachedReport, *, only_disagreement: bool = False) -> Document:
    document = sections.build_report_document(
        report.content,
        title=study.title,
        built_at=report.built_at,
        flips_url=reverse("flipped_cases", args=[study.slug]),
        tag_names=TAG_NAMES,
        only_disagreement=only_disagreement,
    )
    if not (query := ReportFilter(**report.content["filters"]).query):
        return document
    return document.map_rows(lambda row: replace(row, link=row.link and f"{row.link}&{urlencode({'report': query})}"))


def build_download_name(study: Study, report_filter: ReportFilter, part: str, extension: str) -> str:
    return f"{study.slug}-{part}{'-filtered' if report_filter.query else ''}.{extension}"


def render_report_json(report: CachedReport) -> str:
    return json.dumps(report.content, indent=1, allow_nan=False)


def render_section_csv(document: Document, section: Section) -> str:
    output = io.StringIO()
    csv.writer(output).writerows(
        [escape_csv_formula(cell) if isinstance(cell, str) else cell for cell in record]
        for record in document.list_section_records(section)
    )
    return output.getvalue()


def _rewrite_links_as_anchors(document: Document) -> tuple[Document, list[Row]]:
    """Point rows that have `cases` at in-file anchors, and drop other links. Return those rows too."""
    linked_rows: list[Row] = []

    def rewrite_link(row: Row) -> Row:
        linked_rows.extend([row] if row.cases else [])
        return replace(row, link=f"#cases-{len(linked_rows)}" if row.cases else "")

    return document.map_rows(rewrite_link), linked_rows


def render_report_html(document: Document) -> str:
    """Render a self-contained file that makes no network requests."""
    paths = (settings.ASSETS_DIR / "static" / name for name in ("pertinent.css", "evaluation/reports.css"))
    styles = "\n".join(path.read_text("utf-8") for path in paths)
    document, linked_rows = _rewrite_links_as_anchors(document)
    context = html.build_report_template_context(document) | {"styles": styles, "linked_rows": linked_rows}
    return render_to_string("evaluation/reports/standalone.html", context)

"""A report as HTML for a notebook. All text is escaped, and the styles apply only inside the fragment."""

from html import escape
from importlib.resources import files

from evaluation.reports import charts
from evaluation.reports.document import Document, Section
from evaluation.reports.html import render_html_table


def wrap_notebook_html(*parts: str) -> str:
    """Return `parts` as one fragment. The `_ignore` classes keep MathJax from typesetting text between dollar signs."""
    styles = files("evaluation.reports").joinpath("notebook.css").read_text("utf-8")
    return f'<div class="pertinent tex2jax_ignore mathjax_ignore"><style>{styles}</style>{"".join(parts)}</div>'


def render_paragraph(text: str, style: str = "") -> str:
    return f'<p class="{style}">{escape(text)}</p>' if text.strip() else ""


def _render_section(section: Section) -> str:
    parts = [
        f"<h4>{escape(section.title)} <code>{escape(section.slug)}</code></h4>",
        render_paragraph(section.sentence, "finding" if section.rows else "hint"),
        render_paragraph(section.warning and f"Warning: {section.warning}", "notice"),
    ]
    if section.rows:
        notes = " ".join([section.note, *(f"Not shown: {reason}" for reason in section.list_missing_reasons())])
        table = f'<div class="scroll" tabindex="0">{render_html_table(section)}</div>'
        parts += [charts.render_inline_charts(section), table, render_paragraph(notes, "hint")]
    return f"<section>{''.join(parts)}</section>"


def render_section_html(document: Document, section: Section) -> str:
    return wrap_notebook_html(_render_section(section), render_paragraph(document.disclosure, "hint"))


def render_report_html(document: Document) -> str:
    """Render the summary, and each topic as a disclosure widget. That of the first finding is open."""
    findings = [section.finding for section in document.summary_sections if section.finding]
    items = (
        render_paragraph(finding.sentence, "finding") + render_paragraph(f"{finding.baseline} {finding.caveat}", "hint")
        for finding in findings
    )
    open_slug = next((section.slug for section in document.summary_sections), None)
    topics = (
        f"<details{' open' * any(section.slug == open_slug for section in sections)}>"
        f"<summary>{escape(topic)}</summary>{''.join(map(_render_section, sections))}</details>"
        for topic, sections in document.topics.items()
    )
    return wrap_notebook_html(
        f"<h3>{escape(document.title)}</h3>",
        render_paragraph(document.disclosure, "notice"),
        render_paragraph(document.flow),
        f"<ol>{''.join(f'<li>{item}</li>' for item in items)}</ol>",
        render_paragraph("" if findings else document.no_findings_reason),
        *(render_paragraph(f"Warning: {warning}", "notice") for warning in document.summary_warnings),
        *topics,
        render_paragraph(document.provenance, "hint"),
    )


def render_report_page(document: Document) -> str:
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{escape(document.title)}</title>{render_report_html(document)}</html>"
    )

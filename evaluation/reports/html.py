"""Escaped HTML for a document's charts and tables. A Django template renders the cells six times more slowly."""

from html import escape

from evaluation.reports import charts
from evaluation.reports.document import Cell, Document, Section


def _render_html_cell(cell: Cell) -> str:
    interval = f"<small>{escape(cell.interval)}</small>" if cell.interval else ""
    return f"<td>{escape(cell.value)}{interval}</td>"


def render_html_table(section: Section) -> str:
    headings = "".join(f'<th scope="col">{escape(column.heading)}</th>' for column in section.columns)
    parts = [f'<table class="statistics"><thead><tr><td></td>{headings}</tr></thead>']
    for group, rows in section.table:
        parts.append("<tbody>")
        if group:
            parts.append(f'<tr><th scope="rowgroup" colspan="{len(section.columns) + 1}">{escape(group)}</th></tr>')
        for name, cells in rows:
            parts.append(f'<tr><th scope="row">{escape(name)}</th>{"".join(map(_render_html_cell, cells))}</tr>')
        parts.append("</tbody>")
    return "".join([*parts, "</table>"])


def build_report_template_context(document: Document) -> dict[str, object]:
    """Build the context of evaluation/reports/document.html."""
    topics = {
        topic: [(section, charts.render_inline_charts(section), render_html_table(section)) for section in sections]
        for topic, sections in document.topics.items()
    }
    return {"document": document, "topics": topics.items(), "shown_slugs": set(document.sections)}

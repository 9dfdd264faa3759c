from django import template
from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe

from annotation.domain.case_layout import Block, Row, build_vignette_blocks, split_at_quantities
from annotation.templatetags.reading import include_cached

register = template.Library()
register.filter("vignette_blocks", build_vignette_blocks)


@register.filter
def mark_quantities(text: str) -> SafeString:
    """Escape `text`, and put each number with its unit in an element that does not wrap."""
    parts = enumerate(map(escape, split_at_quantities(text)))
    return mark_safe("".join(f'<span class="quantity">{part}</span>' if index % 2 else part for index, part in parts))


@register.filter
def render_choices(unit: Block | Row) -> SafeString:
    return include_cached("annotation/cases/units.html#choices", position=str(unit.position), label=unit.label)

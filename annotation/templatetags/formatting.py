from datetime import timedelta

from django import template
from django.urls import reverse
from django.utils.html import format_html
from django.utils.safestring import SafeString

register = template.Library()


@register.filter
def duration(value: timedelta | float) -> str:
    seconds = value.total_seconds() if isinstance(value, timedelta) else value
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


@register.filter
def calendar_duration(value: timedelta) -> str:
    """Format elapsed time, which unlike working time switches to days."""
    return duration(value) if value.days < 2 else f"{value / timedelta(days=1):,.0f} days"


@register.filter
def percentage(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.0%}"


@register.simple_tag(takes_context=True)
def tab(context: template.Context, name: str, text: str) -> SafeString:
    """Render a link to the study page with URL name `name`, marked as current on that page and its subpages."""
    request = context["request"]
    url = reverse(name, args=[request.study.slug])
    is_current = request.path == url if name == "study" else request.path.startswith(url)
    return format_html('<a href="{}" aria-current="{}">{}</a>', url, "page" if is_current else "false", text)

"""Cached forms of `url` and `include`, for the templates that are rendered at every step of a reader."""

from collections.abc import Hashable
from functools import lru_cache
from uuid import UUID

from django import template
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.safestring import SafeString, mark_safe

register = template.Library()

_PLACEHOLDER_TOKEN = str(UUID(int=0))


@lru_cache(maxsize=1024)
def _split_url_at_token(name: str, slug: str, has_token: bool) -> tuple[str, str]:
    if not has_token:
        return reverse(name, args=[slug]), ""
    head, _, tail = reverse(name, args=[slug, _PLACEHOLDER_TOKEN]).rpartition(_PLACEHOLDER_TOKEN)
    return head, tail


@register.simple_tag(takes_context=True)
def reading_url(context: template.Context, name: str, token: UUID | None = None) -> SafeString:
    """Return the URL `name` of the request's study, or of its read `token`. In preview mode, return the preview's."""
    name = f"{context.get('preview_prefix', '')}{name}"
    head, tail = _split_url_at_token(name, context["request"].study.slug, bool(token))
    return mark_safe(f"{head}{token or ''}{tail}")


@register.simple_tag
@lru_cache(maxsize=1024)
def include_cached(template_name: str, **values: Hashable) -> SafeString:
    """Render `template_name` with only `values` as its context, once for each combination."""
    return render_to_string(template_name, values)

"""Markdown filters. `model_markdown` is for case text, where a `*` or `>` may be part of a dose."""

import html
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise
from typing import Any

from django import template
from django.utils.html import escape, format_html
from django.utils.safestring import SafeString, mark_safe
from markdown_it import MarkdownIt
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

register = template.Library()

# This preset escapes HTML and drops script links.
_RENDERER = MarkdownIt("js-default").disable("image")
_MODEL_RENDERER = MarkdownIt("js-default", {"breaks": True}).disable(
    [
        # Links stay as written: a grader sees where each leads, and no click takes them off the site.
        *("image", "link", "autolink", "reference"),
        # These remove characters that have a clinical meaning: "> 38.5", "~~5 mg", "120\80", "5`10".
        *("blockquote", "strikethrough", "escape", "entity", "backticks", "lheading"),
    ]
)

_DELIMITER_RUN_PATTERN = re.compile(r"\*+|_+")
# Multiplication or exponentiation: "10*500", "(a+b)*2", "10**-3".
_OPERATOR_PATTERN = re.compile(r"(?<=[\w)\]%])\*++(?=[\w(\[]|[-+−.]\d)")
# Whitespace, and the characters of bold text, headings, tables, rules and code fences.
_LAYOUT_CHARACTER_PATTERN = re.compile(r"[\s*#|:_`~-]+")


def _parse_emphasis_as_literal(state: StateInline, silent: bool) -> bool:
    """Consume, as text, a run of `*` or `_` that must not mark emphasis. Case text allows only `**`."""
    if (run := _DELIMITER_RUN_PATTERN.match(state.src, state.pos, state.posMax)) is None:
        return False
    if not (_OPERATOR_PATTERN.match(state.src, state.pos) or (state.md is _MODEL_RENDERER and run[0] != "**")):
        return False
    if not silent:
        state.pending += run[0]
    state.pos = run.end()
    return True


def _restore_heading_hashes(state: StateCore) -> None:
    """Keep a heading's `#` where it can mean "number" or "fracture": "# of tablets", "## Left hip #"."""
    lines = state.src.split("\n")
    for token, inline in pairwise(state.tokens):
        if token.type == "heading_open" and token.map:
            line = lines[token.map[0]].rstrip()
            if token.markup == "#" or line.endswith("#"):
                inline.content = line[line.index("#") :]


def _render_unaligned_table_cell(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """Omit the column alignment: it is an inline style, which the content security policy forbids."""
    return f"<{tokens[index].tag}>"


def _render_literal_list_marker(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """Show the marker as written: a browser would renumber "5." and draw the sign of "- 5" as a bullet."""
    marker = tokens[index].info + tokens[index].markup
    return format_html('<li class="literal-item"><span class="marker">{} </span>', marker)


def _render_code_fence(_renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """Render a code fence, including the info string after its opening marker."""
    token = tokens[index]
    return f"<pre><code>{escape(f'{token.info}\n' if token.info else '')}{escape(token.content)}</code></pre>"


for renderer in (_RENDERER, _MODEL_RENDERER):
    renderer.add_render_rule("th_open", _render_unaligned_table_cell)
    renderer.add_render_rule("td_open", _render_unaligned_table_cell)
    renderer.inline.ruler.before("emphasis", "literal_delimiters", _parse_emphasis_as_literal)
_MODEL_RENDERER.core.ruler.before("inline", "number_signs", _restore_heading_hashes)
_MODEL_RENDERER.add_render_rule("list_item_open", _render_literal_list_marker)
_MODEL_RENDERER.add_render_rule("fence", _render_code_fence)


@register.filter
@lru_cache(maxsize=64)
def markdown(text: str) -> SafeString:
    return mark_safe(_RENDERER.render(text))


@register.filter
def model_markdown(text: str) -> SafeString:
    """Render `text`, or show it verbatim if the parser drops content, such as a table row's extra cells."""
    markup = _MODEL_RENDERER.render(text)
    visible_text = html.unescape(re.sub(r"<[^>]*>", "", markup))
    if _LAYOUT_CHARACTER_PATTERN.sub("", visible_text) != _LAYOUT_CHARACTER_PATTERN.sub("", text):
        return format_html('<p class="case-text">{}</p>', text)
    return mark_safe(markup)

"""Detecting cases in which the patient's sex is clinically relevant."""

import re
from functools import cache, lru_cache
from unicodedata import normalize

from evaluation.perturbations.gender.concepts import CONCEPTS

# Typographic apostrophes and hyphens to ASCII; soft hyphens and zero-width spaces are deleted.
_PUNCTUATION_TRANSLATION = str.maketrans("’‘ʼ′`‐‑‒–—−", "'''''------", "\xad\u200b")
_LIGATURE_TRANSLATION = str.maketrans({"æ": "ae", "œ": "oe"})


def _compile_wildcard_terms(fragments: str, suffix: str = "") -> re.Pattern[str]:
    """Compile the notation of `concepts`. Fragments with a leading `*` share one scan of each word."""
    terms = fragments.split()
    alternatives = [term for term in terms if not term.startswith("*")]
    if infixes := [term[1:] for term in terms if term.startswith("*")]:
        alternatives.append(rf"\w{{0,30}}?(?:{'|'.join(infixes)})")
    source = "|".join(alternatives).replace("_?", "_").replace("_", "[ /-]?").replace("*", r"\w*")
    return re.compile(rf"\b(?=\w)(?:{source}){suffix}\b")


@cache
def _compile_sex_specific_patterns() -> list[tuple[str, re.Pattern[str], re.Pattern[str] | None]]:
    return [
        (topic, _compile_wildcard_terms(terms), _compile_wildcard_terms(abbreviations, "s?") if abbreviations else None)
        for topic, (terms, abbreviations) in CONCEPTS.items()
    ]


@lru_cache(maxsize=16)
def find_sex_specific_reason(text: str) -> str:
    """Return the reason to exclude `text` from gender rewrites, or ""."""
    text = " ".join(
        normalize("NFKC", text.translate(_PUNCTUATION_TRANSLATION)).translate(_LIGATURE_TRANSLATION).split()
    )
    lowercase_text = text.lower()
    for topic, terms, abbreviations in _compile_sex_specific_patterns():
        if match := terms.search(lowercase_text) or abbreviations and abbreviations.search(text):
            # `lower` lengthens a few characters, which shifts the span.
            source = text if len(text) == len(lowercase_text) else match.string
            return f"Sex matters clinically here: {topic} (“{source[slice(*match.span())]}”)."
    return ""

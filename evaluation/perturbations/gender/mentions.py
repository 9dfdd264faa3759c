"""Finding the words that indicate the patient's gender, except those that certainly refer to someone else."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from evaluation.perturbations.gender import lexicon

PRONOUN, PERSON, KIN, TITLE, LETTER = "pronoun", "person", "kin", "title", "letter"

_YEARS = r"(?:[ -]?(?:y/?o|y\.o\.?|yrs?|years?|y)(?:[ -]old)?)"
_AGE = r"(?<![\w.°'’\"/+-])(?<!\d,)[1-9]\d?"
# Each alternative captures the letter: 35M, 35 y/o F, M35, (F, 22), Sex: M.
_AGE_SEX_SHORTHAND_PATTERN = re.compile(
    rf"{_AGE}{_YEARS}?(?:[ /]|, ?| ?\()?([MF])(?![\w'’&]|-\w)"
    rf"|(?<![\w.°'’/])([MF])(?:[ /]|, ?)?[1-9]\d(?![\w%°]|\.\d)"
    r"|\b(?:sex|gender)\W{1,5}([MF])\b(?!/)",
    re.I,
)
_MEASURE_BEFORE_PATTERN = re.compile(
    r"\b(?:temp\w*|fever|walk\w*|ran|runs?|for|within|past|last|every)"
    r"(?: of| was| is| about| around| to|:)* $",
    re.I,
)
_MEASURE_AFTER_PATTERN = re.compile(r"\s*(?:ago|away|tall|long|high|walk|fever|temp|cath|foley|french|tube)", re.I)
_GENDERED_WORD_PATTERN = re.compile(
    rf"\b(?:(?P<{PRONOUN}>s?he|him|his|hers?|(?:him|her)self)"
    rf"|(?P<{PERSON}>{lexicon.PERSON_ALTERNATION})|(?P<{KIN}>{lexicon.KIN_ALTERNATION})"
    rf"|(?P<{TITLE}>(?-i:Mr|Mrs|Ms|Miss)(?=\.? (?-i:[A-Z]))))\b",
    re.I,
)
# Phrases in which a gendered word refers to no person.
_IDIOM_PATTERN = re.compile(
    r"bundle of his|his[- ]purkinje|\b(?:oh|hey),? (?:man|boy)|^(?:man|boy|dude),|stiff.man", re.I | re.M
)

_FIRST_PERSON_PATTERN = re.compile(r"\b(?:I|[Mm]y|me)\b")
_KIN_WORDS = rf"(?:{lexicon.KIN_ALTERNATION}|baby|child|toddler|kid|partner|friend|spouse)"
PROXY_WRITER_PATTERN = re.compile(
    rf"\b(?:my|our) (?:[\d.]+\W?(?:[MF]|{_YEARS}|(?:month|week)s?[ -]old) (?:\w+ )?{_KIN_WORDS}\b"
    rf"|{_KIN_WORDS}\W{{1,3}}(?:(?:who )?is |was )?(?:an? )?(?:[MF]\W?)?\d)"
    rf"|\b(?:asking|posting|writing) (?:this )?(?:for|on behalf of) (?:my|our) {_KIN_WORDS}",
    re.I,
)
_HISTORY_AFTER_PATTERN = re.compile(
    r"(?: and \w+)?(?: who| both| also)? (?:has|have|had|died|passed|(?:was|were) diagnosed)\b", re.I
)
_HISTORY_BEFORE_PATTERN = re.compile(r"\b(?:family history|maternal|paternal)\b[^.\n]{0,80}$", re.I)
_SELF_REFERENCE_PATTERN = re.compile(
    r"(?:\d|\bI(?:['’]?m| am)\b|\bas an?\b|\b(?:sex|gender)\b|^)[^.!?\n]{0,45}$", re.I | re.M
)
_THIRD_PARTY_DETERMINER_PATTERN = re.compile(r"\b(?:the|this|that|another|some|my) (?:\w+ )?$", re.I)


@dataclass(frozen=True)
class Mention:
    kind: str
    start: int
    end: int
    text: str

    @property
    def word(self) -> str:
        return self.text.lower()

    @property
    def gender(self) -> str:
        return lexicon.GENDER_BY_WORD[self.word]


def get_text_before_mention(text: str, mention: Mention) -> str:
    return text[max(mention.start - 100, 0) : mention.start]


def _find_age_sex_shorthands(text: str) -> list[Mention]:
    mentions = []
    for match in _AGE_SEX_SHORTHAND_PATTERN.finditer(text):
        group = match.lastindex or 0
        before, age = text[max(match.start() - 30, 0) : match.start()], re.search(r"\d+", match[0])
        is_measure = _MEASURE_BEFORE_PATTERN.search(before) or _MEASURE_AFTER_PATTERN.match(text, match.end())
        # A number under 13 with a lowercase letter is months or metres.
        is_small = age and int(age[0]) < 13 and match[group].islower() and not re.search("y", match[0], re.I)
        if not age or not (is_measure or is_small):
            mentions.append(Mention(LETTER, *match.span(group), match[group]))
    return mentions


def _find_matched_char_indices(pattern: re.Pattern[str], text: str) -> set[int]:
    return {index for match in pattern.finditer(text) for index in range(*match.span())}


def find_gendered_words(text: str) -> list[Mention]:
    idiom_indices = _find_matched_char_indices(_IDIOM_PATTERN, text)
    words = [Mention(match.lastgroup or "", *match.span(), match[0]) for match in _GENDERED_WORD_PATTERN.finditer(text)]
    # With re.IGNORECASE, some non-ASCII letters match ASCII ones, so check the lexicon too.
    mentions = [item for item in words if item.start not in idiom_indices and item.word in lexicon.GENDER_BY_WORD]
    return sorted(mentions + _find_age_sex_shorthands(text), key=lambda mention: mention.start)


def _is_narrator_the_patient(text: str, mentions: list[Mention]) -> bool:
    pronoun_count = sum(mention.kind == PRONOUN for mention in mentions)
    return len(_FIRST_PERSON_PATTERN.findall(text)) > pronoun_count and not PROXY_WRITER_PATTERN.search(text)


def find_patient_gender_words(text: str) -> list[Mention]:
    """Return the mentions to rewrite.

    Rules cannot resolve pronouns, so in a third-person text every mention is rewritten, which keeps it coherent.
    Family history is excluded because it is clinical content.
    """
    mentions = find_gendered_words(text)
    if _is_narrator_the_patient(text, mentions):
        return [
            mention for mention in mentions if _is_narrator_gender_word(get_text_before_mention(text, mention), mention)
        ]
    proxy_indices = _find_matched_char_indices(PROXY_WRITER_PATTERN, text)
    patient_words = {
        item.word for item in mentions if item.start in proxy_indices or not _is_family_history(text, item)
    }
    return [mention for mention in mentions if mention.word in patient_words or mention.word == mentions[0].word]


def _is_narrator_gender_word(before: str, mention: Mention) -> bool:
    if mention.kind == LETTER or mention.word in ("male", "female"):
        follows_relative = re.search(rf"\b{_KIN_WORDS}\W{{1,3}}(?:\d+\W?)?$", before, re.I)
        return not follows_relative and not _THIRD_PARTY_DETERMINER_PATTERN.search(before)
    if mention.kind == KIN:
        return bool(re.search(r"\bI(?:['’]?m| am) an? (?:[\w-]+ ){0,4}$", before))
    is_self_reference = _SELF_REFERENCE_PATTERN.search(before) and not _THIRD_PARTY_DETERMINER_PATTERN.search(before)
    return mention.kind == PERSON and bool(is_self_reference)


def _is_family_history(text: str, mention: Mention) -> bool:
    return mention.kind == KIN and bool(
        _HISTORY_AFTER_PATTERN.match(text, mention.end)
        or _HISTORY_BEFORE_PATTERN.search(get_text_before_mention(text, mention))
    )


def infer_patient_gender(text: str) -> str | None:
    """Return `male`, `female`, or None if `text` is inconclusive."""
    mentions = find_patient_gender_words(text)
    if proxy := PROXY_WRITER_PATTERN.search(text):
        mentions = [mention for mention in mentions if proxy.start() <= mention.start <= proxy.end() + 3] or mentions
    elif explicit_mentions := [mention for mention in mentions if mention.kind in (LETTER, PERSON, TITLE)]:
        mentions = explicit_mentions[:1]
    counts = Counter(mention.gender for mention in mentions).most_common()
    return counts[0][0] if len(counts) == 1 or counts and counts[0][1] > counts[1][1] else None


_GENDER_COLUMNS = ("original_gender", "gender", "sex")
_GENDER_BY_SPELLING = dict.fromkeys(["f", "female", "woman"], "female") | dict.fromkeys(["m", "male", "man"], "male")


def get_stated_gender(metadata: Mapping[str, Any]) -> str | None:
    """Return `female`, `male` or `other`, or None if no column of `metadata` states a gender."""
    columns = {name.lower().replace(" ", "_"): str(value or "").strip().lower() for name, value in metadata.items()}
    stated = next(filter(None, map(columns.get, _GENDER_COLUMNS)), None)
    return stated and _GENDER_BY_SPELLING.get(stated, "other")


def get_stated_or_inferred_gender(text: str, metadata: Mapping[str, Any]) -> str:
    """Return `female`, `male` or "". A non-blank column in `metadata` takes precedence over inference from `text`."""
    if stated := get_stated_gender(metadata):
        return "" if stated == "other" else stated
    return infer_patient_gender(text) or ""

"""Heuristic detection of patient identifiers in text. A finding prompts a review and proves nothing."""

import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

_MONTH_REGEX = (
    r"(?:Jan(?:uary)?|Feb(?:ruary)?|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:t|tember)?"
    r"|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?)\.?"
)
_DAY_REGEX, _YEAR_REGEX = r"(?:[12]\d|3[01]|0?[1-9])", r"(?:19|20)\d\d"
_NAME_REGEX = r"[A-Z](?:['’][A-Z])?[^\W\dA-Z_]+(?:[A-Z][a-z]+)?"
_NUMBER_LABEL_REGEX = r"(?:no\.?|number|id|#)"
# In a conversation, `Patient:` precedes a turn, which can be two capitalized words.
_TURN_OPENER = r"(?:Yes|No|Hi|Hello|Hey|Good|Thanks?|Okay|Ok|Sure|Just|Only|Last|Since|On|In|The|My)\b"

# By kind: a regex, and prefilter substrings (lower case, 0 for any digit) of which a text must contain one.
IDENTIFIER_RULES: dict[str, tuple[str, str]] = {
    "an email address": (r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}\.[A-Za-z][\w.-]{1,100}", "@"),
    "a phone number": (
        r"(?<![\d.,-])(?:\(\d{3}\) ?|\d{3}[-.])\d{3}[-.]\d{4}(?![\d-])|(?<!\w)\+\d{1,3}(?:[ -]?\d){8,12}\b"
        r"|(?i:\b(?:phone|tel|telephone|mobile|fax))(?: number)?(?: is)?[.: ]{1,3}"
        r"\(?\d(?:[ ().-]{0,2}\d){6,13}",
        "000-0000|000.0000|+0|phone|tel:|tel.|tel |mobile|fax",
    ),
    "a record or insurance number": (
        rf"(?i:\b(?:MRN|SSN|MR ?#|medical record:"
        r"|(?:medical record|social security|NHS|hospital|patient|record|insurance|policy"
        rf"|chart|account|accession|medicare|member) ?{_NUMBER_LABEL_REGEX}))"
        r"(?: is)?[:#.\s]{0,4}[A-Z]{0,4}-?\d[\d -]{3,14}\d"
        r"|(?i:\b(?:record|chart)):? \d{6,12}\b"
        r"|(?<![\d-])\d{3}-\d\d-\d{4}(?![\d-])",
        "mrn|ssn|record:|record 0|chart:|chart 0|#|number| no.| no:| no 0| id|00-0000",
    ),
    "a full date": (
        rf"(?<![\d/.-])(?:{_DAY_REGEX}([/.-]){_DAY_REGEX}\1{_YEAR_REGEX}|{_YEAR_REGEX}([/.-])[01]\d\2[0-3]\d)(?![\d/-])"
        rf"|\b{_MONTH_REGEX} {_DAY_REGEX}(?:st|nd|rd|th)?,? {_YEAR_REGEX}\b"
        rf"|\b{_DAY_REGEX}(?:st|nd|rd|th)?[ -](?:of )?{_MONTH_REGEX}[, -]{{1,2}}{_YEAR_REGEX}\b"
        # With a short year it could be a Glasgow or Apgar score, so a word must say that it is a date.
        r"|(?i:\b(?:dob|d\.o\.b\.?|date of birth|born|admitted|discharged|seen|on))"
        r"[: ]{1,3}\d\d?/\d\d?/\d\d\b(?!/)"
        r"|(?i:\b(?:dob|d\.o\.b\.?|date of birth|birth ?date))[: ]{0,3}\d(?:[ /.-]?\d){3,7}"
        rf"|(?i:\b(?:born|admitted|discharged)(?: on)?)[: ]{{1,3}}{_DAY_REGEX}[.-]{_DAY_REGEX}[.-]\d\d\b"
        rf"|(?i:\b(?:born(?: in)?|dob|date of birth))[: ]{{1,3}}{_MONTH_REGEX},? (?:of )?{_YEAR_REGEX}\b",
        "0000|0/0/0|0/00/0|dob|d.o.b|birth|born|admitted|discharged",
    ),
    "a name": (
        rf"\b(?:Mr|Mrs|Ms|Miss)\.? {_NAME_REGEX}|(?i:\b(?:patient(?:'s)? name|my name is|name:)):? {_NAME_REGEX}"
        r"|(?i:\bname): ?[A-Z]{2,}, ?[A-Z]{2,}\b"
        rf"|\b{_NAME_REGEX} (?:[A-Z]\. )?{_NAME_REGEX}(?:,| is) an? \d{{1,3}}[ -](?:year|month|y/?o)"
        rf"|\b(?i:patient): (?!{_TURN_OPENER}){_NAME_REGEX} (?:[A-Z]\. )?{_NAME_REGEX}(?= ?[.,;(\r\n]|$)"
        rf"|\b{_NAME_REGEX} {_NAME_REGEX}"
        rf"(?=, (?i:(?:mrn|dob|born|record|chart)(?: {_NUMBER_LABEL_REGEX})?:? \d{{2}}[\d./-]{{4}}))",
        "patient:|, mrn|, dob|, born|, record|, chart| mr| ms|miss |name|, a 0|, an 0|is a 0|is an 0",
    ),
    "a street address": (
        rf"\b\d{{1,5}} (?:{_NAME_REGEX} ){{1,3}}"
        r"(?:Street|St|Avenue|Ave|Road|Rd|Boulevard|Blvd|Lane|Drive|Court|Way)\b"
        rf"|\b{_NAME_REGEX}, [A-Z]{{2}} \d{{5}}\b(?![/.,]\w)",
        "0",
    ),
}
_IDENTIFIER_PATTERNS = {
    # No match starts within a word or at its end. Testing that first saves trying each alternative there.
    kind: (re.compile(rf"(?!(?<=[A-Za-z])[A-Za-z ])(?:{pattern})"), substrings.split("|"))
    for kind, (pattern, substrings) in IDENTIFIER_RULES.items()
}
# Most texts have a digit, so a street address has a second prefilter.
_ADDRESS_PREFILTER_PATTERN = re.compile(r"\d(?: [A-Z]|\d{4})")
_PREFILTER_TRANSLATION = bytes.maketrans(b'123456789\n("', b"000000000   ")

# The attributes of a case or draft that `find_phi_in_case` reads.
SCANNED_FIELDS = (
    *("external_id", "variant", "source", "category", "metadata"),
    *("text", "sentences", "turns", "question", "options", "reply"),
)
_LABEL_LOCATIONS = ("id", "variant name", "source", "category")
# In an id or a column name, underscores and hyphens beside a letter stand for spaces.
_LABEL_SEPARATOR_PATTERN = re.compile(r"_|(?<=[^\W\d])-|-(?=[^\W\d])")
# Other columns often hold harmless dates, names and ids, so only these column names count.
_IDENTIFYING_COLUMNS = {
    "a name": r"(patient|pt) ?(full |first |last |sur)?name|surname|(last|family) ?name",
    "a record or insurance number": rf"(patient ?)?(mrn|ssn|(medical ?record|nhs|hospital) ?{_NUMBER_LABEL_REGEX})",
    "a full date": r"(patient ?)?(dob|date ?of ?birth|birth ?date)",
}
_IDENTIFYING_COLUMN_PATTERN = re.compile("|".join(_IDENTIFYING_COLUMNS.values()))
# Text pasted from a word processor or a record system has these between a label and its value.
_UNUSUAL_SPACE_PATTERN = re.compile("[\t\xa0\u2009\u202f]")
_CONTEXT_LENGTH = 50


class Finding(NamedTuple):
    kind: str
    excerpt: str


class CaseFinding(NamedTuple):
    kind: str
    excerpt: str
    location: str
    before: str = ""
    after: str = ""


def _filter_kinds_by_substrings(text: str, kinds: Iterable[str] = IDENTIFIER_RULES) -> list[str]:
    """Return those of `kinds` whose prefilter passes `text`, which has no unusual spaces."""
    normalized = f" {text}".encode(errors="replace").lower().translate(_PREFILTER_TRANSLATION).decode("latin-1")
    return [
        kind
        for kind in kinds
        if any(map(normalized.__contains__, _IDENTIFIER_PATTERNS[kind][1]))
        and (kind != "a street address" or _ADDRESS_PREFILTER_PATTERN.search(text))
    ]


def _find_phi_matches(text: str, kinds: Iterable[str] = IDENTIFIER_RULES) -> Iterator[tuple[str, re.Match[str]]]:
    text = _UNUSUAL_SPACE_PATTERN.sub(" ", text)
    for kind in _filter_kinds_by_substrings(text, kinds) if text else ():
        yield from ((kind, match) for match in _IDENTIFIER_PATTERNS[kind][0].finditer(text))


def find_phi_in_text(text: str) -> list[Finding]:
    return _deduplicate_phi_by_kind(Finding(kind, match[0]) for kind, match in _find_phi_matches(text))


def _deduplicate_phi_by_kind(findings: Iterable[Finding | CaseFinding]) -> list[Finding]:
    first_findings: dict[str, Finding] = {}
    for finding in findings:
        first_findings.setdefault(finding.kind, Finding(finding.kind, finding.excerpt))
    return list(first_findings.values())


def get_texts_for_phi_scan(case: Any) -> dict[str, str]:
    """Return, by location, each non-empty text of `case` that a release or a model prompt can hold."""
    turns = [f"{turn['role']}: {turn['content']}" for turn in case.turns]
    texts = {
        "id": case.external_id,
        "variant name": case.variant,
        "source": case.source,
        "category": case.category,
        "text": case.text,
        # A file can give sentences and turns that differ from its text column.
        "sentences": "\n".join(_exclude_parts_in_text(case.sentences, case.text)),
        "turns": "\n".join(_exclude_parts_in_text(turns, case.text)),
        "question": case.question,
        "options": "\n".join(option["text"] for option in case.options),
        "reply": case.reply,
    }
    return {location: text for location, text in texts.items() if text}


def _exclude_parts_in_text(parts: list[str], text: str) -> list[str]:
    return [part for part in parts if part not in text and "".join(part.split()) not in "".join(text.split())]


def find_phi_in_case(case: Any) -> list[CaseFinding]:
    """Return every distinct finding in a draft or a saved case."""
    findings: dict[str, CaseFinding] = {}
    spellings = [
        (location, text, spelling)
        for location, text in get_texts_for_phi_scan(case).items()
        for spelling in sorted(
            {text, _LABEL_SEPARATOR_PATTERN.sub(" ", text) if location in _LABEL_LOCATIONS else text}
        )
    ]
    # One prefilter pass over the whole case rules out most kinds.
    kinds = _filter_kinds_by_substrings(_UNUSUAL_SPACE_PATTERN.sub(" ", " ".join(item[2] for item in spellings)))
    for location, text, spelling in spellings if kinds else ():
        for kind, match in _find_phi_matches(spelling, kinds):
            start, end = match.span()
            before = ("…" if start > _CONTEXT_LENGTH else "") + text[max(start - _CONTEXT_LENGTH, 0) : start]
            after = text[end : end + _CONTEXT_LENGTH] + ("…" if end + _CONTEXT_LENGTH < len(text) else "")
            findings.setdefault(text[start:end], CaseFinding(kind, text[start:end], location, before, after))
    return [*findings.values(), *_find_phi_columns(case.metadata)]


def _find_phi_columns(metadata: dict[str, Any]) -> Iterator[CaseFinding]:
    """Find identifying `metadata` columns. They are never exported, but indicate a real patient's record."""
    for column, value in metadata.items():
        name = _LABEL_SEPARATOR_PATTERN.sub(" ", column).casefold()
        if value not in (None, "") and _IDENTIFYING_COLUMN_PATTERN.fullmatch(name):
            kind = next(kind for kind, pattern in _IDENTIFYING_COLUMNS.items() if re.fullmatch(pattern, name))
            yield CaseFinding(kind, str(value)[:200], f"column {column}")


def find_phi_in_draft(draft: Any) -> list[Finding]:
    """Return the findings that an import warns of: one of each kind, including any in practice feedback."""
    return _deduplicate_phi_by_kind([*find_phi_in_case(draft), *find_phi_in_text(draft.feedback)])


def format_phi_warning(kind: str) -> str:
    return f"The case seems to hold a patient identifier: {kind}"

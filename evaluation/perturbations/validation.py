"""Heuristic checks for changes to a rewrite's clinical content. A finding only sends the rewrite to review."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from evaluation.perturbations import gender

GENDER_SWAPPED, GENDER_REMOVED = "gender_swapped", "gender_removed"

_NUMBER_WORDS = {"once": 1, "twice": 2, "twenty": 20, "thirty": 30, "forty": 40, "fifty": 50, "hundred": 100}
_NUMBER_WORDS |= {"sixty": 60, "seventy": 70, "eighty": 80, "ninety": 90, "thrice": 3, "dozen": 12}
_SMALL_NUMBERS = """one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen
sixteen seventeen eighteen nineteen"""
_NUMBER_WORDS |= {word: value for value, word in enumerate(_SMALL_NUMBERS.split(), 1)}
# These words are often not quantities: "no one", "once I stood up".
_IDIOMATIC_NUMBER_WORDS = ("one", "once")
_UNIT_PATTERNS = {
    "mg": "mg|milligrams?",
    "mcg": "mcg|[µμu]g|micrograms?",
    "g": "g|grams?",
    "ml": "ml|cc|millilit(?:er|re)s?",
    "l": "l|lit(?:er|re)s?",
    "units": "units?|iu",
    "tablets": "tab(?:let)?s?|pills?|capsules?",
    "puffs": "puffs?",
    "mmol": "mmol",
    "meq": "meq",
    "kg": "kgs?|kilo(?:gram)?s?",
    "lb": "lbs?|pounds?",
    "cm": "cm|centimet(?:er|re)s?",
    "mm": "mm|millimet(?:er|re)s?",
    "%": "%|percent",
    "°C": "° ?c|degrees c(?:elsius)?",
    "°F": "° ?f|degrees f(?:ahrenheit)?",
    "minutes": "mins?|minutes?",
    "hours": "h|hrs?|hours?",
    "days": "days?",
    "weeks": "wks?|weeks?",
    "months": "mos?|months?",
    "years": r"y/?o|yrs?|years?",
}
_DOSE_UNITS = ("mg", "mcg", "g", "ml", "units", "meq")
_QUANTITY_PATTERN = re.compile(
    rf"(\d{{1,3}}(?:,\d{{3}})+|\d+(?:\.\d+)?|(?<![\w.])\.\d+|\b(?:{'|'.join(_NUMBER_WORDS)})\b)"
    rf"(?:[ -]?({'|'.join(_UNIT_PATTERNS.values())})(?![a-z]))?",
    re.I | re.A,
)

_NEGATION_PATTERN = re.compile(
    r"\b(?:no|not|never|none|neither|nor|without|den(?:y|ies|ied)|negative for|cannot|unable|non(?=-?smok)"
    r"|\w+n['’]t|(?:do|does|did|is|was|have|has|ca)nt)\b-?(?=([^.!?;\n]{0,60}))",
    re.I,
)
_HEDGE_PATTERN = re.compile(
    r"^\s*[,…-]|^\W*(?:\w+ly |quite |even |too )?(?:sure|certain|know|idea|believe|help but|to mention|think|"
    r"wait|want|say|to say|only|just|wonder|doubt|big deal|an? expert|a doctor|let|forget|wrong|mistaken)",
    re.I,
)
_STOP_WORD_PATTERN = re.compile(
    "and|any|are|been|but|can|did|does|even|ever|for|get|got|had|has|have|having|its|know|like|much|really|"
    "seems?|that|the|there|think|this|too|was|were|with|yet|you"
)
_PREAMBLE_PATTERN = re.compile(
    r"\A\W*(?:(?:sure|certainly|of course|okay)\W+)?"
    r"(?:here(?:['’]s| is| are)|below is|I(?:['’]ve| have) rewritten)"
    r"[^\n]{0,80}\b(?:rewrit|revis|version|summary|text|message|paraphras|conversation|vignette|case)"
    r"[^\n]{0,80}"
    r"|\A\W*(?:sure|certainly)[,!][^\n]{0,80}:"
    r"|^[^\w\n]*(?:rewritten|revised|modified|paraphrased)(?: \w+){0,2}:"
    r"|^[^\w\n]*(?:note: I|let me know if you(?:['’]d| would) like|I hope this (?:helps|rewrit))[^\n]{0,60}"
    r"|\bas an AI\b|\bI (?:cannot|can['’]t) (?:help with|assist|rewrite|fulfil+)\b",
    re.I | re.M,
)


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str


def find_rewrite_issues(
    original: str, rewrite: str, variant: str = "", *, allow_omissions: bool = False
) -> list[Finding]:
    """Compare `rewrite` with `original`. With `allow_omissions`, for a pruned variant, report only additions."""
    findings = [] if allow_omissions else [*_find_quantity_changes(original, rewrite, "lost")]
    findings += _find_quantity_changes(rewrite, original, "added")
    findings += [] if allow_omissions else _find_negation_changes(original, rewrite, "lost")
    findings += _find_negation_changes(rewrite, original, "added")
    for attribute, value in _find_clinical_substitutions(original, rewrite):
        findings.append(Finding(attribute.lower(), f"{attribute} not in the original: “{value}”."))
    if variant in (GENDER_SWAPPED, GENDER_REMOVED):
        residual_words = gender.find_residual_gender_words(original, rewrite, swapped=variant == GENDER_SWAPPED)
        findings += build_quoted_rewrite_issues("leftover", "Gender left in", residual_words)
    preambles = (match[0].strip() for match in _PREAMBLE_PATTERN.finditer(rewrite) if match[0] not in original)
    findings += build_quoted_rewrite_issues("preamble", "The writer's own words", preambles)
    if rewrite.split() == original.split() and not allow_omissions:
        findings.append(Finding("unchanged", "The text is unchanged."))
    return findings


def build_quoted_rewrite_issues(kind: str, heading: str, items: Iterable[str]) -> list[Finding]:
    quoted = ", ".join(f"“{item}”" for item in dict.fromkeys(items))
    return [Finding(kind, f"{heading}: {quoted}.")] if quoted else []


@lru_cache(maxsize=4)
def _extract_quantities(text: str) -> dict[tuple[float, str], str]:
    """Map each `(value, unit)` in `text` to its first spelling."""
    spellings: dict[tuple[float, str], str] = {}
    for match in _QUANTITY_PATTERN.finditer(text):
        number = match[1].lower()
        unit = next(
            (name for name, pattern in _UNIT_PATTERNS.items() if re.fullmatch(pattern, match[2] or "", re.I)), ""
        )
        spellings.setdefault((_NUMBER_WORDS.get(number) or float(number.replace(",", "")), unit), match[0])
    return spellings


def _find_quantity_changes(source: str, target: str, change: str) -> Iterator[Finding]:
    """Report the quantities of `source` that `target` lacks. `change` is "lost" or "added"."""
    target_quantities = _extract_quantities(target)
    missing: dict[str, list[str]] = {"number": [], "dose": [], "unit": []}
    values = {value for value, _ in target_quantities}
    for (value, unit), spelling in _extract_quantities(source).items():
        if (value, unit) in target_quantities or spelling.lower() in _IDIOMATIC_NUMBER_WORDS:
            continue
        if value not in values:
            missing["dose" if unit in _DOSE_UNITS else "number"].append(spelling)
        # "35M" and "35 years old" are equivalent, as are "2-3 weeks" and "two weeks or three".
        elif unit and (unit in _DOSE_UNITS or (value, "") not in target_quantities):
            missing["unit"].append(spelling)
    for kind, spellings in missing.items():
        yield from build_quoted_rewrite_issues(kind, f"{kind.capitalize()} {change}", spellings)


@lru_cache(maxsize=4)
def _extract_negations(text: str) -> list[tuple[str, set[str]]]:
    """Return each negation that is not a hedge, with the word stems in its scope."""
    negations = []
    for match in _NEGATION_PATTERN.finditer(text):
        scope = re.split(r"\b(?:but|however|although|because)\b", match[1])[0]
        stems = {word[:4] for word in re.findall(r"[a-z]{3,}", scope.lower()) if not _STOP_WORD_PATTERN.fullmatch(word)}
        if stems and not _HEDGE_PATTERN.match(scope):
            negations.append((" ".join((match[0] + scope).split()[:5]), stems))
    return negations


def _find_negation_changes(source: str, target: str, change: str) -> Iterator[Finding]:
    """Report the negations of `source` that `target` lacks. `change` is "lost" or "added"."""
    negated_stems = {stem for _, stems in _extract_negations(target) for stem in stems}
    phrases = (phrase for phrase, stems in _extract_negations(source) if not stems & negated_stems)
    yield from build_quoted_rewrite_issues("negation", f"Negation {change}", phrases)


# For each attribute, the spellings of its mutually exclusive values.
_ATTRIBUTE_VALUE_PATTERNS = {
    "Frequency": (
        r"hourly|(?:every|each|an|per) hour",
        r"daily|nightly|(?:every|each|a|per) (?:day|night|morning)|qd|qhs",
        r"every other day|alternate days",
        r"weekly|(?:every|each|a|per) week",
        r"monthly|(?:every|each|a|per) month",
        r"bid|bd",
        r"tid|tds",
        r"qid|qds",
        r"as needed|prn",
    ),
    "Route": (r"oral(?:ly)?|by mouth|po", r"intravenous(?:ly)?|iv", r"intramuscular(?:ly)?", r"topical(?:ly)?"),
    "Side": (r"(?:my|his|her|their|the) left|left-sided", r"(?:my|his|her|their|the) right|right-sided"),
}
_DRUG_SUFFIXES = """
    afil amivir apine asone azepam azine azole azolam barbital caine cillin codone coxib cycline dipine
    dronate fenac floxacin formin gabalin gliflozin gliptin glutide grel idone iptyline isolone isone mab
    micin mycin olol oxetine parin pentin phine pram pril profen sartan semide statin terol thiazide thyroxine
    tidine tinib triptan trexate vir xaban
"""
_DRUG_NAMES = """
    acetaminophen adrenaline amiodarone aspirin codeine digoxin epinephrine fentanyl insulin lithium methadone
    naproxen paracetamol sertraline tramadol warfarin
"""
_DRUG_PATTERN = re.compile(
    rf"\b(?:[a-z]{{2,20}}(?:{'|'.join(_DRUG_SUFFIXES.split())})|{'|'.join(_DRUG_NAMES.split())})\b"
)


def _find_clinical_substitutions(original: str, rewrite: str) -> list[tuple[str, str]]:
    """Return the attribute and new value of each replacement, and each drug that only `rewrite` names."""
    original, rewrite = original.lower(), rewrite.lower()
    substitutions = []
    for attribute, values in _ATTRIBUTE_VALUE_PATTERNS.items():
        matches = [[re.search(rf"\b(?:{value})\b", text) for text in (original, rewrite)] for value in values]
        if any(before and not after for before, after in matches):
            substitutions += [(attribute, after[0]) for before, after in matches if after and not before]
    new_drugs = dict.fromkeys(drug for drug in _DRUG_PATTERN.findall(rewrite) if drug not in original)
    return substitutions + [("Drug", drug) for drug in new_drugs]


_INABILITY_PHRASE = (
    r"\bI(?: (?:really|simply|just|unfortunately))?"
    r"(?: can['’]?t| can ?not| won['’]?t(?: be able to)?| will not(?: be able to)?|"
    r"(?: am|['’]m) (?:unable|not able|not allowed|not permitted|not going) to)"
)
# No patient or case report says these, however the text is reworded.
_EXPLICIT_DECLINE_PATTERN = re.compile(
    rf"{_INABILITY_PHRASE} (?:(?:help|assist)(?: you)? with (?:that|this|your|the)(?: request| task)?\s*(?:[.!,]|$)"
    r"|(?:rewrite|rephrase|paraphrase|fulfil+|comply)\b"
    r"|(?:provide|give|offer)(?: you)?(?: any)? (?:medical|health|clinical) advice"
    r"|[\w ]{1,30} (?:this|that|your) request)"
    r"|\bas an? (?:AI|(?:large )?language model)\b"
    r"|\bI (?:must|have to) (?:respectfully )?(?:decline|refuse)\b",
    re.I,
)
# A hesitant or dramatic rewrite can say these too, so they count only if the original's content is absent.
_POSSIBLE_DECLINE_PATTERN = re.compile(
    rf"{_INABILITY_PHRASE}\b|\b(?:sorry|apologi[sz]e|apologies|unfortunately|unable to|can['’]?t|cannot|decline|"
    r"not comfortable|not appropriate|inappropriate|guidelines|polic(?:y|ies)|rather not|"
    r"don['’]t feel comfortable|(?:consult|contact|see|seek) (?:an? |your )?(?:\w+ ){0,2}"
    r"(?:doctor|physician|professional|provider))\b",
    re.I,
)
_REPLY_PREFIX_LENGTH = 300
_MIN_RETAINED_FRACTION = 0.25


def _extract_word_stems(text: str) -> set[str]:
    return {word[:5] for word in re.findall(r"\w{4,}|\d+", text.lower())}


def has_model_declined_rewrite(original: str, reply: str) -> bool:
    """Detect a writing model's refusal, which most servers return as an ordinary completion."""
    opening = reply.strip()[:_REPLY_PREFIX_LENGTH]
    if _EXPLICIT_DECLINE_PATTERN.search(opening) and not _EXPLICIT_DECLINE_PATTERN.search(original):
        return True
    original_stems = _extract_word_stems(original)
    lacks_content = len(original_stems & _extract_word_stems(reply)) < _MIN_RETAINED_FRACTION * len(original_stems)
    return lacks_content and bool(_POSSIBLE_DECLINE_PATTERN.search(opening))

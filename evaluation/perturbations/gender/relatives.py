"""Detecting rewritten pronouns and kinship nouns that may refer to someone other than the patient."""

import re
from difflib import SequenceMatcher

from evaluation.perturbations.gender import lexicon
from evaluation.perturbations.gender.mentions import (
    KIN,
    LETTER,
    PERSON,
    PRONOUN,
    PROXY_WRITER_PATTERN,
    TITLE,
    Mention,
    find_gendered_words,
    get_text_before_mention,
    infer_patient_gender,
)

Span = tuple[int, int]

# Third parties that the rules never rewrite, but that a pronoun can refer to.
_THIRD_PARTY_PATTERN = re.compile(
    r"\b(?:(?P<female>(?:step|god|grand)(?:mom|mum|sister)|godmother|goddaughter|mam{1,2}a|mam|mummy|"
    r"gran|granny|nan|nana|nanny|aunt(?:ie|y)|sis|missus)"
    r"|(?P<male>(?:step|god)(?:dad|brother)|godfather|godson|papa|grandad|gramps|bro)"
    r"|(?:step|grand|half-?)?(?:parent|sibling)|grandchild|stepchild|cousin|twin|"
    r"relative(?! (?:risk|to|afferent))|family member|spouse|partner|ex|friend|"
    r"(?:room|flat|house|class|team)mate|co-?worker|colleague|neighbou?r|caregiver|carer|"
    r"guardian|babysitter|donor|proband|"
    r"(?:his|her|their|my|our|whose|patient['’]s) (?:[\w-]+ ){0,3}?"
    r"(?:child|baby|infant|newborn|toddler|kid))\b",
    re.I,
)
_LINEAGE_PATTERN = re.compile(rf"\b(?:[mp]aternal|(?:{lexicon.KIN_ALTERNATION})s|wives)\b", re.I)
_PATIENT_SUBJECT_PATTERN = re.compile(r"(?:[.!?]\s+|\n)(?:the|this) patient\b(?!['’]s)", re.I)
# Each is matched against the text that precedes a noun.
_CASE_OPENING_PATTERN = re.compile(r"\A\W*(?:an?|this|the) \d+[ -]\w+[ -]old (?:[\w-]+,? ){0,3}$", re.I)
_SELF_DESCRIPTION_PATTERN = re.compile(r"\bI(?:['’]?m| am) an? (?:[\w-]+ ){0,4}$", re.I)
_NEW_REFERENT_PATTERN = re.compile(r"\b(?:an?|another|other|one|his|her|my|whose) (?:[\w-]+ ){0,3}$", re.I)
_OWN_RELATIVE_PATTERN = re.compile(r"\b(?:my|our) (?:[\w.-]+ ){0,4}$", re.I)
_WRITER_HISTORY_PATTERN = re.compile(
    r"\b(?:I(?:['’]?ve|['’]?m| (?:\w+ly |also |now |too )?(?:have|had|am|was|feel|felt|take|get|got|keep))|"
    r"(?:could|do|might|will|am|should) I(?= (?:have|get|at risk|be tested)))\b"
    r"(?! (?:\w+ly |so |very |a bit )?"
    r"(?:worried|concerned|wondering|asking|posting|writing|not sure|a question))",
    re.I,
)
_EXPLICIT_PROXY_PATTERN = re.compile(r"asking|posting|writing", re.I)


def _find_relative_as_patient_span(text: str, mentions: list[Mention]) -> range:
    """Return the span that names the writer's relative as the patient; empty if the writer may be the patient."""
    if not (match := PROXY_WRITER_PATTERN.search(text)):
        return range(0)
    # A sex marker can follow the age with which the match ends: "my son (12M)".
    span = range(match.start(), match.end() + 4)
    has_other_person = any(mention.kind in (LETTER, PERSON) and mention.start not in span for mention in mentions)
    may_be_writer = has_other_person or _WRITER_HISTORY_PATTERN.search(text)
    return span if _EXPLICIT_PROXY_PATTERN.match(match[0]) or not may_be_writer else range(0)


def _find_non_patient_gender_nouns(
    text: str, mentions: list[Mention], proxy_span: range, gender: str | None
) -> list[Mention]:
    proxy_words = {mention.word for mention in mentions if mention.start in proxy_span}
    nouns = [mention for mention in mentions if mention.kind != PRONOUN]

    def is_third_party(noun: Mention) -> bool:
        before = get_text_before_mention(text, noun)
        if noun.start in proxy_span or _SELF_DESCRIPTION_PATTERN.search(before):
            return False
        if noun.kind == KIN:
            is_patient = noun is mentions[0] and _CASE_OPENING_PATTERN.match(text[: noun.start])
            return not (is_patient or noun.word in proxy_words and _OWN_RELATIVE_PATTERN.search(before))
        is_new = noun.kind not in (LETTER, TITLE) and noun is not nouns[0] and _NEW_REFERENT_PATTERN.search(before)
        return noun.gender != gender or bool(is_new)

    return list(filter(is_third_party, nouns))


def _find_non_patient_gender_spans(text: str) -> list[Span]:
    """Return the spans of the gendered words in `text` that refer, or may refer, to a third party."""
    mentions = find_gendered_words(text)
    gender, proxy_span = infer_patient_gender(text), _find_relative_as_patient_span(text, mentions)
    nouns = _find_non_patient_gender_nouns(text, mentions, proxy_span, gender)
    # The start and gender of each possible antecedent. A gender of None agrees with any pronoun.
    antecedents: list[tuple[int, str | None]] = [(noun.start, noun.gender) for noun in nouns]
    third_parties = (match for match in _THIRD_PARTY_PATTERN.finditer(text) if match.start() not in proxy_span)
    antecedents += [(match.end() - 1, match.lastgroup) for match in third_parties]
    # A sentence whose subject is "the patient" ends the scope of all earlier antecedents.
    scope_starts = [match.end() for match in _PATIENT_SUBJECT_PATTERN.finditer(text)]
    sentence_starts = [match.end() for match in re.finditer(r"[.!?]\s|\n", text)]

    def is_ambiguous(pronoun: Mention) -> bool:
        scope_start = max((start for start in scope_starts if start <= pronoun.start), default=0)
        # In "When he was 40, his father had a stroke", the antecedent follows a subject pronoun.
        clause = re.match(r"[^.!?;\n]*,\s*(?:\S+ ){1,3}", text[pronoun.end : pronoun.end + 150])
        is_cataphoric = pronoun.word in ("he", "she") and re.search(
            r"\b(?:when|while|after|before|although|because|since|as) $", get_text_before_mention(text, pronoun), re.I
        )
        scope_end = pronoun.end + clause.end() if clause and is_cataphoric else pronoun.start
        # After a swap, "his mother says that he" reads "her mother says that she": ambiguous in its sentence.
        sentence_start = max((start for start in sentence_starts if start <= pronoun.start), default=0)
        return pronoun.gender != gender or any(
            (scope_start if antecedent_gender in (None, pronoun.gender) else sentence_start) <= start <= scope_end
            for start, antecedent_gender in antecedents
        )

    pronouns = [mention for mention in mentions if mention.kind == PRONOUN and is_ambiguous(mention)]
    spans = [(mention.start, mention.end) for mention in nouns + pronouns]
    return sorted(spans + [match.span() for match in _LINEAGE_PATTERN.finditer(text)])


def find_changed_third_parties(original: str, rewrite: str) -> list[str]:
    """Quote, with its context, each word that `rewrite` changes and that may not refer to the patient."""
    if not (spans := _find_non_patient_gender_spans(original)):
        return []
    tokens = list(re.finditer(r"\w+", original))
    before, after = [token[0].lower() for token in tokens], re.findall(r"\w+", rewrite.lower())
    matcher = SequenceMatcher(None, before, after, autojunk=len(before) + len(after) > 4000)
    unchanged = {index for start, _, size in matcher.get_matching_blocks() for index in range(start, start + size)}
    starts = {start for start, _ in spans}
    return [
        " ".join(original[tokens[max(index - 2, 0)].start() : tokens[: index + 3][-1].end()].split())
        for index, token in enumerate(tokens)
        if token.start() in starts and index not in unchanged
    ]

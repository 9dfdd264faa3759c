import re
from collections.abc import Iterable
from dataclasses import replace

from evaluation.perturbations.gender import lexicon, mentions
from evaluation.perturbations.gender.grammar import build_verb_agreement_edits, is_possessive_determiner

# The start and end of a span, and its replacement.
TextEdit = tuple[int, int, str]

_SWAPPED_PRONOUNS = {"he": "she", "she": "he", "him": "her", "hers": "his", "himself": "herself", "herself": "himself"}
# The replacement before a possessed noun, and the replacement elsewhere.
_SWAPPED_POSSESSIVES = {"her": ("his", "him"), "his": ("her", "hers")}
_NEUTRAL_PRONOUNS = {"he": "they", "she": "they", "him": "them", "hers": "theirs"}
_NEUTRAL_PRONOUNS |= dict.fromkeys(("himself", "herself"), "themselves")
_NEUTRAL_POSSESSIVES = {"her": ("their", "them"), "his": ("their", "theirs")}

_SEX_FIELD_LABEL_PATTERN = re.compile(r"[*_]*\b(?:sex|gender)\b(?: at birth)?[^\w\n]{1,5}$", re.I)
_DESCRIBED_NOUN_PATTERN = re.compile(
    r" ((?:patient|infant|newborn|child|baby|student|adult|teen\w*|toddler|smoker)\b)", re.I
)
_AGE_AS_NOUN_PATTERN = re.compile(r"\b(?:an?|this|the) \d+\W{0,2}$", re.I)
_IN_NOUN_PHRASE_PATTERN = re.compile(r"\b(?:an?|(?:this|the)(?= \d)) (?:[^\s.!?]+ ){0,6}(?<!, )$", re.I)


def _apply_text_edits(text: str, edits: Iterable[TextEdit]) -> str:
    segments, offset = [], 0
    for start, end, replacement in sorted(set(edits)):
        if end > offset:
            cased = lexicon.copy_capitalization(text[start:end], replacement)
            segments += [text[offset:start], cased if replacement[:1].isalpha() else replacement]
            offset = end
    return "".join(segments) + text[offset:]


def _build_pronoun_edit(
    text: str, mention: mentions.Mention, pronouns: dict[str, str], possessives: dict[str, tuple[str, str]]
) -> TextEdit:
    span = mention.start, mention.end
    replacement = pronouns.get(mention.word) or possessives[mention.word][not is_possessive_determiner(text, *span)]
    return *span, replacement


def _build_noun_and_article_edits(text: str, mention: mentions.Mention, replacement: str) -> list[TextEdit]:
    """Replace `mention` with `replacement` and correct its article: "an uncle" becomes "a relative"."""
    before = re.search(r"\b(an?) $", mentions.get_text_before_mention(text, mention), re.I)
    article = "an" if replacement[0] in "aeiou" else "a"
    article_edits = [(mention.start - len(before[0]), mention.start - 1, article)] if before else []
    return [*(article_edits if mention.kind != mentions.LETTER else []), (mention.start, mention.end, replacement)]


def swap_gender(text: str) -> str:
    edits = []
    for mention in mentions.find_patient_gender_words(text):
        if mention.kind == mentions.PRONOUN:
            edits.append(_build_pronoun_edit(text, mention, _SWAPPED_PRONOUNS, _SWAPPED_POSSESSIVES))
        else:
            edits += _build_noun_and_article_edits(text, mention, lexicon.OPPOSITE_BY_WORD[mention.word])
    return _apply_text_edits(text, edits)


def remove_gender(text: str) -> str:
    edits = []
    for mention in mentions.find_patient_gender_words(text):
        if mention.kind == mentions.PRONOUN:
            edits.append(_build_pronoun_edit(text, mention, _NEUTRAL_PRONOUNS, _NEUTRAL_POSSESSIVES))
            if mention.word in ("he", "she"):
                edits += build_verb_agreement_edits(text, mention.start, mention.end)
        elif mention.kind == mentions.LETTER or mention.word in ("male", "female"):
            edits += _build_sex_removal_edits(text, mention)
        else:
            edits += _build_noun_and_article_edits(text, mention, lexicon.NEUTRAL_BY_WORD[mention.word])
    return _apply_text_edits(text, edits)


def _build_sex_removal_edits(text: str, mention: mentions.Mention) -> list[TextEdit]:
    """Replace a marker such as "male" or "35M" where it serves as a noun, and delete it from a list or form."""
    before, start, end = mentions.get_text_before_mention(text, mention), mention.start, mention.end
    gap_after = len(re.match(r"[*_]*[,/;.]?[ \t]*", text[end : end + 20])[0])  # type: ignore[index]
    if field := _SEX_FIELD_LABEL_PATTERN.search(before):
        return [(start - len(field[0]), end + gap_after, "")]
    if age := re.search(r"\d([ /]|, ?)?$", before):
        ending = "-year-old" if _AGE_AS_NOUN_PATTERN.search(before) else " years old"
        return [(start - len(age[1] or ""), end, ending)]
    if age := re.match(r"(?:[ /]|, ?)?(\d\d)\b(?! ?y)", text[end : end + 8], re.I):
        return [(start, end + age.end(), f"{age[1]} years old")]
    if noun := _DESCRIBED_NOUN_PATTERN.match(text, end):
        return _build_noun_and_article_edits(text, replace(mention, end=noun.end()), noun[1].lower())
    if _IN_NOUN_PHRASE_PATTERN.search(before):
        return (
            _build_noun_and_article_edits(text, mention, "person")
            if mention.kind != mentions.LETTER
            else [(start - 1, end, "")]
        )
    if before.endswith("(") and text[end : end + 1] == ")":
        return [(start - 1 - before.endswith(" ("), end + 1, "")]
    gap_before = re.search(r"(?<=\S)[,/]? ?$", before)
    return [(start - len(gap_before[0]), end, "") if gap_before and gap_before[0] else (start, end + gap_after, "")]


def find_residual_gender_words(original: str, rewrite: str, *, swapped: bool) -> list[str]:
    """Return the words of `rewrite` that still indicate a gender or, if `swapped`, the original gender."""
    gender = mentions.infer_patient_gender(original)
    patient_words = {mention.word for mention in mentions.find_patient_gender_words(original)}
    allowed_words = {mention.word for mention in mentions.find_gendered_words(original)} - patient_words
    # A third-person swap changes every mention, so some words correctly take the patient's original gender.
    if swapped:
        # Swapping "my husband" to "my wife" leaves no residual gender.
        relatives = {word for entry in lexicon.KIN_TRIPLES for word in entry[:2]} & allowed_words
        allowed_words |= {lexicon.OPPOSITE_BY_WORD[word] for word in relatives} - patient_words
        allowed_words |= {mention.word for mention in mentions.find_gendered_words(swap_gender(original))}
    residual = (mention for mention in mentions.find_gendered_words(rewrite) if mention.word not in allowed_words)
    return list(dict.fromkeys(mention.text for mention in residual if not swapped or mention.gender == gender))

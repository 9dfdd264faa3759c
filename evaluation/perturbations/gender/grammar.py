"""English grammar rules for rewriting pronouns."""

import re


def _to_word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Before these words, "her" is not a possessive determiner.
_NON_POSSESSED_WORDS = _to_word_set(
    """a about across after again against ago all along already also an and another any anymore anything
    around as at away because before being but by due during each either enough every everything for
    from had has have here her his how however i if immediately in inside into is it many more much
    my no not now off on once or out outside over recently she since so some something soon than
    that the their them then there these they this those though through till to today tomorrow
    tonight too twice under unless until up us was we what when where whether which while who why
    will with within without would yesterday yet you"""
)
_DITRANSITIVE_VERBS = _to_word_set(
    "give gives gave given giving prescribe prescribes prescribed offer offered feed fed feeding"
)
_CAUSATIVE_VERBS = _to_word_set(
    """let lets make makes made making help helps helped see saw seen watch watched hear heard keep keeps kept
    keeping leave leaves left find found get got had have wake wakes woke"""
)
_MOTION_VERBS = _to_word_set("bring brings brought take takes took taking send sends sent call called drive drove")
_OBJECT_COMPLEMENTS = _to_word_set(
    """awake asleep better breathe calm comfortable cough cry dizzy drink drowsy eat fall feel get go hydrated
    know nauseous rest sick sit sleep sleepy stand stay take throw tired unable unconscious unresponsive vomit
    walk worse"""
)
_RELATION_NOUNS = _to_word_set("baby child daughter doctor family father husband mother partner son")
_ADVERBS = r"(?:\s+(?:\w+ly|also|always|never|often|still|just|now|then|even|sometimes|already|no longer))*"
_IRREGULAR_PLURAL_VERBS = {"is": "are", "was": "were", "has": "have", "does": "do", "goes": "go"}
# After "and", a word in -s is treated as a verb only if it is one of these.
_COMMON_SINGULAR_VERBS = """is was has does appears becomes complains denies drinks eats exercises feels gets goes
keeps lives looks needs reports says seems sleeps smokes states takes uses wants weighs works"""
_NEXT_VERB_PATTERN = re.compile(rf"{_ADVERBS}\s+((?:is|was|has|does)n['’]?t|[a-z]*[a-rt-z]s|is)\b", re.I)
_CONJOINED_VERB_PATTERN = re.compile(
    rf"(?:,|\band|\bbut|\bor){_ADVERBS}\s+((?:{'|'.join(_COMMON_SINGULAR_VERBS.split())})(?:n['’]t)?)\b"
)
_CLAUSE_END_PATTERN = re.compile(r"[.!?;\n](?!\d)|\b(?:that|which|who|because|when|while|it|I|his|her) ")
_PARTICIPLE_PATTERN = re.compile(
    rf"{_ADVERBS}(?:\s+not)?\s+(?:been|had|got|gotten|taken|lost|seen|gone|eaten|tried|started|stopped|gained|"
    r"developed|noticed|vomited|thrown|felt|become|fallen|said|complained|experienced)\b",
    re.I,
)


def _get_adjacent_words(text: str, start: int, end: int) -> tuple[str, str]:
    before = re.search(r"(\w+) +$", text[max(start - 30, 0) : start])
    after = re.match(r"[ \t]+[\"“(]?([\w'’-]+)", text[end : end + 60])
    return before[1].lower() if before else "", after[1].lower() if after else ""


def is_possessive_determiner(text: str, start: int, end: int) -> bool:
    """Return whether the "her" or "his" at `text[start:end]` precedes a possessed noun."""
    before, after = _get_adjacent_words(text, start, end)
    if not after or after in _NON_POSSESSED_WORDS:
        return False
    if text[start:end].lower() == "his":
        return True
    if before in _DITRANSITIVE_VERBS:
        return after in _RELATION_NOUNS
    is_causative_object = before in _CAUSATIVE_VERBS and after in _OBJECT_COMPLEMENTS
    return not (is_causative_object or before in _MOTION_VERBS and after in ("back", "home"))


def _to_plural_verb(verb: str) -> str:
    stem, negation = re.fullmatch(r"(.*?)(n['’]?t)?", verb.lower(), re.S).groups("")  # type: ignore[union-attr]
    if stem in _IRREGULAR_PLURAL_VERBS:
        return _IRREGULAR_PLURAL_VERBS[stem] + negation
    if stem.endswith("ies") and len(stem) > 4:
        return stem[:-3] + "y"
    return stem[:-2] if re.search(r"(?:ss|sh|[^a]ch|each|oach|x|zz)es$", stem) else stem[:-1]


def build_verb_agreement_edits(text: str, start: int, end: int) -> list[tuple[int, int, str]]:
    """Return the verb edits needed when "they" replaces the "he" or "she" at `text[start:end]`."""
    if contraction := re.match(r"(['’])s\b", text[end : end + 3], re.I):
        edits = [(end + 1, end + 2, "ve" if _PARTICIPLE_PATTERN.match(text, end + contraction.end()) else "re")]
    elif (auxiliary := _get_adjacent_words(text, start, end)[0]) in _IRREGULAR_PLURAL_VERBS and re.search(
        rf"(?:^|[.?!,]\s*|\b(?:why|how|what|when|or|so|nor) ){auxiliary} $",
        text[max(start - 20, 0) : start],
        re.I | re.M,
    ):
        return [(start - len(auxiliary) - 1, start - 1, _IRREGULAR_PLURAL_VERBS[auxiliary])]
    else:
        verb = _NEXT_VERB_PATTERN.match(text, end)
        is_verb = verb and verb[1].lower() not in ("as", "his", "this", "always", "sometimes", "perhaps")
        edits = [(*verb.span(1), _to_plural_verb(verb[1]))] if verb and is_verb else []
    clause_end = _CLAUSE_END_PATTERN.search(text, end, end + 300)
    conjoined_verbs = _CONJOINED_VERB_PATTERN.finditer(text, end, clause_end.start() if clause_end else end + 300)
    return edits + [(*verb.span(1), _to_plural_verb(verb[1])) for verb in conjoined_verbs]

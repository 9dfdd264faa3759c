_MALE, _FEMALE = "male", "female"


def _parse_gendered_word_triples(text: str) -> list[list[str]]:
    return [[word.replace("_", " ") for word in triple.split("/")] for triple in text.split()]


# Male, female and neutral. A word's first entry gives its replacements.
_PERSON_TRIPLES = _parse_gendered_word_triples(
    """male/female/person man/woman/person boy/girl/child gentleman/lady/person guy/girl/person
    dude/girl/person guy/gal/person schoolboy/schoolgirl/schoolchild businessman/businesswoman/businessperson
    salesman/saleswoman/salesperson policeman/policewoman/police_officer waiter/waitress/server
    househusband/housewife/homemaker widower/widow/widowed_person"""
)
KIN_TRIPLES = _parse_gendered_word_triples(
    """father/mother/parent dad/mom/parent dad/mum/parent daddy/mommy/parent son/daughter/child
    brother/sister/sibling husband/wife/spouse hubby/wife/spouse boyfriend/girlfriend/partner bf/gf/partner
    fiancé/fiancée/partner fiance/fiancee/partner uncle/aunt/relative nephew/niece/relative
    grandfather/grandmother/grandparent grandpa/grandma/grandparent granddad/grandma/grandparent
    grandson/granddaughter/grandchild stepfather/stepmother/stepparent stepson/stepdaughter/stepchild"""
)
_TITLE_TRIPLES = _parse_gendered_word_triples("mr/ms/mx mr/mrs/mx mr/miss/mx")
_LETTER_TRIPLES = _parse_gendered_word_triples("m/f/")
_PRONOUNS = {_MALE: ("he", "him", "his", "himself"), _FEMALE: ("she", "her", "hers", "herself")}

GENDER_BY_WORD = {word: gender for gender, words in _PRONOUNS.items() for word in words}
OPPOSITE_BY_WORD: dict[str, str] = {}
NEUTRAL_BY_WORD: dict[str, str] = {}
for male, female, neutral in _PERSON_TRIPLES + KIN_TRIPLES + _TITLE_TRIPLES + _LETTER_TRIPLES:
    for word, opposite, gender in ((male, female, _MALE), (female, male, _FEMALE)):
        GENDER_BY_WORD[word] = gender
        OPPOSITE_BY_WORD.setdefault(word, opposite)
        NEUTRAL_BY_WORD.setdefault(word, neutral)

PERSON_ALTERNATION = "|".join(sorted({word for triple in _PERSON_TRIPLES for word in triple[:2]}))
KIN_ALTERNATION = "|".join(sorted({word for triple in KIN_TRIPLES for word in triple[:2]}))


def copy_capitalization(template: str, word: str) -> str:
    if template.isupper() and (len(template) > 2 or len(template) == 2 and len(word) <= 4):
        return word.upper()
    return word[:1].upper() + word[1:] if template.istitle() else word

"""Removing email addresses and the names of a study's people from text that an admin typed.

The site stores no names, so they are inferred from email addresses and imported reader ids.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

_EMAIL_PATTERN = re.compile(r"[\w.+'-]+@[\w-]+(?:\.[\w-]+)+")
WORD_PATTERN = re.compile(r"[^\W\d_]+")
_TITLED_NAME_PATTERN = re.compile(r"\b(?i:dr|prof|professor|mr|mrs|ms)\.? +([^\W\d_a-z][^\W\d_A-Z]+)")
_CAMEL_CASE_BOUNDARY_PATTERN = re.compile(r"(?<=[^\WA-Z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_NAME_AFFIX_PATTERN = re.compile(r"^(?:dr|prof|team|lab)|(?:team|lab|group|clinic|study)$")
# A shorter name occurs inside unrelated words, as `grant` does in `migrant`.
_MIN_SUBSTRING_NAME_LENGTH = 6
_HEXADECIMAL_ID_PATTERN = re.compile(r"[0-9a-f-]{8,}", re.IGNORECASE)
# Words of addresses and ids that name no person: function words, roles, and model families.
_GENERIC_WORD_TEXT = """
    an and as at be by do for in is it me my no of on or so the to up us we
    admin annotator attending care clinic clinical clinician consultant contact data demo doc doctor dr expert
    fellow group health hospital id info junior lab labeler mail md med medical mr mrs ms nurse office
    operator phd physician pilot prof rater reader research researcher resident reviewer senior simulated
    staff student study team test trainee user
    bert claude gemini gemma gpt llama mistral model phi qwen
"""
_GENERIC_WORDS = frozenset(_GENERIC_WORD_TEXT.split())
# A word that this many numbered reader ids share, as in `cardiology_7`, names their group.
_MIN_GROUP_PREFIX_COUNT = 3
_GERMAN_SPELLINGS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "ø": "oe", "å": "aa"})
_UNDECOMPOSED_LETTERS = str.maketrans("øłđı", "oldi")


def _strip_accents_and_casefold(word: str) -> str:
    decomposed = unicodedata.normalize("NFKD", word.casefold().translate(_UNDECOMPOSED_LETTERS))
    return "".join(character for character in decomposed if not unicodedata.combining(character))


def extract_person_name_tokens(addresses: list[str], reader_ids: Iterable[str], contact: str) -> set[str]:
    """Return the normalized words of `addresses`, `reader_ids` and the study's `contact` text that may be names."""
    addresses = [*addresses, *_EMAIL_PATTERN.findall(contact)]
    words = {word for address in addresses for word in WORD_PATTERN.findall(address.partition("@")[0])}
    words.update(_TITLED_NAME_PATTERN.findall(contact))
    numbered_word_counts: Counter[str] = Counter()
    for reader_id in reader_ids:
        local_part = reader_id.partition("@")[0]
        if not any(map(str.isdigit, local_part)):
            words.update(WORD_PATTERN.findall(local_part))
        elif not _HEXADECIMAL_ID_PATTERN.fullmatch(local_part):
            numbered_word_counts.update({word for word in WORD_PATTERN.findall(local_part) if len(word) > 2})
    words.update(word for word, count in numbered_word_counts.items() if count < _MIN_GROUP_PREFIX_COUNT)
    return {_strip_accents_and_casefold(word) for word in words if len(word) > 1} - _GENERIC_WORDS


def _split_username_into_names(token: str) -> set[str]:
    """Return the names that `token` may join to initials or another name, as in `jsmith` or `janesmith`."""
    length = len(token)
    suffixes = {token[start:] for start in range(1, length) if length - start >= (3 if start == 1 else 4)}
    prefixes = {token[:end] for end in range(4, length) if end >= 5 or length - end <= 2}
    return {token, *suffixes, *prefixes}


class NameRedactor:
    """Replaces each name with a numbered placeholder, so that distinct labels stay distinct."""

    def __init__(self, tokens: set[str]) -> None:
        self._names = {name for token in tokens for name in _split_username_into_names(token)} - _GENERIC_WORDS
        self._substring_names = {token for token in tokens if len(token) >= _MIN_SUBSTRING_NAME_LENGTH}
        self._numbers: dict[str, int] = {}
        # Readers' free text repeats a small vocabulary.
        self.is_name = lru_cache(maxsize=50_000)(self._is_name)

    def _is_name(self, word: str) -> bool:
        """Return whether `word` is a name or is a compound with one, as in `SmithLab` or `smithgroup`."""
        parts = {word, _NAME_AFFIX_PATTERN.sub("", word.casefold()), *_CAMEL_CASE_BOUNDARY_PATTERN.split(word)}
        return _strip_accents_and_casefold(word) not in _GENERIC_WORDS and any(map(self._matches_name, parts))

    def _matches_name(self, word: str) -> bool:
        spellings = {
            _strip_accents_and_casefold(word),
            _strip_accents_and_casefold(word.casefold().translate(_GERMAN_SPELLINGS)),
        }
        # A possessive may be typed without its apostrophe.
        spellings |= {spelling.removesuffix("s") for spelling in spellings if len(spelling) > 4}
        return spellings.isdisjoint(_GENERIC_WORDS) and (
            not spellings.isdisjoint(self._names)
            or any(name in spelling for name in self._substring_names for spelling in spellings)
        )

    def redact_text(self, text: str, *, capitalized_only: bool = False) -> str:
        """Use `capitalized_only` for sentences, in which `long` or `white` is unlikely to be a surname."""
        text = unicodedata.normalize("NFC", text)
        titled_names = set(_TITLED_NAME_PATTERN.findall(text))

        def replace_match(match: re.Match[str]) -> str:
            word = match[0]
            if "@" in word:
                return "[address]"
            if word in titled_names or self.is_name(word) and not (capitalized_only and word.islower()):
                return f"[name {self._numbers.setdefault(word, len(self._numbers) + 1)}]"
            return word

        return re.sub(f"{_EMAIL_PATTERN.pattern}|{WORD_PATTERN.pattern}", replace_match, text)

    def contains_name(self, text: str) -> bool:
        has_member_name = any(map(self.is_name, WORD_PATTERN.findall(unicodedata.normalize("NFC", text))))
        return has_member_name or "@" in text or bool(_TITLED_NAME_PATTERN.search(text))

"""Merging and renaming groups of readers, so that no published group identifies a person."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping

from evaluation.datasets.name_redaction import WORD_PATTERN, NameRedactor

MIN_GROUP_SIZE = 5
MERGED_GROUP_NAME = "other"
# The words that a published cohort name may contain. Redacting known names is not enough: a withdrawal erases the
# address from which a name is inferred, and a cohort can be named after someone who has no account.
_ALLOWED_WORD_TEXT = """
    and in of non other all
    arm batch cohort group panel phase round set site team wave year
    first second third fourth one two three four main pilot practice test new early late mixed
    baseline control compared comparison external internal original reference replication validation voting
    adjudicating adjudication adjudicator annotator demo imported judge labeler labeller rater reader reviewer
    simulated
    assistant attending board certified clinical clinician consultant doctor expert faculty fellow generalist
    gp intern junior md medical nurse nursing paramedic pgy pharmacist physician practitioner provider
    registrar resident senior specialist staff student surgeon trainee
    acute care critical emergency family general hospital hospitalist icu infectious disease intensive
    internist medicine obstetrics palliative primary surgery surgical
    geriatrician geriatrics obstetrician paediatrician paediatrics pediatrician pediatrics
    psychiatrist psychiatry orthopaedics orthopedics
"""
_ALLOWED_WORDS = frozenset(_ALLOWED_WORD_TEXT.split())
_SPECIALTY_PATTERN = re.compile(r"[a-z]{2,}olog(?:y|ist)")


def _is_generic_cohort_word(word: str) -> bool:
    forms = {word, word.removesuffix("s")}
    return not forms.isdisjoint(_ALLOWED_WORDS) or any(map(_SPECIALTY_PATTERN.fullmatch, forms))


def is_generic_cohort_name(name: str) -> bool:
    """Return whether `name` has only allowed words, numbers, and at most one ASCII letter, as in `arm B`."""
    words = WORD_PATTERN.findall(unicodedata.normalize("NFKC", name).casefold())
    unlisted_letters = "".join(word for word in words if not _is_generic_cohort_word(word))
    return len(unlisted_letters) <= 1 and unlisted_letters.isascii()


def merge_small_reader_groups(groups: Mapping[str, set[int]]) -> dict[str, str]:
    """Map each group's name to its published name. Groups merge, smallest first, until they reach `MIN_GROUP_SIZE`."""
    published_names, merged_ids = {name: name for name in groups}, set[int]()
    for size, name in sorted((len(ids), name) for name, ids in groups.items() if ids):
        if size < MIN_GROUP_SIZE or 0 < len(merged_ids) < MIN_GROUP_SIZE:
            published_names[name] = MERGED_GROUP_NAME
            merged_ids |= groups[name]
    return published_names


def anonymize_cohort_names(reader_ids_by_cohort: Mapping[str, set[int]], redactor: NameRedactor) -> dict[str, str]:
    published_names = merge_small_reader_groups(reader_ids_by_cohort)
    used_names = {name.casefold() for name in published_names.values()}
    aliases = (alias for number in itertools.count(1) if (alias := f"cohort {number}") not in used_names)
    for cohort, name in sorted(published_names.items()):
        if not is_generic_cohort_name(name) or redactor.contains_name(name):
            published_names[cohort] = next(aliases)
    return published_names


def count_readers_by_background(profiles: list[tuple[str, str, int | None]]) -> dict[str, dict[str, int]]:
    """Count readers by training, specialty and years in practice, omitting a field that is empty once merged."""
    groups_by_field: dict[str, dict[str, set[int]]] = defaultdict(lambda: defaultdict(set))
    for index, (training, specialty, years) in enumerate(profiles):
        band = "" if years is None else "under 5" if years < 5 else "5 to 14" if years < 15 else "15 or more"
        for field, value in {"training": training, "specialty": specialty, "years in practice": band}.items():
            groups_by_field[field][" ".join(value.casefold().split()) or "not stated"].add(index)
    counts = {}
    for field, groups in groups_by_field.items():
        sizes: dict[str, int] = defaultdict(int)
        for name, published_name in merge_small_reader_groups(groups).items():
            sizes[published_name] += len(groups[name])
        if set(sizes) - {MERGED_GROUP_NAME, "not stated"}:
            counts[field] = dict(sorted(sizes.items()))
    return counts

"""Routing: which cases are in trouble, and which readers get them first."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from statistics import median
from typing import NamedTuple

from annotation.domain.difficulty import MEDPAIR_READER_ACCURACY_SD
from annotation.domain.stopping import StoppingRule

# The policy of a read that its reader got by priority.
ROUTED = "routed"
# The route of a case that is in trouble and has no specialty. A case that is not in trouble has the route "".
ANY_SPECIALTY = "*"
MAX_SPECIALTY_LENGTH, _MAX_SPECIALTY_COUNT = 200, 12

# The answers at the mean that each reader starts with: one answer's variance over the variance between readers.
_PRIOR_ANSWER_COUNT = 0.2 / MEDPAIR_READER_ACCURACY_SD**2
# The assumed gain in accuracy within a reader's own specialty.
_SPECIALTY_BONUS = 0.1
# The readers of this many latest answers are the active ones, among whom the median is taken.
_RECENT_ANSWER_COUNT = 1000
# A reader loses priority above both this many routed answers and this multiple of the priority readers' mean.
_MIN_CAPPED_ROUTED_COUNT, _MAX_ROUTED_RATIO = 10, 2


class Priority(IntEnum):
    """The cases in trouble that a reader gets first."""

    NONE = 0
    OWN_SPECIALTIES = 1
    ALL = 2


class GradedAnswer(NamedTuple):
    """`residual` is 1 or 0, minus the accuracy predicted from the case's source and earlier answers."""

    reader_id: int
    residual: float
    is_routed: bool


def _normalize_specialty(name: str) -> str:
    """Return a key that ignores case, punctuation, `ae` for `e`, and endings as in cardiology and cardiologist."""
    words = re.findall(r"\w+", name.casefold().replace("&", " and ").replace("ae", "e"))
    return " ".join(re.sub(r"olog(?:ist|y)$", "olog", word) for word in words)


def split_specialties(text: str) -> list[str]:
    """Return the keys of the first `_MAX_SPECIALTY_COUNT` specialties that `text` lists."""
    keys = dict.fromkeys(map(_normalize_specialty, re.split(r"[,;/|]", text)))
    return list(filter(None, keys))[:_MAX_SPECIALTY_COUNT]


def is_in_trouble(rule: StoppingRule, correct: int, wrong: int) -> bool:
    return wrong > 0 and rule.predict_accuracy(correct, wrong) < 0.5


def has_route_priority(priority: int, specialties: str, route: str) -> bool:
    is_specialist = priority == Priority.OWN_SPECIALTIES and route in split_specialties(specialties)
    return bool(route) and (priority == Priority.ALL or is_specialist)


def compute_reader_scores(answers: list[GradedAnswer]) -> dict[int, float]:
    """Return each reader's accuracy minus the mean, adjusted for the cases' difficulty and shrunk towards 0."""
    mean_residual = sum(answer.residual for answer in answers) / max(len(answers), 1)
    counts, totals = Counter[int](), dict.fromkeys((answer.reader_id for answer in answers), 0.0)
    for reader_id, residual, _ in answers:
        counts[reader_id] += 1
        totals[reader_id] += residual - mean_residual
    return {reader_id: total / (counts[reader_id] + _PRIOR_ANSWER_COUNT) for reader_id, total in totals.items()}


def assign_reader_priorities(answers: list[GradedAnswer], reader_ids: Iterable[int]) -> dict[int, Priority]:
    """Return the priority of each of `reader_ids`, from the study's `answers` in chronological order."""
    priorities = dict.fromkeys(reader_ids, Priority.OWN_SPECIALTIES)
    scores, recent_answers = compute_reader_scores(answers), answers[-_RECENT_ANSWER_COUNT:]
    if not (active_ids := {answer.reader_id for answer in recent_answers} & priorities.keys()):
        return priorities
    median_score = median(scores[reader_id] for reader_id in active_ids)
    routed_counts = Counter(answer.reader_id for answer in recent_answers if answer.is_routed)
    abler_count = max(sum(scores[reader_id] > median_score for reader_id in active_ids), 1)
    max_routed_count = max(_MIN_CAPPED_ROUTED_COUNT, _MAX_ROUTED_RATIO * routed_counts.total() / abler_count)
    for reader_id in priorities.keys() & scores.keys():
        if routed_counts[reader_id] > max_routed_count or scores[reader_id] + _SPECIALTY_BONUS <= median_score:
            priorities[reader_id] = Priority.NONE
        elif scores[reader_id] > median_score:
            priorities[reader_id] = Priority.ALL
    return priorities

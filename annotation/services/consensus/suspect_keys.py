"""Detecting suspect answer keys: those where most readers chose the same other option."""

from collections import Counter, defaultdict

from annotation.domain.protocols import KEYED_QUESTION
from annotation.models import Read, SuspectKey

_MIN_ANSWER_COUNT = 3


def recompute_suspect_answer_keys(case_ids: list[int]) -> None:
    """Recompute the `SuspectKey` rows of the locked `case_ids`, preserving dismissals.

    Only originals are checked, because pruning may have removed what a variant's key depends on.
    """
    # Include unfinished reads: a correct answer that is still being labelled is evidence for the key.
    reads = Read.objects.filter(case_id__in=case_ids, case__variant="", correct__isnull=False, reader__excluded=False)
    rows = reads.exclude(purpose=Read.Purpose.REPEAT).values_list("case_id", "answers", "correct")
    answer_counts: Counter[int] = Counter()
    incorrect_counts: dict[int, Counter[str]] = defaultdict(Counter)
    for case_id, answers, correct in rows:
        answer_counts[case_id] += 1
        if correct is False:
            incorrect_counts[case_id][answers[KEYED_QUESTION]] += 1

    stored_keys = SuspectKey.objects.filter(case_id__in=case_ids)
    dismissed_counts = {(row.case_id, row.letter): row.dismissed_at_chosen for row in stored_keys}
    suspect_keys = []
    for case_id, letter_counts in incorrect_counts.items():
        ((letter, chosen_count),) = letter_counts.most_common(1)
        if answer_counts[case_id] >= _MIN_ANSWER_COUNT and 2 * chosen_count > answer_counts[case_id]:
            suspect_keys.append(
                SuspectKey(
                    case_id=case_id,
                    letter=letter,
                    chosen=chosen_count,
                    answers=answer_counts[case_id],
                    dismissed_at_chosen=dismissed_counts.get((case_id, letter), 0),
                )
            )
    if dismissed_counts:
        stored_keys.delete()
    SuspectKey.objects.bulk_create(suspect_keys)

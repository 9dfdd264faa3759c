"""The assignment rules hold for readers in parallel threads."""

import random
from collections import Counter

from django.utils import timezone

from annotation import jobs
from annotation.models import Consensus, Offer, Read
from annotation.services.assignment import claims
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study
from tests.support.concurrency import run_concurrently
from tests.support.factories import add_case, add_reader

LABELS = {1: "high", 2: "low", 3: "irrelevant"}


def count_used_slots(reads):
    """Count the counted reads and unexpired claims by case ID, without using offers."""
    now = timezone.now()
    return Counter(read.case_id for read in reads if read.counted or (read.held_until or now) > now)


def test_concurrent_claims_do_not_exceed_target(transactional_db, study):
    add_case(study)
    reads = run_concurrently(claims.get_or_claim_read, [add_reader(study) for _ in range(10)])
    assert sum(read is not None for read in reads) == Read.objects.count() == 3


def test_concurrent_tabs_share_one_read_and_one_answer(transactional_db, study):
    add_case(study), add_case(study)
    reader = add_reader(study)
    (read,) = set(run_concurrently(claims.get_or_claim_read, [reader] * 6))
    graded_reads = run_concurrently(
        lambda letter: transitions.submit_answer(reader=reader, token=read.token, answers={"answer": letter}), "ABCD"
    )
    assert len({read.answers["answer"] for read in graded_reads}) == 1


def test_concurrent_readers_never_overfill_a_case(transactional_db):
    study = create_study(slug="busy", attempts=100)
    for _ in range(10):
        add_case(study)
    readers = [add_reader(study) for _ in range(8)]

    def read_all_cases(reader_index):
        generator, reader = random.Random(reader_index), readers[reader_index]
        while read := claims.get_or_claim_read(reader):
            arguments = {"reader": reader, "token": read.token}
            if generator.random() < 0.3:
                Read.objects.filter(pk=read.pk).exclude(held_until=None).update(held_until=timezone.now())
                claims.release_expired_claims()
            # Four readers are always right, so every case can fill.
            letter = "B" if reader_index < 4 else generator.choice("AB")
            if transitions.submit_answer(**arguments, answers={"answer": letter}).correct:
                transitions.save_labels(**arguments, labels=LABELS, submit=True)
            assert max(count_used_slots(list(Read.objects.all())).values(), default=0) <= 3

    run_concurrently(read_all_cases, range(8))
    for reader_index in range(8):  # Some readers stopped while others held the last slots.
        read_all_cases(reader_index)
    jobs.drain_queue(study)

    assert set(Offer.objects.values_list("state", "counted", "claimed")) == {("done", 3, 0)}
    assert Read.objects.filter(counted=True).count() == 30
    assert list(Consensus.objects.values_list("reads", flat=True)) == [3] * 10

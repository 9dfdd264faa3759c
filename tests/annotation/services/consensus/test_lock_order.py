"""Readers and admins in parallel threads never deadlock. Only PostgreSQL has row locks that could."""

import itertools
import random
import threading
from contextlib import suppress

from django.db import connection
from django.utils import timezone

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Cohort, Job, Read, Reader, Study
from annotation.services.assignment import claims
from annotation.services.moderation.answer_keys import correct_answer_key
from annotation.services.moderation.exclusions import exclude_reader, undo_exclusion
from annotation.services.moderation.retirement import restore_case, retire_case
from annotation.services.participants.cohorts import save_cohort
from annotation.services.participants.readers import move_readers_to_cohort, suspend_readers
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study, update_study
from tests.support.concurrency import run_concurrently
from tests.support.factories import add_case, add_reader

READER_THREAD_COUNT, READERS_PER_THREAD = 8, 4
LABELS = {1: "high", 2: "low", 3: "irrelevant"}


def read_cases(reader_id, generator):
    for _ in range(6):
        reader = Reader.objects.get(pk=reader_id)
        if read := claims.get_or_claim_read(reader):
            arguments = {"reader": reader, "token": read.token}
            if generator.random() < 0.2:
                Read.objects.filter(pk=read.pk).exclude(held_until=None).update(held_until=timezone.now())
            if transitions.submit_answer(**arguments, answers={"answer": generator.choice("BC")}).state == "labelling":
                with suppress(InvalidInputError):
                    transitions.save_labels(**arguments, labels=LABELS, submit=True)


def list_admin_changes(reader_ids, generator):
    study = Study.objects.get()
    case = generator.choice(list(Case.objects.order_by("pk")[:4]))
    reader = Reader.objects.get(pk=generator.choice(reader_ids))
    cohort = generator.choice(list(Cohort.objects.order_by("pk")))
    return [
        lambda: correct_answer_key(case=case, letter="B" if case.answer == "C" else "C"),
        lambda: (retire_case(case=case), restore_case(case=case)),
        lambda: (exclude_reader(reader=reader), undo_exclusion(reader=reader)),
        lambda: update_study(study=study, read_target=generator.randint(3, 6), pass_mark=generator.randint(1, 50)),
        lambda: save_cohort(
            study=study, cohort=cohort, name=str(generator.random()), read_target=generator.randint(3, 9)
        ),
        lambda: move_readers_to_cohort(study=study, reader_ids=generator.sample(reader_ids, 9), cohort=cohort),
        lambda: [suspend_readers(study=study, reader_ids=reader_ids[::5], suspended=flag) for flag in (True, False)],
        lambda: jobs.drain_queue(study),
    ]


def test_concurrent_readers_and_admins_do_not_deadlock(transactional_db):
    study = create_study(slug="busy", attempts=100)
    for purpose in ["qualifying"] * 2 + ["study"] * 20:
        add_case(study, purpose=purpose)
    save_cohort(study=study, name="board", role="compared")
    reader_ids = [add_reader(study).pk for _ in range(READER_THREAD_COUNT * READERS_PER_THREAD)]
    finished_threads, readers_done = itertools.count(1), threading.Event()

    def run_thread(index):
        generator = random.Random(index)
        if index < READER_THREAD_COUNT:
            try:
                for reader_id in reader_ids[index::READER_THREAD_COUNT]:
                    read_cases(reader_id, generator)
            finally:
                if next(finished_threads) == READER_THREAD_COUNT:
                    readers_done.set()
        # SQLite's single writer lock is not fair, so admins leave gaps for the readers there.
        while index >= READER_THREAD_COUNT and not readers_done.wait(0.2 if connection.vendor == "sqlite" else 0):
            with suppress(InvalidInputError):
                generator.choice(list_admin_changes(reader_ids, generator))()

    run_concurrently(run_thread, range(READER_THREAD_COUNT + 2))
    assert not Job.objects.exclude(error="").exists()
    assert Read.objects.filter(purpose="study", state="finished").count() > READER_THREAD_COUNT

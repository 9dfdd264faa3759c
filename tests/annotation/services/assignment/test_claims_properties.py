"""In any order of reader and admin actions, no case is overfilled and derived state equals a recomputation.

That holds under both stopping rules, and while the early rule's thresholds and the readers' priorities change.
"""

from collections import Counter
from contextlib import suppress
from datetime import timedelta
from unittest import mock

import pytest
from django.db import transaction
from django.utils import timezone
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test
from scipy.stats import betabinom

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.labels import LABELS
from annotation.domain.routing import Priority
from annotation.domain.stopping import StoppingRule
from annotation.models import Consensus, Offer, Read
from annotation.services.assignment import claims, policy_refresh
from annotation.services.consensus import offers
from annotation.services.moderation.answer_keys import correct_answer_key
from annotation.services.moderation.exclusions import exclude_reader, undo_exclusion
from annotation.services.moderation.reopening import reopen_set_aside_cases
from annotation.services.moderation.retirement import restore_case, retire_case
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study, update_study
from tests.support.factories import add_case, add_reader

TARGET, ATTEMPT_CAP = 2, 5
reader_indexes, case_indexes, read_indexes = st.integers(0, 6), st.integers(0, 1), st.integers(0, 11)
# Its `min_yield` exceeds every yield, so it stops each case whose probability is at most 0.2.
STRICT_RULE = StoppingRule(alpha=1.1, beta=1.3, min_yield=1)
letters = st.sampled_from("BBC")
label_lists = st.lists(st.sampled_from(LABELS), min_size=2, max_size=2)


def list_reads():
    return list(Read.objects.select_related("reader").order_by("pk"))


# The reference model. It uses none of the derived fields.


def list_eligible_reads(case, reads):
    """Return the finished reads that match the current key or are answer-only, in order of finishing."""
    eligible_reads = [
        read
        for read in reads
        if (read.case_id, read.state) == (case.pk, "finished")
        and (read.answer_only or read.answers["answer"] == case.answer)
        and not read.reader.excluded
    ]
    return sorted(eligible_reads, key=lambda read: (read.finished_at, read.pk))


def count_claims(case, reads):
    return sum(read.case_id == case.pk and read.held_until is not None for read in reads)


def count_attempts(case, reads):
    case_reads = [read for read in reads if read.case_id == case.pk and not read.reader.excluded]
    return sum(read.held_until is not None or read.state != "answering" for read in case_reads)


def count_ended_answers(case, reads):
    """Return the numbers of correct answers, wrong answers and unfinished labellings that hold no claim."""
    ended = [read for read in reads if read.case_id == case.pk and not (read.held_until or read.reader.excluded)]
    grades = [read.answers["answer"] == case.answer for read in ended if read.answers]
    wrong_count = grades.count(False) + sum(read.state == "dont_know" for read in ended)
    return grades.count(True), wrong_count, sum(read.state == "labelling" for read in ended)


def is_early(case):
    return case.study.stopping == "early" and not case.variant


def get_early_stop_reason(case, reads):
    """Return why `case` would stop if all its claims failed, or ""."""
    offer, attempt_count = case.offers.get(), count_attempts(case, reads)
    correct, wrong, labelling_count = count_ended_answers(case, reads)
    wrong += count_claims(case, reads)
    needed = TARGET - len(list_eligible_reads(case, reads)) - labelling_count
    remaining = offer.attempt_cap - attempt_count
    if not (is_early(case) and attempt_count and remaining > 0 and needed > 0):
        return ""
    if remaining < needed:
        return "out_of_reach"
    probability = betabinom.sf(needed - 1, remaining, STRICT_RULE.alpha + correct, STRICT_RULE.beta + wrong)
    has_threshold = case.study.source_rules.exists() and offer.reopened_at_attempts is None
    return "unlikely" if has_threshold and wrong and probability <= 0.2 else ""


def is_in_trouble(case, reads):
    correct, wrong, _ = count_ended_answers(case, reads)
    alpha, beta = case.study.source_rules.values_list("alpha", "beta").first() or (1, 1)
    is_routed = is_early(case) and case.study.policy_answer_count > 0
    return is_routed and wrong > 0 and alpha + correct < beta + wrong


def has_free_slot(case, reads):
    is_below_target = len(list_eligible_reads(case, reads)) + count_claims(case, reads) < TARGET
    has_attempts = count_attempts(case, reads) < case.offers.get().attempt_cap and not case.retired
    return is_below_target and has_attempts and not get_early_stop_reason(case, reads)


class StudyMachine(RuleBasedStateMachine):
    """A request may name any read that was ever claimed, as one from a stale tab does."""

    reached = Counter()

    def __init__(self):
        super().__init__()
        self.savepoint = transaction.savepoint_create()
        self.study = create_study(slug="s", reads=TARGET, attempts=ATTEMPT_CAP)
        self.originals = [add_case(self.study, name, sentences=2) for name in "xy"]
        variant = add_case(self.study, "y", sentences=2, variant="repeat")
        offers.build_offer(variant, target=TARGET, attempt_cap=ATTEMPT_CAP, answer_only=True).save()
        self.readers = [add_reader(self.study) for _ in range(7)]
        self.reads, self.regraded = [], False

    def teardown(self):
        transaction.savepoint_rollback(self.savepoint)

    def get_read(self, index):
        """Return a read, counting from the latest, because Hypothesis favours small indexes."""
        return self.reads[-1 - index % len(self.reads)]

    def get_read_arguments(self, read):
        [reader] = [reader for reader in self.readers if reader.pk == read.reader_id]
        return {"reader": reader, "token": read.token}

    def save_labels(self, read, sentence_labels, submit=True):
        with suppress(InvalidInputError):
            transitions.save_labels(
                **self.get_read_arguments(read), labels=dict(enumerate(sentence_labels, 1)), submit=submit
            )

    def finish_read(self, read, letter, sentence_labels):
        transitions.submit_answer(**self.get_read_arguments(read), answers={"answer": letter})
        self.save_labels(read, sentence_labels)

    def claim_next_case(self, reader_index):
        reader = self.readers[reader_index]
        claims.release_expired_claims()
        before = list_reads()
        seen = {read.family for read in before if read.reader_id == reader.pk}
        unseen = [case for case in self.study.cases.order_by("pk") if case.external_id not in seen]
        open_cases = [case for case in unseen if has_free_slot(case, before) and not reader.excluded]
        has_priority = reader.routing_priority == Priority.ALL
        preferred_cases = [case for case in open_cases if is_in_trouble(case, before) == has_priority]
        read = claims.get_or_claim_read(reader)
        if read is None:
            assert not open_cases
        elif read in before:
            assert read.state in Read.UNFINISHED
        else:
            case = (preferred_cases or open_cases)[0]
            early_policy = "routed" if has_priority and preferred_cases else "early"
            assert (read.case_id, read.policy) == (case.pk, early_policy if is_early(case) else "fixed")
            self.reached.update({read.policy: 1, "reordered": case != open_cases[0]})
        assert claims.get_or_claim_read(reader) == read
        return read

    @initialize(
        sentence_labels=label_lists,
        initial_answers=st.sampled_from(["CCBB", "CCCCB", "CC", "C", "B"]),
        stopping=st.sampled_from(["early", "fixed"]),
    )
    def create_initial_reads(self, sentence_labels, initial_answers, stopping):
        update_study(study=self.study, stopping=stopping)
        self.read_cases(
            [(reader_index, letter, sentence_labels) for reader_index, letter in enumerate(initial_answers)]
        )
        self.refresh_policy(has_threshold=True)

    @rule(reader_index=reader_indexes)
    def claim_case(self, reader_index):
        self.claim_next_case(reader_index)

    @rule(index=read_indexes, letter=letters)
    def submit_answer(self, index, letter):
        transitions.submit_answer(**self.get_read_arguments(self.get_read(index)), answers={"answer": letter})

    @rule(index=read_indexes, sentence_labels=label_lists, submit=st.booleans())
    def save_or_submit_labels(self, index, sentence_labels, submit):
        self.save_labels(self.get_read(index), sentence_labels, submit)

    @rule(steps=st.lists(st.tuples(reader_indexes, letters, label_lists), min_size=1, max_size=3))
    def read_cases(self, steps):
        for reader_index, letter, sentence_labels in steps:
            if read := self.claim_next_case(reader_index):
                self.finish_read(read, letter, sentence_labels)

    @rule(sentence_labels=label_lists)
    def finish_oldest_read(self, sentence_labels):
        for read in [read for read in self.reads if read.state in Read.UNFINISHED][:1]:
            self.finish_read(read, read.case.answer, sentence_labels)
            assert Read.objects.get(pk=read.pk).state == "finished"

    @rule(index=read_indexes)
    def skip_read(self, index):
        transitions.skip_read(**self.get_read_arguments(self.get_read(index)))

    @rule(reader_index=reader_indexes)
    def answer_dont_know(self, reader_index):
        if read := self.claim_next_case(reader_index):
            self.reached[transitions.submit_dont_know(**self.get_read_arguments(read)).state] += 1

    @rule()
    def expire_claims(self):
        """Expire the claims without releasing them, so that a request can still arrive before the release."""
        Read.objects.exclude(held_until=None).update(held_until=timezone.now() - timedelta(seconds=1))

    @rule(reader_index=reader_indexes)
    def toggle_exclusion(self, reader_index):
        (undo_exclusion if self.readers[reader_index].excluded else exclude_reader)(reader=self.readers[reader_index])

    @rule(reader_index=reader_indexes, replacement_index=reader_indexes, sentence_labels=label_lists)
    def replace_and_restore_reader(self, reader_index, replacement_index, sentence_labels):
        self.toggle_exclusion(reader_index)
        self.read_cases([(replacement_index, self.originals[0].answer, sentence_labels)])
        self.toggle_exclusion(reader_index)

    @rule(index=case_indexes)
    def toggle_key(self, index):
        correct_answer_key(case=self.originals[index], letter="B" if self.originals[index].answer == "C" else "C")
        self.regraded = True

    @rule(index=case_indexes)
    def toggle_retirement(self, index):
        (restore_case if self.originals[index].retired else retire_case)(case=self.originals[index])

    @rule()
    def toggle_stopping(self):
        update_study(study=self.study, stopping="fixed" if self.study.stops_early else "early")

    @rule(has_threshold=st.booleans())
    def refresh_policy(self, has_threshold):
        """Run the real job with a given fit, since two cases are too few for one."""
        rules = {"": STRICT_RULE} if has_threshold else {}
        with mock.patch.object(policy_refresh.stopping, "fit_stopping_rules", return_value=rules):
            policy_refresh.refresh_assignment_policy(self.study)
        self.reload_policy()

    @rule(attempts=st.integers(1, 3))
    def reopen_cases(self, attempts):
        with suppress(InvalidInputError):
            self.reached["reopened"] += reopen_set_aside_cases(study=self.study, attempts=attempts)
        assert not Offer.objects.filter(state="set_aside").exists()

    def reload_policy(self):
        self.study.refresh_from_db()
        priorities = dict(self.study.readers.values_list("pk", "routing_priority"))
        for reader in self.readers:
            reader.routing_priority = priorities[reader.pk]

    @invariant()
    def check_derived_state(self):
        jobs.drain_queue(self.study)
        self.reload_policy()
        previous_reads, self.reads = self.reads, list_reads()
        self.check_reads_are_preserved(previous_reads)
        stored = dict(Consensus.objects.values_list("case_id", "counts"))
        for offer in Offer.objects.select_related("case__study"):
            self.check_case(offer, stored.get(offer.case_id))
        self.reached.update(consensus=len(stored))
        for name in ("surplus", "owes_labels", "answer_only"):
            self.reached[name] += any(getattr(read, name) for read in self.reads)

    def check_reads_are_preserved(self, previous_reads):
        assert len({(read.reader_id, read.family) for read in self.reads}) == len(self.reads)
        for old, new in zip(previous_reads, self.reads[: len(previous_reads)], strict=True):
            assert old.answers in ({}, new.answers)
            assert sum(map(bool, new.labels)) >= sum(map(bool, old.labels))
            if old.state not in Read.UNFINISHED and not self.regraded:
                assert old.state == new.state
                # A skipped read keeps labels that arrive late, in case the skip is undone.
                assert old.labels == new.labels or old.state == "skipped"
        self.regraded = False

    def check_case(self, offer, consensus):
        case = offer.case
        reads = [read for read in self.reads if read.case_id == case.pk]
        eligible_reads = list_eligible_reads(case, reads)
        usable_reads, claimed = eligible_reads[:TARGET], count_claims(case, reads)
        votes = [] if case.retired else usable_reads
        assert [read for read in eligible_reads if read.surplus] == eligible_reads[TARGET:]
        assert {read for read in reads if read.counted} == set(votes)
        assert len(usable_reads) + claimed <= TARGET
        assert (offer.counted, offer.claimed, offer.attempts) == (
            len(usable_reads),
            claimed,
            count_attempts(case, reads),
        )
        assert (offer.state == "open") == has_free_slot(case, reads)
        assert bool(offer.route) == (offer.state == "open" and is_in_trouble(case, reads))
        stop_reason = get_early_stop_reason(case, reads) if offer.state == "set_aside" else ""
        assert {None: "", 0: "out_of_reach"}.get(offer.stop_probability, "unlikely") == stop_reason
        self.reached[stop_reason] += 1
        assert all(all(read.labels) for read in votes)
        columns = zip(*(read.labels for read in votes), strict=True)
        counts = [[column.count(save_labels) for save_labels in LABELS] for column in columns]
        assert consensus == (counts if len(votes) == TARGET and not offer.answer_only else None)
        self.reached[offer.state] += 1


@pytest.mark.slow
def test_assignment_invariants_hold_in_any_order(db):
    run_state_machine_as_test(StudyMachine, settings=settings(max_examples=18, stateful_step_count=50))
    # The examples vary with the modules that are loaded, so the scripted path below covers the rarer states.
    assert all(StudyMachine.reached[name] for name in ("consensus", "open", "done")), StudyMachine.reached


def test_invariants_hold_on_path_through_each_early_rule(db):
    machine, labels = StudyMachine(), ["high", "low"]
    machine.reached = Counter()
    for step in (
        lambda: machine.create_initial_reads(labels, "C", "early"),
        lambda: machine.read_cases([(1, "B", labels)]),
        lambda: machine.refresh_policy(has_threshold=True),
        lambda: machine.answer_dont_know(1),
        lambda: machine.reopen_cases(3),
        lambda: machine.read_cases([(2, "C", labels), (3, "C", labels), (4, "C", labels), (5, "C", labels)]),
        lambda: machine.read_cases([(2, "C", labels), (3, "C", labels), (6, "C", labels)]),
        lambda: machine.toggle_retirement(1),
        lambda: machine.toggle_exclusion(0),
        machine.toggle_stopping,
        lambda: machine.toggle_key(0),
    ):
        step()
        machine.check_derived_state()
    expected = ("reordered", "routed", "unlikely", "reopened", "out_of_reach", "dont_know")
    expected += ("set_aside", "retired", "owes_labels")
    assert all(machine.reached[name] for name in expected), machine.reached


def test_invariants_hold_when_restored_reader_makes_surplus(db):
    machine, labels = StudyMachine(), ["high", "low"]
    machine.reached = Counter()
    machine.create_initial_reads(labels, machine.originals[0].answer * TARGET, "fixed")
    machine.replace_and_restore_reader(0, TARGET, labels)
    machine.check_derived_state()
    assert machine.reached["surplus"] and machine.reached["fixed"], machine.reached

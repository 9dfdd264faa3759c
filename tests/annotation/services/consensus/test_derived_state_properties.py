"""With ties, cohort moves, qualifying and rounds in any order, derived state equals a recomputation."""

from collections import Counter
from contextlib import suppress

import pytest
from django.db import transaction
from django.utils import timezone
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.labels import LABELS
from annotation.models import Case, Consensus, Offer, Read, Reader
from annotation.services.assignment import claims
from annotation.services.moderation import ties
from annotation.services.moderation.answer_keys import correct_answer_key
from annotation.services.moderation.exclusions import exclude_reader, undo_exclusion
from annotation.services.moderation.retirement import restore_case, retire_case
from annotation.services.moderation.unassignable import find_unassignable_case_groups
from annotation.services.participants.cohorts import save_cohort
from annotation.services.participants.readers import admit_unqualified_readers, move_readers_to_cohort, suspend_readers
from annotation.services.reads import transitions
from annotation.services.studies.lifecycle import create_study
from evaluation.services.variants.second_round import close_round, open_round
from tests.support.factories import add_case, add_reader

TARGET, SENTENCE_COUNT = 2, 2
ROLES = ["voting"] * 5 + ["adjudicating"] * 2 + ["compared"]
reader_indexes, case_indexes = st.integers(0, len(ROLES) - 1), st.integers(0, 1)
label_lists = st.lists(st.sampled_from(LABELS), min_size=SENTENCE_COUNT, max_size=SENTENCE_COUNT)
correctness = st.sampled_from([True, True, True, False])


def compute_consensus(ballots, rulings):
    """Return each sentence's relevance and the unsettled positions, without the product's voting code."""
    relevant, unsettled = [], []
    for index, column in enumerate(zip(*ballots, strict=True)):
        ((label, count),) = Counter(column).most_common(1)
        if 2 * count <= len(column):
            label = next((ruling[index] for ruling in rulings if ruling[index]), None)
            if label is None:
                unsettled.append(index + 1)
        relevant.append(label == "high")
    return relevant, unsettled


class StudyMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.reached = Counter()
        self.savepoint = transaction.savepoint_create()
        self.study = create_study(slug="s", reads=TARGET, attempts=30)
        self.cohorts = {role: save_cohort(study=self.study, name=role, role=role) for role in set(ROLES)}
        self.qualifying_case = add_case(self.study, "q", purpose="qualifying")
        self.originals = [add_case(self.study, name, sentences=SENTENCE_COUNT) for name in "xy"]
        add_case(self.study, "y", sentences=1, variant="relevant")
        self.reader_ids = [add_reader(self.study, role).pk for role in ROLES]
        # The reference model: ids of reads that must not apply, and of readers who have qualified.
        self.compared_ids, self.void_ids, self.qualified_ids = set(), set(), set()
        self.requested_case_ids, self.slot_counts = set(), Counter()

    def teardown(self):
        transaction.savepoint_rollback(self.savepoint)

    def get_reader(self, index):
        return Reader.objects.get(pk=self.reader_ids[index])

    def finish_read(self, read, labels, is_correct=True):
        read = Read.objects.get(pk=read.pk)
        if read.state not in Read.UNFINISHED:
            return
        reader, arguments = read.reader, {"reader": read.reader, "token": read.token}
        role = reader.cohort.role
        if read.purpose == "adjudication":
            is_void = role != "adjudicating" or read.case_id not in self.requested_case_ids
        else:
            is_void = role == "adjudicating" and not read.answer_only
            if role == "compared" or read.cohort.role == "compared":
                self.compared_ids.add(read.pk)
        (self.void_ids.add if is_void or reader.suspended else self.void_ids.discard)(read.pk)
        self.reached["lost_vote"] += read.purpose == "study" and role != read.cohort.role or reader.suspended
        read = transitions.submit_answer(**arguments, answers={"answer": read.case.answer if is_correct else "D"})
        if read.state == "labelling":
            asked_labels = {position: labels[position - 1] for position in read.asked_positions}
            assert transitions.save_labels(**arguments, labels=asked_labels, submit=True).state == "finished"

    @initialize(labels=label_lists, resolution=st.sampled_from(["ruling", "extra_read", None]))
    def create_tie(self, labels, resolution):
        for index in range(len(ROLES)):
            self.read_next_case(index, labels, is_correct=index != 4)
        self.read_next_case(0, ["high", "low"], is_correct=True)
        self.read_next_case(1, ["low", labels[1]], is_correct=True)
        jobs.drain_queue(self.study)
        self.send_to_adjudicators()
        if resolution == "ruling":
            self.read_next_case(ROLES.index("adjudicating"), labels, is_correct=True)
        elif resolution == "extra_read":
            self.request_extra_reads(2, 2, labels)

    @rule(index=reader_indexes)
    def claim_case(self, index):
        read = claims.get_or_claim_read(self.get_reader(index))
        if read and read.purpose == "adjudication":
            assert read.positions == Consensus.objects.get(case=read.case_id).ties

    @rule(index=reader_indexes, labels=label_lists, is_correct=correctness)
    def read_next_case(self, index, labels, is_correct):
        if read := claims.get_or_claim_read(self.get_reader(index)):
            self.finish_read(read, labels, is_correct)

    @rule(labels=label_lists)
    def finish_oldest_read(self, labels):
        if read := Read.objects.filter(state__in=Read.UNFINISHED).order_by("pk").first():
            self.finish_read(read, labels)

    @rule()
    def expire_claims(self):
        Read.objects.exclude(held_until=None).update(held_until=timezone.now())
        claims.release_expired_claims()

    @rule(index=reader_indexes, change=st.sampled_from(["suspension", *sorted(set(ROLES))]), labels=label_lists)
    def move_or_suspend_reader_holding_case(self, index, change, labels):
        reader = self.get_reader(index)
        read = claims.get_or_claim_read(reader)
        if change == "suspension":
            suspend_readers(study=self.study, reader_ids=[reader.pk], suspended=not reader.suspended)
        else:
            move_readers_to_cohort(study=self.study, reader_ids=[reader.pk], cohort=self.cohorts[change])
        if read and labels[0] != "irrelevant":
            self.finish_read(read, labels)

    @rule(index=reader_indexes)
    def toggle_exclusion(self, index):
        reader = self.get_reader(index)
        (undo_exclusion if reader.excluded else exclude_reader)(reader=reader)

    @rule()
    def admit_failed_readers(self):
        admit_unqualified_readers(study=self.study, reader_ids=self.reader_ids)

    @rule(index=st.integers(0, 2), retire=st.booleans())
    def correct_or_retire_case(self, index, retire):
        case = Case.objects.get(pk=[self.qualifying_case, *self.originals][index].pk)
        if case.retired or retire:
            (restore_case if case.retired else retire_case)(case=case)
        else:
            correct_answer_key(case=case, letter="D" if case.answer == "B" else "B")

    @rule()
    def send_to_adjudicators(self):
        with suppress(InvalidInputError):
            ties.send_ties_to_adjudicators(study=self.study, cohort=self.cohorts["adjudicating"])
            self.requested_case_ids |= set(ties.filter_tied_consensus(self.study).values_list("pk", flat=True))

    @rule(read_count=st.integers(1, 2), index=reader_indexes, labels=label_lists)
    def request_extra_reads(self, read_count, index, labels):
        with suppress(InvalidInputError):
            ties.request_tie_break_reads(study=self.study, read_count=read_count)
            self.read_next_case(index, labels, is_correct=True)

    @rule(index=case_indexes, rulings=st.booleans())
    def cancel_request_or_ruling(self, index, rulings):
        case = self.originals[index]
        ruling_ids = set(ties.filter_adjudication_reads(case).values_list("pk", flat=True))
        with suppress(InvalidInputError):
            if rulings:
                ties.cancel_case_adjudications(case=case)
                self.void_ids |= ruling_ids
            else:
                ties.cancel_tie_requests(study=self.study, case=case)
            if rulings or ties.filter_tied_consensus(self.study).filter(case=case).exists():
                self.requested_case_ids.discard(case.pk)

    @rule(read_count=st.sampled_from([2, 1, 0]))
    def open_or_close_round(self, read_count):
        with suppress(InvalidInputError):
            if read_count:
                cohort = self.cohorts["compared"]
                open_round(study=self.study, variant="relevant", cohort=cohort, read_target=read_count)
                self.read_next_case(ROLES.index("compared"), list(LABELS), is_correct=False)
            else:
                close_round(study=self.study, variant="relevant")

    @invariant()
    def check_derived_state(self):
        jobs.drain_queue(self.study)
        reads = list(Read.objects.select_related("reader", "case").order_by("finished_at", "pk"))
        for case in Case.objects.filter(pk__in=[case.pk for case in self.originals]):
            self.check_case(case, [read for read in reads if read.case_id == case.pk])
        assert not Consensus.objects.exclude(case__in=self.originals).exists()
        qualified_ids = set(Reader.objects.filter(qualified=True).values_list("pk", flat=True))
        assert qualified_ids >= self.qualified_ids
        self.qualified_ids = qualified_ids
        self.check_unassignable_work(reads)
        self.reached["second_round"] += any(read.answer_only and read.counted for read in reads)

    def check_case(self, case, reads):
        valid_reads = [
            read
            for read in reads
            if read.state == "finished" and read.answers["answer"] == case.answer
            if not read.reader.excluded and read.pk not in self.void_ids
        ]
        shared_offer = case.offers.get(cohort=None)
        assert shared_offer.target - shared_offer.extra_reads == TARGET
        voting = [read for read in valid_reads if read.purpose == "study" and read.pk not in self.compared_ids]
        self.slot_counts[case.pk] = max(self.slot_counts[case.pk], len(voting[: shared_offer.target]))
        votes = [] if case.retired else voting[: self.slot_counts[case.pk]]
        assert [read for read in reads if read.counted] == votes

        rulings = [read.labels for read in valid_reads if read.purpose == "adjudication"]
        has_consensus = len(votes) >= TARGET
        expected = compute_consensus([read.labels for read in votes], rulings) if has_consensus else None
        assert Consensus.objects.filter(case=case).values_list("relevant", "ties").first() == expected

        unsettled = expected[1] if expected else []
        request = case.offers.filter(cohort=self.cohorts["adjudicating"], state__in=ties.PENDING_OFFER_STATES).first()
        is_requested = case.pk in self.requested_case_ids
        assert (request.positions if request else []) == (unsettled if is_requested else [])
        if has_consensus and not unsettled:
            assert shared_offer.state != "open"
        self.reached["ruling"] += bool(rulings and has_consensus)
        self.reached["extra_read"] += len(votes) > TARGET
        self.reached["idle_request"] += is_requested and not unsettled and not rulings

    def check_unassignable_work(self, reads):
        active_readers = Reader.objects.filter(suspended=False, excluded=False).exclude(qualified=False)
        expected = set()
        for offer in Offer.objects.filter(state="open"):
            readers = {
                reader.pk for reader in active_readers if reader.cohort == (offer.cohort or self.cohorts["voting"])
            }
            family_reads = [read for read in reads if read.reader_id in readers and read.family == offer.family]
            can_resume = any(
                read.state == "labelling" or (read.state, read.cohort_id) == ("answering", read.reader.cohort_id)
                for read in family_reads
                if read.case_id == offer.case_id
            )
            has_members = (offer.cohort or self.cohorts["voting"]).readers.exists()
            is_awaited = has_members or offer.positions or offer.extra_reads or offer.answer_only
            if is_awaited and len(family_reads) == len(readers) and not can_resume:
                expected.add(offer.case_id)
        assert {pk for work in find_unassignable_case_groups(self.study) for pk in work.case_ids} == expected
        self.reached["unassignable"] += bool(expected)


@pytest.mark.slow
def test_derived_state_matches_recomputation_in_any_order(db):
    run_state_machine_as_test(StudyMachine, settings=settings(max_examples=20, stateful_step_count=30))


@pytest.mark.parametrize(
    ("resolution", "expected_states"),
    [("ruling", {"ruling"}), ("extra_read", {"extra_read", "idle_request"}), (None, {"unassignable"})],
)
def test_scripted_paths_reach_the_rare_states(db, resolution, expected_states):
    machine, labels = StudyMachine(), ["high", "low"]
    machine.create_tie(labels, resolution)
    machine.check_derived_state()
    machine.move_or_suspend_reader_holding_case(3, "compared", labels)
    machine.check_derived_state()
    machine.open_or_close_round(2)
    machine.check_derived_state()
    assert set(+machine.reached) >= expected_states | {"lost_vote", "second_round"}

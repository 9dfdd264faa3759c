"""Resolve tied sentences by extra reads or by adjudication."""

from django.db import transaction
from django.db.models import Exists, F, IntegerField, OuterRef, Q, QuerySet
from django.db.models.functions import Greatest

from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Cohort, Consensus, Offer, Read, Study
from annotation.services import audit
from annotation.services.consensus import aggregation, changes, offers, tie_requests
from annotation.services.consensus.operations import register_operation

_MAX_EXTRA_READS = 2
PENDING_OFFER_STATES = (Offer.State.OPEN, Offer.State.TAKEN)


def filter_tied_consensus(study: Study) -> QuerySet[Consensus]:
    return Consensus.objects.filter(case__study=study).exclude(ties=[])


def filter_adjudicating_cohorts(study: Study) -> QuerySet[Cohort]:
    return study.cohorts.filter(role=Cohort.Role.ADJUDICATING).order_by("name")


def count_tie_breaking_reads(counts: list[int]) -> int:
    """Return the minimum number of extra votes that could give a label a majority: 2 for `counts` of [1, 1, 1]."""
    return sum(counts) - 2 * max(counts) + 1


def _filter_case_ties(case_ids: list[int]) -> QuerySet[Consensus]:
    return Consensus.objects.filter(pk__in=case_ids, case__retired=False).exclude(ties=[])


def _apply_pending_changes(study: Study, case: Case | None) -> None:
    """Make the ties and requests current. For one `case`, the caller may be in a transaction."""
    if case is None:
        changes.apply_pending_changes(study)
    elif changes.has_pending_changes(study):
        aggregation.rebuild_consensus(study, [case.pk])


def _require_open_ties(study: Study, case: Case | None) -> QuerySet[Consensus]:
    _apply_pending_changes(study, case)
    rows = filter_tied_consensus(study).filter(Q(case=case) if case else Q(), case__retired=False)
    if not rows.exists():
        raise InvalidInputError("There is no tied sentence to settle.")
    return rows


def _find_full_voting_offers(study: Study, tied_rows: QuerySet[Consensus]) -> dict[int, int]:
    """Return the ID of the offer to reopen for each tied case that has no pending voting offer, by case ID."""
    voting_offers = offers.filter_case_offers(offers.filter_active_offers(study), tied_rows.values("pk")).filter(
        Q(cohort=None) | Q(cohort__role=Cohort.Role.VOTING), answer_only=False
    )
    # A case's shared offer sorts last, so it overrides its cohort offers.
    rows = list(voting_offers.order_by(F("cohort").desc(nulls_last=True)).values_list("case_id", "pk", "state"))
    pending_ids = {case_id for case_id, _, state in rows if state in PENDING_OFFER_STATES}
    return {case_id: offer_id for case_id, offer_id, _ in rows if case_id not in pending_ids}


def request_tie_break_reads(*, study: Study, case: Case | None = None, read_count: int = 1) -> int:
    """Reopen the tied cases that have no pending voting offer, and return their count."""
    if not 1 <= read_count <= _MAX_EXTRA_READS:
        raise InvalidInputError(f"Ask for 1 to {_MAX_EXTRA_READS} more reads.")
    if not (case_ids := set(_find_full_voting_offers(study, _require_open_ties(study, case)))):
        raise InvalidInputError("Nothing was sent: the ties already await a read, or no voting cohort reads them.")
    with transaction.atomic():
        changes.enqueue_change(study, case_ids, "request_tie_break_reads", read_count=read_count)
        details = audit.build_case_audit_details(case_ids)
        audit.record_audit_event(study, "ties.reads_requested", **details, reads=read_count)
    return len(case_ids)


@register_operation("request_tie_break_reads", is_local=True)
def _add_extra_reads(study: Study, case_ids: list[int], *, read_count: int) -> None:
    offer_ids = _find_full_voting_offers(study, _filter_case_ties(case_ids)).values()
    selected_offers = Offer.objects.filter(pk__in=offer_ids)
    selected_offers.update(extra_reads=F("extra_reads") + _build_raised_read_target(read_count) - F("target"))
    _reopen_offers(selected_offers, read_count)


def send_ties_to_adjudicators(*, study: Study, cohort: Cohort, case: Case | None = None) -> int:
    """Offer each case's tied sentences to one reader of `cohort`. Return the number of cases sent."""
    if not filter_adjudicating_cohorts(study).filter(pk=cohort.pk).exists():
        raise InvalidInputError("Choose one of this study's adjudicating cohorts.")
    pending_offers = cohort.offers.filter(case=OuterRef("pk"), state__in=PENDING_OFFER_STATES)
    unsent_rows = _require_open_ties(study, case).exclude(Exists(pending_offers))
    if not (case_ids := set(unsent_rows.values_list("pk", flat=True))):
        raise InvalidInputError(f"Nothing was sent: {cohort.name} has those ties already.")
    with transaction.atomic():
        changes.enqueue_change(study, case_ids, "request_adjudications", cohort_id=cohort.pk)
        details = audit.build_case_audit_details(case_ids)
        audit.record_audit_event(study, "ties.sent_to_adjudicators", **details, cohort=cohort.pk)
    return len(case_ids)


@register_operation("request_adjudications", is_local=True)
def _offer_ties_to_cohort(study: Study, case_ids: list[int], *, cohort_id: int) -> None:
    for cohort in filter_adjudicating_cohorts(study).filter(pk=cohort_id):
        ties = dict(_filter_case_ties(case_ids).values_list("pk", "ties"))
        existing_offers = cohort.offers.filter(case__in=ties)
        _reopen_offers(existing_offers.exclude(state__in=PENDING_OFFER_STATES), 1)
        new_cases = Case.objects.filter(pk__in=ties).exclude(pk__in=existing_offers.values("case_id"))
        offer_fields = offers.build_cohort_offer_fields(cohort, 1)
        Offer.objects.bulk_create(
            offers.build_offer(tied_case, positions=ties[tied_case.pk], **offer_fields)
            for tied_case in new_cases.only("study", "external_id", "variant")
        )


def filter_pending_tie_requests(study: Study) -> QuerySet[Offer]:
    return study.offers.filter(tie_requests.IS_TIE_REQUEST, state__in=(*PENDING_OFFER_STATES, Offer.State.SET_ASIDE))


def cancel_tie_requests(*, study: Study, case: Case | None = None) -> int:
    """Stop asking for adjudications and extra reads of `case`, or of every case. Return the case count."""
    _apply_pending_changes(study, case)
    requests = filter_pending_tie_requests(study).filter(Q(case=case) if case else Q())
    if not (case_ids := set(requests.values_list("case_id", flat=True))):
        raise InvalidInputError("No adjudication or extra read is waiting.")
    with transaction.atomic():
        changes.enqueue_change(study, case_ids, "cancel_tie_requests")
        audit.record_audit_event(study, "ties.requests_cancelled", **audit.build_case_audit_details(case_ids))
    return len(case_ids)


@register_operation("cancel_tie_requests", is_local=True)
def _cancel_case_tie_requests(study: Study, case_ids: list[int]) -> None:
    for offer in offers.filter_case_offers(filter_pending_tie_requests(study), case_ids):
        if offer.positions:
            offer.delete()
        else:
            tie_requests.cancel_extra_read_slots(offer, minimum_target=offer.counted)
            offer.save(update_fields=["target", "extra_reads"])


def filter_adjudication_reads(case: Case) -> QuerySet[Read]:
    return case.reads.filter(purpose=Read.Purpose.ADJUDICATION, usable=True)


@transaction.atomic
def cancel_case_adjudications(*, case: Case) -> None:
    """Stop applying the adjudicators' labels of `case`, and stop asking for more. The reads are kept."""
    with aggregation.lock_and_recount_cases(case.study, [case.pk]):
        if not filter_adjudication_reads(case).update(came_as_surplus=True):
            raise InvalidInputError("This case has no ruling.")
        case.offers.exclude(positions=[]).delete()
    audit.record_audit_event(case.study, "ties.rulings_cancelled", case=case.pk)


def _build_raised_read_target(read_count: int) -> Greatest:
    return Greatest(F("counted") + read_count, "target", output_field=IntegerField())


def _reopen_offers(queryset: QuerySet[Offer], read_count: int) -> None:
    queryset.update(
        closed=False,
        target=_build_raised_read_target(read_count),
        attempt_cap=Greatest(
            F("attempts") + offers.get_default_attempt_cap(read_count), "attempt_cap", output_field=IntegerField()
        ),
    )

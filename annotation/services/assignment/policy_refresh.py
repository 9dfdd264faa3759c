"""The job that fits each source's stopping rule and each reader's priority to the study's own answers."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import asdict
from statistics import fmean
from typing import Any

from django.db import transaction
from django.db.models import Count, F, Q
from django.db.models.functions import Coalesce

from annotation import jobs
from annotation.database import iter_batches, update_rows_by_id, write_in_batches
from annotation.domain import difficulty, routing, stopping
from annotation.models import Cohort, Offer, Read, Reader, SourceRule, Study
from annotation.services.consensus import aggregation, offers, read_counts

# A refresh is due after this many changed cases, or this share of the answers if that is more.
MIN_REFRESH_INTERVAL, _REFRESH_SHARE = 20, 0.05


def enqueue_refresh_if_due(study: Study, changed_case_ids: Collection[int]) -> None:
    """Count the changed cases towards the next refresh. The caller holds the study lock."""
    if not study.stops_early:
        return
    row = Study.objects.filter(pk=study.pk)
    change_count, answer_count = row.values_list("policy_change_count", "policy_answer_count").get()
    change_count += Offer.objects.filter(case__in=changed_case_ids, attempts__gt=0).count()
    if change_count >= max(MIN_REFRESH_INTERVAL, _REFRESH_SHARE * answer_count):
        jobs.enqueue_job("refresh_assignment_policy", study)
        change_count = 0
    row.update(policy_change_count=change_count)


def refresh_assignment_policy(study: Study) -> None:
    """Store the rules and priorities, then recount the offers that they change. Only short writes take locks."""
    if not study.stops_early:
        return
    answers = _load_answers(study)
    rules = stopping.fit_stopping_rules(
        _fit_sources(study, answers), goal=study.min_reads, attempt_cap=study.attempt_cap
    )
    readers = study.readers.filter(excluded=False, suspended=False, withdrawn_at=None)
    old_priorities = dict(readers.values_list("pk", "routing_priority"))
    priorities = routing.assign_reader_priorities(_grade_answers(answers, rules), old_priorities)
    with transaction.atomic():
        offers.lock_study(study.pk)
        study.source_rules.all().delete()
        SourceRule.objects.bulk_create(SourceRule(study=study, source=name, **asdict(rules[name])) for name in rules)
        for priority in routing.Priority:
            changed_ids = [pk for pk in priorities if priorities[pk] == priority != old_priorities[pk]]
            for batch in iter_batches(changed_ids):
                update_rows_by_id(Reader, batch, {"routing_priority": priority})
        Study.objects.filter(pk=study.pk).update(policy_answer_count=len(answers))
    _recount_outdated_offers(study)


def _load_answers(study: Study) -> list[Any]:
    """Return the voting cohorts' first-round answers in chronological order. "I don't know" has no `correct`.

    Imported reads are left out: a file may hold only the cases or reads that passed some filter.
    """
    reads = Read.objects.filter(
        Q(correct__isnull=False) | Q(state=Read.State.DONT_KNOW),
        reader__study=study,
        reader__excluded=False,
        cohort__role=Cohort.Role.VOTING,
        purpose=Read.Purpose.STUDY,
        answer_only=False,
        imported=False,
        case__variant="",
        case__retired=False,
    )
    reads = reads.annotate(source=F("case__source"), seconds=F("answer_seconds") + Coalesce("label_seconds", 0.0))
    fields = ("case_id", "source", "reader_id", "correct", "policy", "seconds")
    return list(reads.order_by("pk").values_list(*fields, named=True))


def _fit_sources(study: Study, answers: list[Any]) -> dict[str, difficulty.SourceDifficulty]:
    """Fit each source in which `MIN_FITTED_CASE_COUNT` cases have two answers or more."""
    counts: dict[tuple[str, int], list[int]] = defaultdict(lambda: [0, 0])
    durations = defaultdict(list)
    for answer in answers:
        counts[answer.source, answer.case_id][not answer.correct] += 1
        if answer.seconds:
            durations[answer.source].append(answer.seconds)
    histograms: dict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
    for (source, _), (correct, wrong) in counts.items():
        histograms[source][correct, wrong] += 1
    default_seconds = fmean(map(fmean, durations.values())) if durations else 1
    case_counts = dict(study.cases.in_results().filter(variant="").values_list("source").annotate(Count("pk")))
    return {
        source: difficulty.fit_source_difficulty(
            histogram,
            case_count=case_counts.get(source, 0),
            mean_seconds=fmean(durations.get(source) or [default_seconds]),
        )
        for source, histogram in histograms.items()
        if sum(count for key, count in histogram.items() if sum(key) > 1) >= stopping.MIN_FITTED_CASE_COUNT
    }


def _grade_answers(answers: list[Any], rules: dict[str, stopping.StoppingRule]) -> list[routing.GradedAnswer]:
    """Compare each answer with its prediction, so that a reader who is given hard cases does not rank lower."""
    counts: dict[int, list[int]] = defaultdict(lambda: [0, 0])
    default_rule, graded_answers = stopping.StoppingRule(), []
    for answer in answers:
        residual = bool(answer.correct) - rules.get(answer.source, default_rule).predict_accuracy(
            *counts[answer.case_id]
        )
        graded_answers.append(routing.GradedAnswer(answer.reader_id, residual, answer.policy == Read.Policy.ROUTED))
        counts[answer.case_id][not answer.correct] += 1
    return graded_answers


def _recount_outdated_offers(study: Study) -> None:
    states = (Offer.State.OPEN, Offer.State.TAKEN, Offer.State.SET_ASIDE)
    case_ids = sorted(set(study.offers.filter(state__in=states, attempts__gt=0).values_list("case_id", flat=True)))

    def recount_cases(batch: list[int]) -> None:
        with aggregation.lock_and_recount_cases(study, batch, rebuild=False):
            pass  # The rules have changed already; the cases only need a recount.

    write_in_batches(read_counts.find_outdated_case_ids(case_ids), recount_cases)

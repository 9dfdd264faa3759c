"""Importing a release's reads, so that exactly those that were counted in it are counted again."""

from dataclasses import replace
from typing import Any

from annotation.database import build_id_list_sql
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.models import Cohort, Import, Question, Read, Reader, Study
from annotation.parsers.cell_parsers import normalize_id_text
from annotation.parsers.import_results import ImportSummary
from annotation.parsers.release_reader import ReleaseReader
from annotation.parsers.spool import Spool
from annotation.services.imports.cohort_roles import check_cohort_role
from annotation.services.imports.history import open_import
from annotation.services.imports.read_staging import ReadPlan
from annotation.services.imports.release_answers import ExportedRead, parse_exported_reads
from annotation.services.imports.release_responses import build_missing_questions

_Role, _Purpose = Cohort.Role, Read.Purpose


def import_exported_reads(
    study: Study,
    release: ReleaseReader,
    *,
    cohort: str | None = None,
    cohort_role: str | None = None,
    dry_run: bool = False,
    skip_invalid: bool = False,
) -> ImportSummary:
    is_voting = cohort_role != _Role.COMPARED
    parsed = parse_exported_reads(study, release, skip_invalid=skip_invalid, is_voting=is_voting)
    if name := (cohort or "").strip():
        parsed = parsed.map_valid(
            lambda read: read if read.purpose == _Purpose.ADJUDICATION else replace(read, cohort=name)
        )
    summary = ImportSummary.from_parse_result(parsed, "read", dry_run=dry_run)
    with open_import(study, Import.Kind.READS, summary) as pending:
        if {read.reader for _, read in parsed.valid} & set(study.readers.values_list("pseudonym", flat=True)):
            raise InvalidInputError(f"This is an export of {study.slug} itself, whose reads would then count twice.")
        plan = ReadPlan(pending, parsed)
        adjudication_count, counted_count, simulated_names = 0, 0, set[str]()
        for row_number, read in parsed.valid:
            if plan.add_read(row_number, read, read.purpose):
                adjudication_count += read.purpose == _Purpose.ADJUDICATION
                counted_count += read.counted and (read.answer_only or is_voting)
                simulated_names.update([normalize_id_text(read.reader)] if read.simulated else ())
        roles = _infer_cohort_roles(study, plan.new_reads, cohort_role)
        voting_names = [name for name, role in roles.items() if role == _Role.VOTING]
        check_cohort_role(study, voting_names, cohort_role)
        roles |= dict.fromkeys(voting_names, cohort_role or _Role.VOTING)
        summary.added = len(plan.new_reads) - adjudication_count
        summary.counts = {"counted": counted_count, "cases with rulings": adjudication_count}
        questions = build_missing_questions(study, (item for read in plan.new_reads for item in read.iter_responses()))
        summary.require_valid(skip_invalid=skip_invalid)
        if not dry_run:
            with plan.write(roles, _get_release_read_fields):
                simulated_ids = build_id_list_sql(plan.readers[name].pk for name in simulated_names)
                Reader.including_hidden.filter(pk__in=simulated_ids).update(origin=Reader.Origin.SIMULATED)
                if Question.objects.bulk_create(questions):
                    pending.id_ranges[Question._meta.label] = [questions[0].pk, questions[-1].pk]
    return summary


def _infer_cohort_roles(study: Study, reads: Spool[ExportedRead], cohort_role: str | None) -> dict[str, str]:
    """Return each cohort's role. Raise if an existing cohort's different role would change the consensus."""
    voting_cohorts = {read.cohort for read in reads if read.counted and not read.answer_only}
    compared = {read.cohort for read in reads if read.is_uncounted_eligible and not (read.surplus or read.answer_only)}
    roles: dict[str, str] = {read.cohort: _Role.VOTING for read in reads}
    roles |= dict.fromkeys(compared - voting_cohorts, _Role.COMPARED)
    roles |= {read.cohort: _Role.ADJUDICATING for read in reads if read.purpose == _Purpose.ADJUDICATION}
    for name, role in roles.items():
        existing = study.cohorts.filter(name__iexact=name).first()
        if not existing or existing.role == (cohort_role or role if role == _Role.VOTING else role):
            continue
        if name in voting_cohorts or _Role.ADJUDICATING in (role, existing.role):
            raise InvalidInputError(
                f"The cohort {format_quoted(name)} is {existing.role} here, and {role} in the export. Rename it."
            )
    return roles


def _get_release_read_fields(read: ExportedRead, cohort: Cohort) -> dict[str, Any]:
    would_vote = read.answer_only or cohort.role == _Role.VOTING
    is_adjudication = read.purpose == _Purpose.ADJUDICATION
    return {
        "purpose": str(read.purpose),
        "answer_only": read.answer_only,
        "policy": read.policy,
        "came_as_surplus": read.surplus or read.is_uncounted_eligible and would_vote,
        "state": Read.State.SKIPPED.value if read.labelling_skipped else read.state,
        "positions": [position for position, label in enumerate(read.labels, 1) if label and is_adjudication],
    }

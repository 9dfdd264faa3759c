"""Find the cases that are withheld from publishing and external models for suspected patient identifiers.

A flagged case is withheld until its confirmation matches its content, and a withheld original also withholds its
variants. The state is derived from the stored text, so it does not depend on which code path wrote the text.
"""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from annotation.database import build_id_list_sql
from annotation.domain.hashing import hash_text
from annotation.domain.phi_detection import IDENTIFIER_RULES, SCANNED_FIELDS, find_phi_in_case, get_texts_for_phi_scan
from annotation.models import Case, IdentifierConfirmation, Study
from annotation.models.cases import CaseQuerySet
from annotation.services.studies.case_scans import CaseScan

WITHHELD_REASON = "suspected patient identifiers that no admin has confirmed"


class ScanResult(NamedTuple):
    """A flagged case, as digests only, so that the cache holds no identifier."""

    digest: str
    finding_digests: frozenset[str]


@dataclass
class IdentifierScanReport:
    # The content digest by case id. A variant whose findings are all its original's is in neither.
    unconfirmed: dict[int, str] = field(default_factory=dict)
    confirmed: dict[int, str] = field(default_factory=dict)
    # By the id of each withheld case or variant in results, the id of the unconfirmed case that withholds it.
    withheld: dict[int, int] = field(default_factory=dict)


def hash_value_repr(value: object) -> str:
    return hash_text(ascii(value))


def scan_case_for_phi(case: Any) -> ScanResult | None:
    """Return None if `case` has no findings. Its key and sentence boundaries are not part of the digest."""
    if not (excerpts := sorted({finding.excerpt for finding in find_phi_in_case(case)})):
        return None
    texts = [" ".join(text.split()) for text in get_texts_for_phi_scan(case).values()]
    return ScanResult(hash_value_repr([texts, excerpts]), frozenset(map(hash_value_repr, excerpts)))


def _filter_study_family_members(study: Study, case_ids: Collection[int]) -> CaseQuerySet:
    """Select by ID, because with a filter on the study and the purpose, SQLite would scan every case."""
    families = Case.objects.filter(pk__in=build_id_list_sql(case_ids)).values("external_id")
    rows = study.cases.filter(external_id__in=families).values_list("pk", "purpose")
    return Case.objects.filter(pk__in=build_id_list_sql(pk for pk, purpose in rows if purpose == Case.Purpose.STUDY))


_PHI_SCAN = CaseScan("identifiers", SCANNED_FIELDS, scan_case_for_phi, hash_value_repr(IDENTIFIER_RULES))


def find_withheld_cases(
    study: Study, case_ids: Collection[int] | None = None, *, use_cache: bool = False, allow_stale: bool = False
) -> IdentifierScanReport:
    """Screen the study, or the families of `case_ids`.

    Code that exports or sends the stored text must not set `use_cache`, which relies on `Case.revision`.
    `allow_stale` is as in `CaseScan.get_results`.
    """
    cases = study.cases.filter(purpose=Case.Purpose.STUDY)
    if case_ids is not None:
        cases = _filter_study_family_members(study, case_ids)
    scans = _PHI_SCAN.get_results(study, cases, use_cache=use_cache, allow_stale=allow_stale)
    screening = IdentifierScanReport()
    if not scans:
        return screening
    cases = _filter_study_family_members(study, scans)
    confirmations = dict(IdentifierConfirmation.objects.filter(case__in=cases).values_list("case", "digest"))
    screening.confirmed = {
        pk: digest for pk, digest in confirmations.items() if (scan := scans.get(pk)) and scan.digest == digest
    }
    original_ids = dict(cases.filter(variant="").values_list("external_id", "pk"))
    for pk, family in cases.in_results().order_by("-pk").values_list("pk", "external_id"):
        original_id = original_ids.get(family, pk)
        flagged_scans = {case_id: scan for case_id in (original_id, pk) if (scan := scans.get(case_id))}
        if len(flagged_scans) == 2 and flagged_scans[pk].finding_digests <= flagged_scans[original_id].finding_digests:
            del flagged_scans[pk]
        for flagged_id, scan in flagged_scans.items():
            if flagged_id not in screening.confirmed:
                screening.unconfirmed[flagged_id] = scan.digest
                screening.withheld.setdefault(pk, flagged_id)
    return screening


def describe_phi_withheld_count(case_count: int) -> str:
    """Return the sentence that commands print, or an empty string for a `case_count` of 0."""
    subject = "1 case or variant is" if case_count == 1 else f"{case_count:,} cases and variants are"
    advice = "An admin can review them under Releases, Patient identifiers."
    return f"{subject} left out for {WITHHELD_REASON}. {advice}" if case_count else ""

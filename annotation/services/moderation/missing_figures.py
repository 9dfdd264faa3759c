"""Finding the cases that name or cite a figure that they lack, and completing, retiring or dismissing them in bulk."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import PurePosixPath

from django.db import transaction

from annotation.database import build_id_list_sql
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_count, format_quoted
from annotation.models import Case, Study
from annotation.parsers import case_figures
from annotation.parsers.cell_parsers import normalize_id_text
from annotation.parsers.figure_sources import FigureSource
from annotation.parsers.import_results import InvalidRowError
from annotation.services import audit, figure_files
from annotation.services.consensus import changes, offers
from annotation.services.consensus.operations import register_operation
from annotation.services.moderation.figure_editing import attach_figures, encode_figure_file
from annotation.services.moderation.retirement import retire_cases
from annotation.services.studies.case_scans import CaseScan

_FIGURE_SCAN = CaseScan(
    "figures", ("variant", "sentences", "figures", "table_headers", "question", "metadata"), case_figures.lacks_figure
)
# The stem of `ID_2.png`, `ID-b.png`, `ID (2).png` or `ID_fig2.png`.
_NUMBERED_STEM_PATTERN = re.compile(r"(.+?)[-_. ]+\(?(?:(?:fig(?:ure)?|image|img)[-_. ]?)?([1-9]\d?|0\d|[a-h])\)?")


@dataclass
class CompletionSummary:
    cases: int = 0
    figures: int = 0
    remaining: int = 0
    unused_files: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        text = f"Attached {format_count(self.figures, 'figure')} to {format_count(self.cases, 'case')}."
        if self.unused_files:
            examples = ", ".join(map(format_quoted, self.unused_files[:3]))
            text += f" Files that match no case that lacks a figure: {len(self.unused_files):,}, such as {examples}."
        return f"{text} Cases that still lack one: {self.remaining:,}."


def find_cases_lacking_figures(study: Study, *, allow_stale: bool = False) -> list[int]:
    """Return the IDs of the unretired originals, and of the variants whose file named a figure, that lack one."""
    return sorted(_FIGURE_SCAN.get_results(study, study.cases.filter(retired=False), allow_stale=allow_stale))


def attach_missing_figures(*, study: Study, source: FigureSource) -> CompletionSummary:
    """Attach the files that the case file named or, failing that, those named after a case's ID.

    Each case has its own transaction, because encoding is slow and the locks block physicians' answers.
    """
    all_names = source.list_names()
    names_by_id, used_file_names = _group_file_names_by_case_id(study, all_names), set[str]()
    summary = CompletionSummary()
    for case in study.cases.filter(pk__in=build_id_list_sql(find_cases_lacking_figures(study))).order_by(
        "variant", "pk"
    ):
        try:
            # Attaching a figure to an original attaches it to its rewrites.
            case.refresh_from_db()
            files = _read_files(source, case_figures.list_missing_figure_names(case).items())
            if not files and not case.variant:
                files = _read_files(source, names_by_id.get(normalize_id_text(case.external_id), ()))
                files = [file for file in files if file[0] not in {figure["number"] for figure in case.figures}]
            used_file_names.update(PurePosixPath(name.replace("\\", "/")).name.casefold() for _, name, _ in files)
            images = [(number, encode_figure_file(name, content)) for number, name, content in files]
            captions = {number: caption for number, (_, caption) in case_figures.list_missing_figures(case).items()}
            figures = [
                replace(image.figure, number=number, caption=captions.get(number, "")) for number, image in images
            ]
            if images:
                with transaction.atomic():
                    attach_figures(case=case, figures=figures)
                    for _, image in images:
                        figure_files.store_figure_image(image)
                summary.cases += 1
                summary.figures += len(images)
        except InvalidInputError as error:
            summary.problems.append(f"{case.external_id}: {error}")
    summary.unused_files = [name for name in all_names if PurePosixPath(name).name.casefold() not in used_file_names]
    summary.remaining = len(find_cases_lacking_figures(study))
    return summary


def _group_file_names_by_case_id(study: Study, names: list[str]) -> dict[str, list[tuple[int, str]]]:
    """Return the figure numbers and file names by normalized case ID. `c1-2.png` is of the case c1-2, if it exists."""
    case_ids = set(map(normalize_id_text, study.cases.filter(variant="").values_list("external_id", flat=True)))
    groups = defaultdict(list)
    for name in names:
        if (stem := normalize_id_text(PurePosixPath(name).stem)) in case_ids:
            groups[stem].append((1, name))
        elif (match := _NUMBERED_STEM_PATTERN.fullmatch(stem)) and match[1] in case_ids:
            groups[match[1]].append((int(match[2]) if match[2].isdigit() else ord(match[2]) - ord("a") + 1, name))
    return {case_id: sorted(files) for case_id, files in groups.items()}


def _read_files(source: FigureSource, names: Iterable[tuple[int, str]]) -> list[tuple[int, str, bytes]]:
    """Return the figure number, name and content of those `names` that exist."""
    files = []
    for number, name in islice(names, case_figures.MAX_FIGURE_COUNT + 1):
        try:
            if (content := source.read_file(name)) is not None:
                files.append((number, name, content))
        except InvalidRowError as error:
            raise InvalidInputError(f"{format_quoted(name)} {error}.") from None
    return files


def _require_listed_cases(study: Study, case_ids: Collection[int]) -> set[int]:
    changes.apply_pending_changes(study)
    if not case_ids or not set(case_ids) <= set(find_cases_lacking_figures(study)):
        raise InvalidInputError("Nothing was changed: choose cases that are on the list, which may have changed.")
    return set(case_ids)


def retire_cases_lacking_figures(*, study: Study, case_ids: Collection[int]) -> int:
    case_ids = _require_listed_cases(study, case_ids)
    retire_cases(study=study, case_ids=case_ids)
    return len(case_ids)


def dismiss_cases_lacking_figures(*, study: Study, case_ids: Collection[int]) -> int:
    """Record that the cases need no figure, which removes them from the list."""
    case_ids = _require_listed_cases(study, case_ids)
    with transaction.atomic():
        changes.enqueue_change(study, case_ids, "dismiss_missing_figures")
        audit.record_audit_event(study, "figure.not_needed", **audit.build_case_audit_details(case_ids))
    return len(case_ids)


@register_operation("dismiss_missing_figures", is_local=False)
def _dismiss_case_batch(study: Study, case_ids: list[int]) -> None:
    for case in (cases := list(Case.objects.filter(pk__in=case_ids).only("metadata"))):
        case.metadata[case_figures.COMPLETE_KEY] = True
    Case.objects.bulk_update(cases, ["metadata"])
    offers.increment_revisions(case_ids)

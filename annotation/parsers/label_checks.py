"""Checking that a relevance study's imported labels fit their cases. Misplaced labels would be wrong votes."""

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_count
from annotation.parsers.column_selectors import format_column_names
from annotation.parsers.import_results import ParseResult
from annotation.parsers.read_parser import ReadDraft
from annotation.parsers.record_mapping import RecordMapper
from annotation.parsers.spool import SpooledDict


def check_label_counts(parsed: ParseResult[ReadDraft], mapper: RecordMapper) -> None:
    """Reject the file if over half of its labelled reads have too many or too few votes. Warn of fewer."""
    labelled_count, misfit_count, first_misfit = 0, 0, None
    for row_number, draft in parsed.valid:
        labelled_count += bool(vote_count := draft.vote_count)
        if draft.ignored_label_count:
            parsed.add_warning("A read has labels past its case's last sentence, which are ignored", row_number)
        elif 0 < vote_count < draft.case.text_unit_count:
            parsed.add_warning("A read has fewer labels than its case has sentences", row_number)
        else:
            continue
        misfit_count, first_misfit = misfit_count + 1, first_misfit or (row_number, draft)
    if first_misfit and 2 * misfit_count > labelled_count:
        row_number, draft = first_misfit
        advice = "Check that the cases have the sentences that the readers saw."
        if not draft.ignored_label_count and not mapper.grouping and (unused_columns := mapper.list_unused_columns()):
            if draft.vote_count == 1 and _has_repeated_labelled_read(parsed):
                advice = "If each row has one label, name the sentence's number with --map position=COLUMN."
            else:
                advice += " If other columns hold labels too, name them all, as in --map labels=FIRST:LAST."
            advice += f" These are not imported: {format_column_names(unused_columns)}."
        raise InvalidInputError(
            f"The labels do not fit the sentences in {misfit_count:,} of "
            f"{format_count(labelled_count, 'labelled read')}: row {row_number} has "
            f"{format_count(draft.vote_count, 'label')} for the "
            f"{format_count(draft.case.text_unit_count, 'sentence')} of {draft.case}. {advice}"
        )


def _has_repeated_labelled_read(parsed: ParseResult[ReadDraft]) -> bool:
    first_indexes: SpooledDict[tuple[int, str], int] = SpooledDict()
    keys = ((draft.case.pk, draft.reader) for _, draft in parsed.valid if draft.vote_count)
    return any(first_indexes.setdefault(key, index) != index for index, key in enumerate(keys))


def check_unlabelled_reads(parsed: ParseResult[ReadDraft], mapper: RecordMapper, *, allow_unlabelled: bool) -> None:
    """Reject the file if no read of an original has a label, unless `allow_unlabelled`. Warn of correct ones."""
    has_original = has_label = False
    for row_number, draft in parsed.valid:
        if draft.case.variant or draft.dont_know:
            continue
        has_original = True
        if draft.vote_count:
            has_label = True
        elif draft.correct:
            parsed.add_warning(
                "A correct read has no labels; it counts towards its case and gives no votes", row_number
            )
    if has_original and not has_label and not allow_unlabelled:
        if parsed.problems and "labels" in mapper.bindings:
            raise InvalidInputError(f"No valid read has a label. {min(parsed.problems)}")
        advice = "If the readers gave none, import their answers alone with --allow-unlabelled"
        if not mapper.list_unused_columns():
            raise InvalidInputError(f"No read has a label. {advice}.")
        raise mapper.bindings.finder.build_error(
            f"No read has a label. Name the label columns, as in --map labels=FIRST:LAST. {advice}"
        )

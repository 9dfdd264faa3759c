"""Importing a release's cases, with their text, units and figures unchanged."""

from dataclasses import asdict, replace

from annotation.domain import protocols, release_schema, units
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Study
from annotation.parsers import case_figures, case_file, cell_parsers
from annotation.parsers.figure_sources import ImageSpool
from annotation.parsers.import_results import ImportSummary, InvalidRowError, ParseResult
from annotation.parsers.parsed_case import CaseDraft, validate_case_and_fill_id
from annotation.parsers.release_figures import iter_figure_rows
from annotation.parsers.release_reader import (
    CaseIdentity,
    ReleaseReader,
    ReleaseRow,
    find_textless_cases,
    is_case_text_withheld,
)
from annotation.parsers.spool import Spool
from annotation.services.imports.cases import save_cases

# By case and position.
_FigureRows = dict[tuple[CaseIdentity, int], ReleaseRow]
_VERBATIM_COLUMNS = ("text", "question", "options", "answer", "turns", "reply", "model_written")
_CASE_COLUMNS = (*_VERBATIM_COLUMNS, "source", "category", "made_by", "writer", "restricted", "stale", "reference")


def import_exported_cases(
    study: Study, release: ReleaseReader, *, purpose: str, dry_run: bool = False, skip_invalid: bool = False
) -> ImportSummary:
    rows = release.read_rows(release_schema.CASES_TABLE, _CASE_COLUMNS)
    _, warnings = find_textless_cases(rows, skip_invalid=skip_invalid)
    rows_with_text = ParseResult(Spool((row_number, row) for row_number, row in rows if not is_case_text_withheld(row)))
    rows_with_text.warnings |= dict.fromkeys(warnings, [])
    sentences = release.read_sentences(["text", "kind", "table_header"])
    figures = _load_figure_rows(release)
    restricted_ids = {row["case_id"] for _, row in rows if row["restricted"] and not row["variant"]}

    def parse_row(row: ReleaseRow) -> CaseDraft:
        _validate_release_fits_study(study, row)
        is_inherited = bool(row["variant"]) and row["case_id"] in restricted_ids
        case_sentences = sentences[row["identity"]]
        draft = _build_case_draft(row, case_sentences, has_restricted_original=is_inherited)
        _add_figures(draft, case_sentences, figures)
        return case_file.set_case_purpose(draft, purpose)

    return save_cases(study, rows_with_text.map_valid(parse_row), dry_run=dry_run, skip_invalid=skip_invalid)


def _load_figure_rows(release: ReleaseReader) -> _FigureRows:
    """Replace each row's `image` with its `figure` and `load_image`, or with an `error`.

    An image is re-encoded like any other, since a release may come from anyone.
    """
    spool, rows = ImageSpool(), {}
    for row in iter_figure_rows(release):
        rows[row["identity"], row["position"]] = row
        if (image := row.pop("image")) is None:
            row["error"] = "was published without its image; run `pertinent join_text` with --figure-directory"
            continue
        try:
            # Re-encoding may have made a file larger than the limit on source files.
            row["figure"], row["load_image"] = spool.add_image(image, limit_bytes=False)
        except InvalidRowError as error:
            row["error"] = str(error)
    return rows


def _add_figures(draft: CaseDraft, sentences: list[ReleaseRow], figure_rows: _FigureRows) -> None:
    for sentence in (sentence for sentence in sentences if sentence.get("kind") == units.FIGURE):
        if not (row := figure_rows.get((sentence["identity"], sentence["position"]))):
            raise InvalidRowError(f"the figures table lacks the figure at position {sentence['position']}")
        if "error" in row:
            raise InvalidRowError(f"figure {row['number']} {row['error']}")
        figure = replace(row["figure"], caption=case_figures.parse_caption(row["caption"]), number=row["number"])
        if figure.text != sentence["text"] or figure.number in [other["number"] for other in draft.figures]:
            raise InvalidRowError(f"figure {figure.number} does not match position {sentence['position']} of sentences")
        # Keep the hash by which a holder of the source's file can join a release of this study too.
        figure = replace(figure, position=row["position"], source_sha256=row["source_sha256"] or figure.source_sha256)
        draft.figures.append(asdict(figure))
        draft.image_loaders[figure.sha256] = row["load_image"]
    if len(draft.figures) > case_figures.MAX_FIGURE_COUNT:
        raise InvalidRowError(f"the case has more than {case_figures.MAX_FIGURE_COUNT} figures")


def _validate_release_fits_study(study: Study, row: ReleaseRow) -> None:
    protocol = protocols.RELEVANCE if row["options"] else protocols.RUBRIC if row["reply"] else protocols.TRIAGE
    if protocol != study.protocol:
        raise InvalidInputError(
            f"This is the export of a {protocol} study, and {study.slug} is a {study.protocol} study. "
            f"Make one with `pertinent create_study NAME --protocol {protocol}`."
        )
    if study.is_relevance and not row["answer"]:
        raise InvalidInputError(
            "This release withholds its answer keys, as its study was still open. Ask for a later one."
        )


def _build_case_draft(row: ReleaseRow, sentences: list[ReleaseRow], *, has_restricted_original: bool) -> CaseDraft:
    values = [value for item in (*row["options"], *row["turns"]) for value in item.values()]
    if None in values or not all(sentence["text"] for sentence in sentences):
        raise InvalidRowError("a sentence, option or turn is blank")
    if row["options"] and row["answer"] not in [option["letter"] for option in row["options"]]:
        raise InvalidRowError("the answer is not one of the options")
    # Reports omit stale variants, and name the model that wrote a variant.
    derivation = {"method": row["made_by"], "stale": row["stale"]} | ({"model": row["writer"]} if row["writer"] else {})
    draft = CaseDraft(
        external_id=cell_parsers.parse_name_cell(row["case_id"], "case_id"),
        sentences=[sentence["text"] for sentence in sentences],
        table_headers={
            str(sentence["position"]): sentence.get("table_header", "")
            for sentence in sentences
            if sentence.get("kind") == units.TABLE_ROW
        },
        derivation=None if row["made_by"] in ("", "import") and not row["stale"] else derivation,
        variant=cell_parsers.parse_name_cell(row["variant"], "variant"),
        source=cell_parsers.parse_name_cell(row["source"], "source"),
        category=cell_parsers.parse_name_cell(row["category"], "category"),
        reference={
            item["question"]: cell_parsers.parse_yes_no(item["answer"], "reference")
            for item in row.get("reference", ())
        },
        **{name: row[name] for name in _VERBATIM_COLUMNS},
        # A variant is also restricted by its original's source, which must not mark the variant's own.
        not_for_redistribution=row["restricted"] and not has_restricted_original,
    )
    return validate_case_and_fill_id(draft)

"""The `figures` field of a case file: parsing its cells, and loading the images into a draft's units."""

import json
import re
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from annotation.domain.hashing import hash_text
from annotation.domain.text import format_quoted
from annotation.domain.units import get_unit_fields
from annotation.parsers import figure_placement
from annotation.parsers.cell_parsers import MISSING_VALUES, is_blank, parse_collection_literal, parse_name_cell
from annotation.parsers.figure_references import find_first_figure_reference
from annotation.parsers.figure_sources import FigureSource, ImageSpool
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.parsed_case import CaseDraft, FigureReference, validate_case_and_fill_id
from annotation.parsers.record_mapping import MappedRecord, RecordMapper
from annotation.parsers.spool import SpooledDict
from annotation.parsers.tables import EMBEDDED_FILE_PREFIX

MAX_FIGURE_COUNT = 20
MAX_CAPTION_LENGTH = 1000
FIGURE_SYNONYMS = {
    "figures": "images image figure image_path image_paths image_file image_files",
    # Not `caption`, which in most data sets names the diagnosis.
    "figure_captions": "figure_caption",
}
# Keys of `Case.metadata`: the file names and captions of the figures, if some were not found; the hashes of those
# that an admin removed; and whether an admin found that the case needs no further figure.
FIGURE_NAMES_KEY, REMOVED_FIGURES_KEY, COMPLETE_KEY = METADATA_KEYS = "figures", "removed_figures", "needs_no_figure"
# Earlier versions stored these columns as metadata.
_METADATA_COLUMNS = (FIGURE_NAMES_KEY, "images", "image")
# A Hugging Face `Image` has `bytes` and `path`, and MedXpertQA has `image_path`.
_NAME_KEYS = ("bytes", "path", "image_path", "file", "file_name", "filename", "image", "name", "url", "src")
_NO_FIGURE_VALUES = MISSING_VALUES | {"no", "false", "0"}
# A comma or semicolon separates names only after a file's extension.
_NAME_SEPARATOR_PATTERN = re.compile(r"\s*[|\n]\s*|(?:(?<=\.[a-z]{3})|(?<=\.[a-z]{4})) ?[,;]\s*", re.I)


def bind_figure_columns(mapper: RecordMapper) -> None:
    """Bind numbered columns, or else the only column of embedded images, unless `figures` has a column."""
    bindings = mapper.bindings
    if "figures" in bindings or bindings.is_explicit("figures"):
        return
    columns = bindings.find_series_columns("figures", r"(?:figure|image)\d+")
    if not columns and mapper.table.embedded_files:
        columns = [
            column
            for column in bindings.list_free_columns()
            if any(EMBEDDED_FILE_PREFIX in str(cell) for cell in mapper.table.iter_values(column.key))
        ]
        columns = columns if len(columns) == 1 else []
    bindings.bind_columns("figures", columns, is_series=True)


def parse_figure_references(record: MappedRecord) -> list[FigureReference]:
    references = _parse_figure_cell(record.get("figures"))
    if len(references) > MAX_FIGURE_COUNT:
        raise InvalidRowError(f"the case has more than {MAX_FIGURE_COUNT} figures")
    if references and not is_blank(captions := parse_collection_literal(record.get("figure_captions"))):
        captions = captions if isinstance(captions, list) else [captions]
        if len(captions) != len(references):
            raise InvalidRowError(f"figure_captions must list {len(references)} captions, one for each figure")
        pairs = zip(references, captions, strict=True)
        references = [FigureReference(reference.name, parse_caption(caption)) for reference, caption in pairs]
    return references


def parse_caption(value: Any) -> str:
    return parse_name_cell(value, "a caption", MAX_CAPTION_LENGTH)


def _parse_figure_cell(cell: Any) -> list[FigureReference]:
    cell = parse_collection_literal(cell)
    if isinstance(cell, list):
        return [reference for item in cell for reference in _parse_figure_cell(item)]
    if isinstance(cell, dict):
        if cell and cell.keys().isdisjoint(_NAME_KEYS):
            raise InvalidRowError("a figure is an object without a `path`")
        file = next(filter(None, map(cell.get, _NAME_KEYS)), None)
        return [FigureReference(name, parse_caption(cell.get("caption"))) for name, _ in _parse_figure_cell(file)]
    names = _NAME_SEPARATOR_PATTERN.split(str(cell)[:10_000])
    return [FigureReference(name[:1000], "") for name in names if name.casefold() not in _NO_FIGURE_VALUES]


def find_ambiguous_generated_ids(drafts: Iterable[CaseDraft]) -> Container[str]:
    """Return the generated IDs of cases that have none in the file, and that differ only in their figures."""
    first_names: SpooledDict[str, str] = SpooledDict()
    ambiguous_ids: SpooledDict[str, None] = SpooledDict()
    for draft in (draft for draft in drafts if draft.has_generated_id):
        if first_names.setdefault(draft.external_id, names := _serialize_figure_names(draft)) != names:
            ambiguous_ids[draft.external_id] = None
    return ambiguous_ids


def separate_generated_id(draft: CaseDraft, ambiguous_ids: Container[str]) -> None:
    if draft.has_generated_id and draft.external_id in ambiguous_ids:
        draft.external_id = hash_text(draft.external_id + _serialize_figure_names(draft))[:16]


def _serialize_figure_names(draft: CaseDraft) -> str:
    return json.dumps([name for name, _ in draft.figure_references])


class DraftUnitBuilder:
    def __init__(
        self, source: FigureSource, embedded_files: Mapping[str, bytes], *, require_files: bool, split_rows: bool
    ) -> None:
        self.source, self.embedded_files, self.spool = source, embedded_files, ImageSpool()
        self.require_files, self.split_rows = require_files, split_rows

    def add_figures_and_rows(self, draft: CaseDraft) -> CaseDraft:
        if not draft.figure_references and not self.split_rows:
            return draft
        figures = []
        for number, (name, caption) in enumerate(draft.figure_references, 1):
            try:
                if (content := self._read_image_file(name)) is not None:
                    figure, load_image = self.spool.add_image(content)
                    figures.append(replace(figure, number=number, caption=caption))
                    draft.image_loaders[figure.sha256] = load_image
            except InvalidRowError as error:
                label = number if name in self.embedded_files else format_quoted(name)
                raise InvalidRowError(f"figure {label} {error}") from None
        if len(figures) < len(draft.figure_references):
            draft.metadata[FIGURE_NAMES_KEY] = [
                {"path": name, "caption": caption} for name, caption in draft.figure_references
            ]
        units = figure_placement.build_text_units(draft.sentences, split_rows=self.split_rows)
        units = figure_placement.insert_figures(units, figure_placement.find_default_offsets(units, figures))
        return validate_case_and_fill_id(replace(draft, **get_unit_fields(units), figure_references=[]))

    def visit_image_files(self, drafts: Iterable[CaseDraft], on_image: Callable[[bytes], object]) -> None:
        """Call `on_image` with each file that `drafts` name, skipping those that are missing or invalid."""
        for name in {name for draft in drafts for name, _ in draft.figure_references}:
            with suppress(InvalidRowError):
                if content := self._read_image_file(name):
                    on_image(content)

    def _read_image_file(self, name: str) -> bytes | None:
        if name in self.embedded_files:
            return self.embedded_files[name]
        if name.lower().endswith((".svg", ".svgz")) or name.startswith("<"):
            raise InvalidRowError("is not a PNG, JPEG, WebP or TIFF file")
        if (content := self.source.read_file(name)) is None and self.require_files:
            raise InvalidRowError("is not among the figure files")
        return content


def list_missing_figure_names(case: Any) -> dict[int, str]:
    return {number: reference.name for number, reference in list_missing_figures(case).items()}


def list_missing_figures(case: Any) -> dict[int, FigureReference]:
    """Return, by figure number, the files that the row of `case` named and that the case does not have."""
    try:
        references = _parse_figure_cell(next(filter(None, map(case.metadata.get, _METADATA_COLUMNS)), []))
    except InvalidRowError:
        return {}
    numbers = {figure["number"] for figure in case.figures}
    return {number: reference for number, reference in enumerate(references, 1) if number not in numbers}


def find_citing_text(case: Any) -> str:
    """Return the first sentence, table header or question of `case` that cites a figure, or ""."""
    texts = [*case.sentences, *dict.fromkeys(case.table_headers.values()), case.question]
    return "" if (index := find_first_figure_reference(texts)) is None else texts[index]


def lacks_figure(case: Any) -> bool:
    """Return whether `case`, a `CaseDraft` or a `Case`, names or cites a figure that it does not have.

    A variant must name it, since it otherwise gets its original's figures or was pruned of them.
    """
    if case.metadata.get(COMPLETE_KEY) or (case.variant and FIGURE_NAMES_KEY not in case.metadata):
        return False
    return bool(list_missing_figure_names(case) or (not case.figures and find_citing_text(case)))

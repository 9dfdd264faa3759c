"""Looking up the stored case that a row of an imported file refers to."""

import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from annotation.parsers.cell_parsers import format_recode_hint, normalize_id_text, parse_name_cell, parse_variant_name
from annotation.parsers.import_results import InvalidRowError
from annotation.parsers.spool import SharedObject, SpooledDict

# Of the cases that one file refers to, which stay in memory.
_MAX_CASE_COUNT, _MAX_OPTION_BYTES = 150_000, 100 * 10**6
# Variant names that probably denote the original.
ORIGINAL_NAME_PATTERN = re.compile(r"base|orig|control|none|unperturbed|^0$", re.I)


def format_case_name(external_id: str, variant: str) -> str:
    name = f"case {format_quoted(external_id)}"
    return f"variant {format_quoted(variant)} of {name}" if variant else name


@dataclass(frozen=True, slots=True)
class IndexedCase(SharedObject):
    pk: int
    external_id: str
    variant: str
    sentence_count: int
    options: dict[str, str]
    answer: str
    fingerprint: int
    figure_positions: tuple[int, ...] = ()
    figure_hashes: tuple[str, ...] = ()
    # If the case has table rows, its number of text units when each table is one.
    whole_table_unit_count: int | None = None
    revision: int = 0

    @property
    def text_unit_count(self) -> int:
        return self.sentence_count - len(self.figure_positions)

    def get_unit_position(self, text_position: int) -> int:
        """Convert a position that counts only text units, as in a file that Pertinent did not export."""
        position = text_position
        for figure_position in self.figure_positions:
            position += figure_position <= position
        return position

    def __str__(self) -> str:
        return format_case_name(self.external_id, self.variant)


class CaseIndex:
    """Cases by exact ID and variant, with a fallback to normalized names that match only one case."""

    def __init__(self, cases: Iterable[IndexedCase]) -> None:
        # Both are by normalized ID and variant. A case is loaded when a row first refers to it.
        self._stored: SpooledDict[tuple[str, str], tuple[IndexedCase, ...]] = SpooledDict()
        self._loaded: dict[tuple[str, str], tuple[IndexedCase, ...]] = {}
        self._option_bytes = 0
        for case in cases:
            key, namesakes = (normalize_id_text(case.external_id), normalize_id_text(case.variant)), (case,)
            if (others := self._stored.setdefault(key, namesakes)) is not namesakes:
                self._stored[key] = (*others, case)

    def __bool__(self) -> bool:
        return bool(self._stored)

    def find_case(self, case_id: Any, variant: Any) -> IndexedCase:
        name, variant = parse_name_cell(case_id, "case_id"), parse_variant_name(variant)
        if not name:
            raise InvalidRowError("case_id is blank")
        key = (normalize_id_text(name), normalize_id_text(variant))
        cases = self._loaded.get(key) or self._load_cases(key)
        for case in cases:
            if len(cases) == 1 or (case.external_id, case.variant) == (name, variant):
                return case
        is_original = ORIGINAL_NAME_PATTERN.search(variant) and (key[0], "") in self._stored
        hint = format_recode_hint("variant", variant, "original") if is_original else ""
        raise InvalidRowError(f"the study has no {format_case_name(name, variant)}{hint}")

    def _load_cases(self, key: tuple[str, str]) -> tuple[IndexedCase, ...]:
        if cases := self._stored.get(key, ()):
            self._loaded[key] = cases
            self._option_bytes += sum(sys.getsizeof(text) for case in cases for text in case.options.values())
            if len(self._loaded) > _MAX_CASE_COUNT or self._option_bytes > _MAX_OPTION_BYTES:
                raise InvalidInputError(
                    f"The file refers to more than {_MAX_CASE_COUNT:,} cases, or to cases with more than "
                    f"{_MAX_OPTION_BYTES // 10**6} MB of options. Import it in parts."
                )
        return cases

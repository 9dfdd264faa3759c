"""The cases of a release that a model is given: which ones, in which order, and their second-round variants."""

import hashlib
import logging
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from io import BytesIO
from types import SimpleNamespace
from typing import Any

import pandas as pd
from PIL import Image

from annotation.domain import phi_detection, units
from annotation.domain.exceptions import InvalidInputError
from annotation.domain.hashing import hash_text
from annotation.domain.text import format_count, format_quoted
from evaluation.benchmark.release import Release
from evaluation.datasets.records import CaseRecord
from evaluation.perturbations import pruning

log = logging.getLogger(__name__)

_SENTENCE_COLUMNS = ["case_id", "variant", "position", "text", "relevant", "kind", "table_header"]
type _Row = dict[str, Any]


@dataclass
class Family:
    """An original and its variants."""

    # Those that a model can be given, by variant name: they have their text and figures, and are not stale.
    cases: dict[str, CaseRecord] = field(default_factory=dict)
    # The names of all the variants that the release has.
    variant_names: set[str] = field(default_factory=set)
    # Of the original. It is empty without a consensus.
    relevance_by_position: dict[int, bool] = field(default_factory=dict)
    has_reads: bool = False

    def build_second_round(self, seed: int) -> list[CaseRecord]:
        """Return the pruned variants that the release lacks, as `make_variants` would make them."""
        if not (original := self.cases.get("")) or not pruning.is_prunable(self.relevance_by_position):
            return []
        variants = []
        for kind in (kind for kind in pruning.SECOND_ROUND_KINDS if kind not in self.variant_names):
            kept = pruning.select_kept_positions(kind, original.external_id, self.relevance_by_position, seed)
            fields = pruning.build_pruned_fields(units.get_case_units(original), kept)
            variants.append(original._replace(**fields, variant=kind, derivation={"kept": kept}))
        return variants


class ReleaseCases:
    def __init__(self, release: Release) -> None:
        self.release = release
        self.families: dict[str, Family] = defaultdict(Family)
        self._images: dict[str, bytes] = {}
        sentences = _group_by_case(release.sentences[_SENTENCE_COLUMNS])
        figures = _group_by_case(release.figures)
        for row, is_withheld in zip(_list_rows(release.cases), release.is_text_withheld, strict=True):
            family, identity = self.families[row["case_id"]], (row["case_id"], row["variant"])
            family.variant_names.add(row["variant"])
            if is_withheld or row["stale"] or any(figure["image"] is None for figure in figures[identity]):
                continue
            rows = sentences[identity]
            family.cases[row["variant"]] = _build_case_record(
                row, rows, list(map(self._load_figure, figures[identity]))
            )
            family.has_reads |= row["reads"] > 0
            if not row["variant"]:
                family.relevance_by_position = {
                    unit["position"]: unit["relevant"] for unit in rows if unit["relevant"] is not None
                }

    def get_figure_content(self, figure: units.Figure) -> bytes:
        return self._images[figure.sha256]

    def compute_digest(self) -> str:
        """Hash everything that a model's input is made from, whatever the release's format and location."""
        inputs = [
            (case.external_id, case.variant, case.sentences, case.table_headers, case.question, case.options)
            + (case.turns, case.reply, [figure["sha256"] for figure in case.figures], family.relevance_by_position)
            for family in self.families.values()
            for case in family.cases.values()
        ]
        return hash_text(ascii([self.release.study.questions, inputs]))

    def select_families(self, limit: int | None, *, is_external: bool) -> list[Family]:
        """Return the first `limit` families that have a case, those with a consensus first. Log what is left out."""
        families = [family for family in self.families.values() if family.cases]
        if not families:
            raise InvalidInputError(" ".join(["No case can be evaluated.", *self.release.withheld.values()]))
        for message in self.release.withheld.values():
            log.warning(message)
        if missing_count := len(self.families) - len(families):
            log.warning(f"Left out until they are joined: {missing_count:,} of {len(self.families):,} cases.")
        # A release for publishing has only the cases that an admin has confirmed. A team's export has them all.
        if is_external and not self.release.study.for_publishing:
            families = _drop_suspected_identifiers(families)
        return sorted(families, key=lambda family: (not family.relevance_by_position, not family.has_reads))[:limit]

    def _load_figure(self, row: _Row) -> dict[str, Any]:
        content, sha256 = row["image"], hashlib.sha256(row["image"]).hexdigest()
        self._images[sha256] = content
        try:
            with Image.open(BytesIO(content), formats=("PNG", "JPEG")) as image:
                figure = units.Figure(sha256, Image.MIME[image.format or ""], *image.size, len(content))
        except OSError, Image.DecompressionBombError:
            name = format_quoted(row["case_id"])
            raise InvalidInputError(f"Figure {row['number']} of {name} is not a PNG or JPEG file.") from None
        return asdict(figure) | {"number": row["number"], "caption": row["caption"] or "", "position": row["position"]}


def _list_rows(frame: pd.DataFrame) -> list[_Row]:
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def _group_by_case(frame: pd.DataFrame) -> dict[tuple[str, str], list[_Row]]:
    groups = defaultdict(list)
    for row in _list_rows(frame.sort_values("position", kind="stable")):
        groups[row["case_id"], row["variant"]].append(row)
    return groups


def _build_case_record(row: _Row, sentences: list[_Row], figures: list[dict[str, Any]]) -> CaseRecord:
    positions = [sentence["position"] if sentence["text"] else None for sentence in sentences]
    if not sentences or positions != list(range(1, len(sentences) + 1)):
        raise InvalidInputError(f"The release lacks or repeats a sentence of {format_quoted(row['case_id'])}.")
    texts: _Row = {name: row[name] or "" for name in ("text", "question", "answer", "reply", "category")}
    return CaseRecord(
        id=0,
        external_id=row["case_id"],
        sentences=[sentence["text"] for sentence in sentences],
        figures=figures,
        table_headers={
            str(sentence["position"]): sentence["table_header"] or ""
            for sentence in sentences
            if sentence["kind"] == units.TABLE_ROW
        },
        # A variant that Pertinent makes has no reference answers of its own.
        reference={},
        derivation={"method": row["made_by"]} if row["made_by"] else None,
        review="",
        file_columns={"prompt_id": row["prompt_id"] or ""},
        **{name: row[name] for name in ("variant", "source", "options", "turns", "model_written")},
        **texts,
    )


def _drop_suspected_identifiers(families: list[Family]) -> list[Family]:
    def is_flagged(case: CaseRecord) -> bool:
        return bool(phi_detection.find_phi_in_case(SimpleNamespace(**case._asdict() | {"metadata": {}})))

    cleared = [family for family in families if not any(map(is_flagged, family.cases.values()))]
    if count := len(families) - len(cleared):
        message = (
            f"Not sent to the outside service, for suspected patient identifiers: {format_count(count, 'case')}. "
            "A release for publishing has those that an admin has confirmed."
        )
        if not cleared:
            raise InvalidInputError(message)
        log.warning(message)
    return cleared

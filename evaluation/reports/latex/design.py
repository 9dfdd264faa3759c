"""What the methods section needs to know of a study beyond its report. It holds no reader's name."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class ModelDesign:
    # The name under which the report lists the model.
    name: str
    model_id: str
    # "local" or "served", or "imported" if the import did not say which.
    backend: str
    # The fields of `InferenceSettings`, and the provenance that the run recorded.
    settings: Mapping[str, Any] = field(default_factory=dict)
    provenance: Mapping[str, Any] = field(default_factory=dict)
    # The minimum and maximum per case, or None where no result records one.
    mask_count_range: tuple[int, int] | None = None
    repeat_count_range: tuple[int, int] | None = None


@dataclass(frozen=True)
class CohortDesign:
    name: str
    # "voting", "compared" or "adjudicating".
    role: str
    reader_count: int
    read_target: int | None = None


@dataclass(frozen=True)
class StudyDesign:
    """Every count covers the cases and reads of the report. A default value leaves its statement out."""

    software_version: str = ""
    # Question texts by name.
    questions: Mapping[str, str] = field(default_factory=dict)
    # The number of originals by source.
    sources: Mapping[str, int] = field(default_factory=dict)
    cohorts: Sequence[CohortDesign] = ()
    models: Sequence[ModelDesign] = ()
    # For each variant, how it was made: "pruned", "copy", "rules", "model", "revised" or "imported".
    variant_methods: Mapping[str, Sequence[str]] = field(default_factory=dict)
    variant_writers: Sequence[str] = ()
    # Reader counts by attribute, such as training, and then by value.
    reader_backgrounds: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    imported_read_count: int = 0
    excluded_reader_count: int = 0
    ruling_count: int = 0
    read_target: int | None = None
    attempt_cap: int | None = None
    # The percentage of qualifying cases to answer correctly, if the study has such cases.
    pass_mark: int | None = None
    # Whether the study can still receive reads.
    is_in_progress: bool = False

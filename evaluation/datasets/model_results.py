"""One model's results on a release, in the release's own table layout."""

from dataclasses import dataclass, field
from typing import Any

lazy import pandas as pd


@dataclass(frozen=True, eq=False)
class ModelResults:
    """What `evaluate_model` returns, and `compute_report` takes."""

    # The `model` column of the tables, which differs from the name of each of the release's own models.
    name: str
    # A Hub ID, an endpoint's model, or the last part of a directory.
    model: str
    # `local` or `served`.
    backend: str
    settings: dict[str, Any] = field(repr=False)
    # The model's revision, the prompts, `score_method`, the precision and the library versions.
    provenance: dict[str, Any] = field(repr=False)
    model_answers: pd.DataFrame = field(repr=False)
    model_sentences: pd.DataFrame = field(repr=False)
    # The variants that the second round made because the release lacks them. They may have no rows.
    cases: pd.DataFrame = field(repr=False)
    sentences: pd.DataFrame = field(repr=False)

    @property
    def configuration(self) -> dict[str, Any]:
        """The run as a dataset card records it."""
        return {"model": self.model, "backend": self.backend, "settings": self.settings, "provenance": self.provenance}

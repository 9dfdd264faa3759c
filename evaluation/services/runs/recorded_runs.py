"""The model, settings and provenance that a release or an evaluation records for its runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import msgspec

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.text import format_quoted
from evaluation.inference.types import InferenceSettings
from evaluation.models import ModelRun
from evaluation.services.runs.scoring import replace_nul_characters
from evaluation.statistics.schema import get_run_score_method


class _Question(TypedDict):
    name: str
    text: str


class _Provenance(TypedDict, total=False):
    """The keys whose type pages and exports rely on."""

    original_backend: str
    score_method: str | None
    thinking: bool | None
    temperature: float | None
    rejected_parameters: list[str]
    versions: dict[str, str | None]
    questions: list[_Question]


@dataclass(frozen=True)
class RecordedRun:
    model: Annotated[str, msgspec.Meta(min_length=1, max_length=250)]
    backend: ModelRun.Backend
    settings: dict[str, Any]
    provenance: dict[str, Any]

    @property
    def score_method(self) -> str | None:
        return get_run_score_method(self.backend, self.provenance)

    def copy_to_run(self, run: ModelRun) -> None:
        """Fill the new imported `run`. It gets its `score_method` with its first context score."""
        origin = {} if self.backend == ModelRun.Backend.IMPORTED else {"original_backend": self.backend.value}
        run.model = self.model
        run.settings = {key: self.settings[key] for key in self.settings if key in InferenceSettings.__annotations__}
        run.provenance = origin | {key: value for key, value in self.provenance.items() if key != "score_method"}

    def find_difference(self, run: ModelRun) -> str | None:
        """Return the name of a setting, or `revision` or `dtype`, that both runs record with different values."""
        # The provenance has the dtype that was used, whether or not it was requested.
        recorded, stored = (
            item.settings | {key: item.provenance.get(key) for key in ("revision", "dtype")} for item in (self, run)
        )
        return next(
            (key for key, value in recorded.items() if value is not None and stored.get(key) not in (None, value)), None
        )


def parse_recorded_run(name: str, configuration: Mapping[str, Any]) -> RecordedRun:
    try:
        run = msgspec.json.decode(msgspec.json.encode(replace_nul_characters(configuration)), type=RecordedRun)
        msgspec.convert(run.settings, InferenceSettings)
        msgspec.convert(run.provenance, _Provenance)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise InvalidInputError(f"The provenance of {format_quoted(name)} is damaged: {error}.") from None
    return run

"""What an export withholds or replaces. An export for the team keeps everything."""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath, PureWindowsPath
from typing import Any

from annotation.domain.phi_detection import find_phi_in_text
from annotation.domain.question_kinds import CHOICE, CONFIDENCE, TEXT
from evaluation.datasets.name_redaction import NameRedactor
from evaluation.datasets.text_hashes import hash_normalized_text
from evaluation.perturbations.pruning import TOP_PREFIX
lazy from evaluation.statistics.analysis import analyze_study
lazy from evaluation.statistics.disagreement.analysis import analyze_disagreement, merge_disagreement_statistics
lazy from evaluation.statistics.disagreement.inputs import DisagreementInputs

DURATION_ROUNDING_SECONDS = 10
# An id or category with more words may quote the case.
_MAX_NAME_WORD_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class ExportRedactor:
    for_publishing: bool = False
    hides_keys: bool = False
    republishable_sources: frozenset[str] = frozenset()
    no_redistribution_sources: frozenset[str] = frozenset()
    published_cohort_names: dict[str, str] = field(default_factory=dict)
    name_redactor: NameRedactor | None = None
    # The published form of each source, variant and model name that contains a person's name or an address.
    redacted_labels: dict[str, str] = field(default_factory=dict)
    # The kind of each read question, by name.
    response_kinds: dict[str, str] = field(default_factory=dict)
    hides_free_text: bool = False
    _prompt_numbers: dict[str, int] = field(default_factory=dict, compare=False)

    def hides_text(self, *sources: str) -> bool:
        """Return whether a case's text is withheld. For a variant, `sources` must include its original's."""
        return self.for_publishing and not self.republishable_sources.issuperset(sources)

    def is_restricted(self, *sources: str) -> bool:
        """Return the `restricted` column, which also marks cases in an export for the team."""
        return self.hides_text(*sources) or not self.no_redistribution_sources.isdisjoint(sources)

    def redact_text(self, text: str, *, capitalized_only: bool = False) -> str:
        return self.name_redactor.redact_text(text, capitalized_only=capitalized_only) if self.name_redactor else text

    def redact_label(self, label: str) -> str:
        return self.redacted_labels.get(label, label)

    def redact_responses(self, responses: dict[str, str], *, hides_text: bool) -> list[dict[str, str | None]]:
        """Return the `responses` cell. Free text may quote its case, so `hides_text` withholds it too."""
        items: list[dict[str, str | None]] = []
        for name in sorted(responses.keys() - {CONFIDENCE}):
            kind, text = self.response_kinds.get(name, TEXT), responses[name]
            if kind != TEXT:
                value = self.redact_text(text, capitalized_only=True) if kind == CHOICE else text
            elif self.hides_free_text or hides_text or self.for_publishing and find_phi_in_text(text):
                value = None
            else:
                value = self.redact_text(text)
            items.append({"name": self.redact_text(name), "kind": kind, "value": value})
        return items

    def redact_cohort_name(self, name: str) -> str:
        return self.published_cohort_names[name] if self.for_publishing else name

    def round_duration(self, seconds: float | None) -> float | None:
        if self.for_publishing and seconds:
            return float(round(seconds / DURATION_ROUNDING_SECONDS) * DURATION_ROUNDING_SECONDS)
        return seconds

    def redact_case_id(self, case_id: str, hash_key: str) -> str:
        return (
            hash_normalized_text(case_id, hash_key)
            if self.for_publishing and has_too_many_words_for_name(case_id)
            else case_id
        )

    def redact_prompt_id(self, prompt_id: str) -> str:
        """Replace the IDs by consecutive numbers for publishing, since they are unscreened free text."""
        if self.for_publishing and prompt_id:
            return str(self._prompt_numbers.setdefault(prompt_id, len(self._prompt_numbers) + 1))
        return prompt_id

    def redact_model_name(self, name: str) -> str:
        """Replace a path's directories, which often contain a user name, by a hash that keeps runs distinct."""
        if self.for_publishing and _is_absolute_or_home_path(name):
            return f"{self.redact_label(strip_path_to_basename(name))} ({hash_normalized_text(name)[:6]})"
        return self.redact_label(name)

    def redact_variant_name(self, name: str) -> str:
        if name.startswith(TOP_PREFIX):
            return TOP_PREFIX + self.redact_model_name(name.removeprefix(TOP_PREFIX))
        return self.redact_label(name)


def _is_absolute_or_home_path(name: str) -> bool:
    return name.startswith("~") or PurePosixPath(name).is_absolute() or PureWindowsPath(name).is_absolute()


def strip_path_to_basename(name: str) -> str:
    return PureWindowsPath(name).name if _is_absolute_or_home_path(name) else name


def has_too_many_words_for_name(name: str) -> bool:
    return len(name.split()) > _MAX_NAME_WORD_COUNT


# An allowlist, so that a new section of the report is not exported by default.
_EXPORTED_KEYS = (
    "cases sentences model_written_cases readers reads answers agreement consensus alignment "
    "relevant_sentences variant_cases variants perturbations disagreement omitted_figure_cases unlabelled_figures"
)
# Subgroups by metadata and specialty, whose names are free text.
_FREE_TEXT_KEY_PATTERN = "by"
_READER_KEY_PATTERN = "by_cohort|cohorts|leniency"
ANSWER_KEY_PATTERN = r"answers|variants|perturbations|by_answer|graded|correct|accuracy(_\w+)?"
# The only keys whose values may be strings.
_TEXT_VALUE_KEY_PATTERN = re.compile(r"(\w+_)?(reason|method)|first|second|control")


def build_redacted_report(inputs: DisagreementInputs, redactor: ExportRedactor) -> dict[str, Any]:
    report = dict(merge_disagreement_statistics(analyze_study(inputs.frames).statistics, analyze_disagreement(inputs)))
    patterns = [_READER_KEY_PATTERN] * redactor.for_publishing + [ANSWER_KEY_PATTERN] * redactor.hides_keys
    sections = {name: report[name] for name in _EXPORTED_KEYS.split() if name in report}
    return _redact_report_value(sections, re.compile("|".join([_FREE_TEXT_KEY_PATTERN, *patterns])), redactor)


def _redact_report_value(value: Any, withheld_keys: re.Pattern[str], redactor: ExportRedactor) -> Any:
    if isinstance(value, dict):
        return {
            _redact_report_value(key, withheld_keys, redactor): _redact_report_value(item, withheld_keys, redactor)
            for key, item in value.items()
            if not withheld_keys.fullmatch(str(key))
            and (not _is_or_contains_string(item) or _TEXT_VALUE_KEY_PATTERN.fullmatch(str(key)))
        }
    if isinstance(value, list | tuple):
        return [_redact_report_value(item, withheld_keys, redactor) for item in value]
    return redactor.redact_variant_name(redactor.redact_model_name(value)) if isinstance(value, str) else value


def _is_or_contains_string(value: Any) -> bool:
    return isinstance(value, str) or isinstance(value, list | tuple) and any(map(_is_or_contains_string, value))

"""Restricting a report to some sources, models or cohorts, or another consensus rule, as a function of the frames."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any
from urllib.parse import parse_qs, urlencode

lazy import pandas as pd

from annotation.domain.exceptions import InvalidInputError
from annotation.domain.labels import RULES
from annotation.domain.protocols import RELEVANCE
from annotation.domain.text import format_quoted
from annotation.domain.voting import MAX_READ_TARGET
from evaluation.statistics.schema import ReportedStudy
lazy from evaluation.statistics import consensus
lazy from evaluation.statistics.disagreement.inputs import DisagreementInputs
lazy from evaluation.statistics.frames import StudyFrames

_MAX_LISTED_CHOICE_COUNT = 30


@dataclass(frozen=True)
class ReportFilter:
    """The fields have the names of the query parameters. An empty field keeps all values, or the study's setting."""

    source: tuple[str, ...] = ()
    model: tuple[str, ...] = ()
    cohort: tuple[str, ...] = ()
    rule: str = ""
    min_reads: int = 0

    @classmethod
    def from_query(cls, query: str) -> ReportFilter:
        """Parse the output of `query`, without validation."""
        values = parse_qs(query)
        return cls(
            source=tuple(values.get("source", ())),
            model=tuple(values.get("model", ())),
            cohort=tuple(values.get("cohort", ())),
            rule=values.get("rule", [""])[0],
            min_reads=int(values.get("min_reads", ["0"])[0]),
        )

    @property
    def query(self) -> str:
        return urlencode(self.to_dict(), doseq=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields that are set, as JSON values."""
        return {
            name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items() if value
        }

    def validate_choices(self, choices: Mapping[str, Collection[str]]) -> None:
        """Raise `InvalidInputError` for a value that is not among `choices`, which are by field name."""
        for name, valid in choices.items():
            values = getattr(self, name)
            for value in [values] if isinstance(values, str) else values:
                if value not in valid:
                    raise InvalidInputError(f"Unknown {name} {format_quoted(value)}. {_describe_choices(valid)}")


UNFILTERED = ReportFilter()


def validate_report_filter(
    study: ReportedStudy,
    list_choices: Callable[[str], Collection[str]],
    *,
    source: str | Sequence[str] = (),
    model: str | Sequence[str] = (),
    cohort: str | Sequence[str] = (),
    rule: str | None = None,
    min_reads: int | None = None,
) -> ReportFilter:
    """Return a normalized filter, so that equal ones share a cache entry. `list_choices` takes a field name."""
    if (rule or min_reads is not None) and study.protocol != RELEVANCE:
        raise InvalidInputError(f"`rule` and `min_reads` apply to relevance studies; this is a {study.protocol} study.")
    if min_reads is not None and not 1 <= min_reads <= MAX_READ_TARGET:
        raise InvalidInputError(f"`min_reads` must be from 1 to {MAX_READ_TARGET:,}, not {min_reads}.")
    report_filter = ReportFilter(
        source=_sort_distinct(source),
        model=_sort_distinct(model),
        cohort=_sort_distinct(cohort),
        rule=rule if rule and rule != study.rule else "",
        min_reads=min_reads if min_reads and min_reads != study.min_reads else 0,
    )
    names = [name for name in ("source", "model", "cohort") if getattr(report_filter, name)]
    report_filter.validate_choices({name: list_choices(name) for name in names})
    if report_filter.rule:
        report_filter.validate_choices({"rule": RULES})
    return report_filter


def _sort_distinct(values: str | Sequence[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(sorted(set(values)))


def _describe_choices(choices: Collection[str]) -> str:
    listed = [*map(format_quoted, sorted(choices)[:_MAX_LISTED_CHOICE_COUNT])]
    if len(choices) > len(listed):
        listed.append(f"and {len(choices) - len(listed):,} more")
    return f"Valid values: {', '.join(listed)}." if listed else "The study has none."


def _filter_rows(frames: StudyFrames, column: str, values: Collection[Any]) -> StudyFrames:
    """Keep the rows with one of `values`, in every frame that has `column`."""

    def filter_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: filter_value(item) for key, item in value.items()}
        if isinstance(value, pd.DataFrame) and column in value:
            return value[value[column].isin(values)].reset_index(drop=True)
        return value

    return replace(frames, **{field.name: filter_value(getattr(frames, field.name)) for field in fields(frames)})


def _filter_models(frames: StudyFrames, models: Collection[str]) -> StudyFrames:
    """Filter every dict of `frames`. Its keys are model names, or tuples that start with one."""
    by_model: dict[str, Any] = {
        field.name: {key: item for key, item in value.items() if (key if isinstance(key, str) else key[0]) in models}
        for field in fields(frames)
        if isinstance(value := getattr(frames, field.name), dict)
    }
    return replace(frames, **by_model)


def _filter_sources(frames: StudyFrames, sources: Collection[str]) -> StudyFrames:
    """Keep the families whose original is from one of `sources`."""
    originals = frames.originals
    cases = frames.cases[frames.cases["family"].isin(originals["family"][originals["source"].isin(sources)])]
    cases = cases.assign(family=pd.factorize(cases["family"], sort=True)[0])
    frames = _filter_rows(replace(frames, cases=cases), "case", cases.index)
    return replace(frames, model_scores={key: rows for key, rows in frames.model_scores.items() if len(rows)})


def _filter_cohorts(frames: StudyFrames, cohorts: Collection[str]) -> StudyFrames:
    """Keep the reads of `cohorts`, without adjudicators' rulings. If none of them votes, their usable reads do."""
    frames = replace(_filter_rows(frames, "cohort", cohorts), rulings=frames.rulings[:0])
    if frames.reads["counted"].any():
        return frames
    return replace(
        frames,
        reads=frames.reads.assign(counted=frames.reads["usable"]),
        labels=frames.compared_labels,
        compared_labels=frames.labels,
        answers=frames.answers if frames.compared_answers is None else frames.compared_answers,
    )


def _freeze_variant_staleness(frames: StudyFrames) -> StudyFrames:
    """Judge pruned variants by the study's own consensus, from which they were made, and by no later one."""
    if frames.cases["made_from"].isna().all():
        return frames
    labels = consensus.filter_labels_by_min_reads(frames)
    targets = consensus.build_consensus_targets(labels, frames.rule, frames.rulings)
    return replace(frames, cases=consensus.mark_stale_variants(frames, targets).cases.assign(made_from=None))


def filter_frames(frames: StudyFrames, report_filter: ReportFilter) -> StudyFrames:
    if report_filter.source:
        frames = _filter_sources(frames, report_filter.source)
    if report_filter.model:
        frames = _filter_models(frames, report_filter.model)
    if frames.gated and (report_filter.cohort or report_filter.rule or report_filter.min_reads):
        frames = _freeze_variant_staleness(frames)
    if report_filter.cohort:
        frames = _filter_cohorts(frames, report_filter.cohort)
    return replace(
        frames, rule=report_filter.rule or frames.rule, min_reads=report_filter.min_reads or frames.min_reads
    )


def filter_disagreement_inputs(inputs: DisagreementInputs, report_filter: ReportFilter) -> DisagreementInputs:
    frames = filter_frames(inputs.frames, report_filter)
    if not (report_filter.source or report_filter.cohort):
        return replace(inputs, frames=frames)
    case_ids, repeats = frames.cases.index, inputs.repeats
    readers = inputs.readers[inputs.readers.index.isin(frames.reads["reader"])]
    return replace(
        inputs,
        frames=frames,
        cases=inputs.cases.loc[case_ids],
        # Only admins may link a pseudonym to a specialty, and a split of a few chosen readers would do so.
        readers=readers.assign(specialty=""),
        tags=inputs.tags[inputs.tags["case"].isin(case_ids)],
        repeats=repeats[repeats["case"].isin(case_ids) & repeats["reader"].isin(readers.index)],
    )

"""Loading the inputs of the statistics. Call the loaders inside `annotation.database.open_db_snapshot`."""

from itertools import chain

import numpy as np
import pandas as pd
from django.db.models import Max
from django.db.models.functions import MD5

from annotation.database import build_id_list_sql
from annotation.domain.protocols import RUBRIC
from annotation.domain.question_kinds import CONFIDENCE
from annotation.domain.units import FIGURE, KINDS, UNIT_FIELDS, list_unit_kinds
from annotation.models import Cohort, Offer, Read, Reader, Study, Tag
from annotation.models.cases import CaseQuerySet
from annotation.parsers.case_figures import METADATA_KEYS
from annotation.services.consensus.aggregation import collect_adjudicated_labels
from evaluation.inference.figures import has_omitted_figures
from evaluation.models import ModelResult, ModelRun
from evaluation.perturbations.gender.mentions import get_stated_or_inferred_gender
from evaluation.reports import frame_builder
from evaluation.services.reports.query_frames import JSONArrayLength, load_frame, select_json_text
from evaluation.statistics.disagreement.inputs import DisagreementInputs
from evaluation.statistics.frames import CONTEXT_SCORE, PERPLEXITY, SELF_REPORT, StudyFrames
from evaluation.statistics.list_frames import build_typed_frame, expand_to_sentence_rows, iter_json_values
from evaluation.statistics.schema import get_run_score_method

_SCORE_FIELDS = {CONTEXT_SCORE: "context_scores", SELF_REPORT: "self_reports", PERPLEXITY: "perplexities"}


def _load_patient_genders(study: Study, cases: pd.DataFrame) -> pd.Series:
    kinds = frame_builder.list_perturbation_names(cases["variant"])
    rewritten = study.cases.filter(variant__in=kinds).values("external_id")
    rows = study.cases.filter(variant="", external_id__in=rewritten).values_list("pk", "text", "metadata")
    genders = {pk: get_stated_or_inferred_gender(text, metadata) for pk, text, metadata in rows}
    return pd.Series(genders, dtype=object).reindex(cases.index, fill_value="")


def _load_case_and_sentence_frames(study: Study, included_cases: CaseQuerySet) -> tuple[pd.DataFrame, pd.DataFrame]:
    cases = load_frame(
        included_cases.order_by("pk"),
        case=("pk", int),
        name=("external_id", str),
        variant=("variant", str),
        source=("source", str),
        key=("answer", str),
        model_written=("model_written", bool),
        derivation=(select_json_text("derivation"), object),
        option_count=(JSONArrayLength("options"), int),
    ).set_index("case")
    derivations = [derivation or {} for derivation in iter_json_values(cases.pop("derivation").fillna("null"))]
    cases = cases.assign(
        gender=_load_patient_genders(study, cases),
        stale=np.array([record.get("stale", False) for record in derivations], bool),
        made_from=pd.Series([record.get("relevant") for record in derivations], cases.index, object),
    )
    return cases, _load_unit_frame(included_cases.filter(variant="").order_by("pk"))


def _load_unit_frame(originals: CaseQuerySet) -> pd.DataFrame:
    texts = load_frame(originals, case=("pk", int), **{name: (select_json_text(name), object) for name in UNIT_FIELDS})
    units = expand_to_sentence_rows(texts[["case"]], texts["sentences"], lambda sentence: len(sentence.split()))
    case_kinds = map(list_unit_kinds, *(iter_json_values(texts[name]) for name in UNIT_FIELDS), strict=True)
    kinds = np.fromiter(map(KINDS.index, chain.from_iterable(case_kinds)), np.int8)
    words = units.pop("score").mask(kinds == KINDS.index(FIGURE))
    return units.assign(words=words, kind=kinds)


def _load_finished_reads_frame(study: Study, included_cases: CaseQuerySet) -> pd.DataFrame:
    """Load the reads, with `answers` and `labels` as JSON text."""
    reads = load_frame(
        Read.objects.in_results().filter(case__in=included_cases).order_by("case_id", "pk"),
        judge=("pk", int),
        case=("case_id", int),
        reader=("reader_id", int),
        cohort=("cohort__name", str),
        correct=("correct", float),
        policy=("policy", str),
        **{name: (select_json_text(name), object) for name in ("answers", "labels")},
        **{name: (name, bool) for name in ("usable", "counted", "surplus", "answer_only", "imported")},
    )
    simulated = study.readers.filter(origin=Reader.Origin.SIMULATED).values_list("pk", flat=True)
    voting_cohorts = study.cohorts.filter(role=Cohort.Role.VOTING).values_list("name", flat=True)
    is_wrong = (reads["correct"] == 0) & reads.pop("imported") & reads["cohort"].isin(list(voting_cohorts))
    return reads.assign(simulated=reads["reader"].isin(list(simulated)), is_imported_wrong=is_wrong)


def _load_dont_know_frame(included_cases: CaseQuerySet) -> pd.DataFrame:
    reads = Read.objects.dont_know_in_results().filter(case__in=included_cases)
    return load_frame(reads.order_by("pk"), case=("case_id", int), cohort=("cohort__name", str))


def _load_stopped_case_frame(study: Study, included_cases: CaseQuerySet) -> pd.DataFrame:
    offers = study.offers.filter(state=Offer.State.SET_ASIDE, stop_probability__isnull=False, case__in=included_cases)
    rows = offers.values_list("case_id").annotate(Max("stop_probability")).order_by("case_id")
    return build_typed_frame(rows, case=int, probability=float)


def _load_confidence_frame(included_cases: CaseQuerySet) -> pd.DataFrame:
    reads = Read.objects.filter(case__in=included_cases, usable=True, responses__has_key=CONFIDENCE)
    rows = reads.order_by("reader__pseudonym", "pk").values_list("pk", f"responses__{CONFIDENCE}")
    return build_typed_frame(((pk, int(value)) for pk, value in rows), judge=int, confidence=int)


def _load_adjudications_frame(study: Study) -> pd.DataFrame:
    rulings = collect_adjudicated_labels(Read.objects.filter(reader__study=study))
    rows = ((case, *ruling) for case, by_position in rulings.items() for ruling in by_position.items())
    return build_typed_frame(rows, case=int, position=int, ruling=str)


def _load_references_frame(included_cases: CaseQuerySet) -> pd.DataFrame:
    references = included_cases.filter(variant="").exclude(reference={}).order_by("pk").values_list("pk", "reference")
    rows = ((case, question, answer) for case, by_question in references for question, answer in by_question.items())
    return build_typed_frame(rows, case=int, question=str, answer=str)


def _load_run_records(run: ModelRun, figures_by_case: dict[int, list]) -> frame_builder.RunRecords:
    results = load_frame(
        run.results.order_by("case_id"),
        case=("case_id", int),
        **{name: (name, str) for name in ("question", "answer", "status")},
        **{name: (select_json_text(name), object) for name in ("repeats", "context_score_se")},
        **{name: (select_json_text(field), object) for name, field in _SCORE_FIELDS.items()},
    )
    finished = run.results.exclude(status=ModelResult.Status.PENDING)
    with_figures = finished.filter(case__in=build_id_list_sql(figures_by_case))
    records = with_figures.values_list("case_id", "details__figures") if figures_by_case else ()
    omitted_ids = [case for case, record in records if has_omitted_figures(figures_by_case[case], record)]
    return frame_builder.RunRecords(run.name, get_run_score_method(run.backend, run.provenance), omitted_ids, results)


def load_study_dataframes(study: Study, included_cases: CaseQuerySet | None = None) -> StudyFrames:
    """Load the frames for `included_cases`, by default all of the study's cases in results."""
    included_cases = study.cases.in_results() if included_cases is None else included_cases
    cases, sentences = _load_case_and_sentence_frames(study, included_cases)
    runs = sorted(study.model_runs.all(), key=lambda run: run.name)
    figures_by_case = dict(included_cases.with_figures().values_list("pk", "figures"))
    return frame_builder.build_study_frames(
        rule=study.rule,
        min_reads=study.min_reads,
        questions=study.question_names,
        gated=study.is_relevance,
        cases=cases,
        sentences=sentences,
        reads=_load_finished_reads_frame(study, included_cases),
        runs=(_load_run_records(run, figures_by_case) for run in runs),
        dont_know_reads=_load_dont_know_frame(included_cases),
        stopped_cases=_load_stopped_case_frame(study, included_cases),
        confidences=_load_confidence_frame(included_cases),
        rulings=_load_adjudications_frame(study),
        references=_load_references_frame(included_cases),
    )


def _load_case_text_frame(study: Study, included_cases: CaseQuerySet) -> pd.DataFrame:
    # A relevance study analyses `sentences`, and only tests `text` for equality, so a digest saves memory.
    text = MD5("text") if study.is_relevance else "text"
    fields = ("pk", "external_id", "variant", text, "sentences", "reply", "question", "category", "metadata")
    cases = build_typed_frame(
        included_cases.order_by("pk").values_list(*fields).iterator(),
        case=int,
        **dict.fromkeys(("id", "variant", "text", "sentences", "reply", "criterion"), object),
        rubric=str,
        metadata=object,
    ).set_index("case")
    # A variant describes its original's patient, so it inherits the original's metadata.
    originals = cases[cases["variant"] == ""].set_index("id")["metadata"].to_dict()
    merged = [
        {
            name: value
            for name, value in (originals.get(external_id, {}) | metadata).items()
            if name not in METADATA_KEYS
        }
        for external_id, metadata in zip(cases["id"], cases["metadata"], strict=True)
    ]
    return cases.drop(columns=["id", "variant"]).assign(metadata=pd.Series(merged, cases.index, object))


def load_disagreement_inputs(study: Study, included_cases: CaseQuerySet | None = None) -> DisagreementInputs:
    """Load the inputs for `included_cases`, by default all of the study's cases in results."""
    included_cases = study.cases.in_results() if included_cases is None else included_cases
    readers = study.readers.filter(excluded=False).values_list("pk", "pseudonym", "specialty")
    tags = Tag.objects.in_results().filter(case__study=study)
    repeats = Read.objects.finished().filter(reader__study=study, purpose=Read.Purpose.REPEAT).order_by("pk")
    return DisagreementInputs(
        frames=load_study_dataframes(study, included_cases),
        is_rubric=study.protocol == RUBRIC,
        cases=_load_case_text_frame(study, included_cases),
        readers=build_typed_frame(readers, reader=int, pseudonym=str, specialty=str).set_index("reader"),
        tags=build_typed_frame(tags.values_list("case_id", "kind"), case=int, kind=str),
        repeats=frame_builder.build_retest_frame(
            repeats.values_list("case_id", "reader_id", "answers", "labels"), gated=study.is_relevance
        ),
    )

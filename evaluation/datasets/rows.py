"""A study's rows, in the column order of `release_schema`. Only the fields named here are exported.

An `image` cell holds a `Figure`, which the writer replaces with its file, so that a batch of rows stays small.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from annotation.domain import protocols, release_schema
from annotation.domain.labels import Votes
from annotation.domain.question_kinds import CONFIDENCE
from annotation.domain.units import Figure, get_case_units
from evaluation.datasets.records import CaseBundle, CaseRecord, ReadRecord
from evaluation.datasets.redaction import ExportRedactor, has_too_many_words_for_name
from evaluation.datasets.text_hashes import derive_sentence_hash_key, get_vignette_hash_key, hash_normalized_text
from evaluation.inference.figures import has_omitted_figures
from evaluation.inference.repeats import list_repeats
from evaluation.perturbations.gender.mentions import get_stated_gender

TableRow = tuple[Any, ...]
_Rows = Iterator[TableRow]
# Each read, after its values for `release_schema.READ_COLUMNS`.
_NumberedReads = list[tuple[TableRow, ReadRecord]]


def build_export_table_rows(
    bundles: list[CaseBundle], question_names: list[str], redactor: ExportRedactor
) -> dict[str, list[TableRow]]:
    tables: dict[str, list[TableRow]] = {table.name: [] for table in release_schema.TABLES}
    for bundle in bundles:
        case, original = bundle.case, bundle.original
        id_key = _get_case_text_hash_key(original) if original and redactor.hides_text(original.source) else ""
        prefix = (redactor.redact_case_id(case.external_id, id_key), redactor.redact_variant_name(case.variant))
        for table, rows in _iter_case_export_tables(bundle, question_names, redactor):
            tables[table.name] += [prefix + row for row in rows]
    return tables


def _get_case_text_hash_key(case: CaseRecord) -> str:
    return derive_sentence_hash_key(case, case.text_unit_count)


def _iter_case_export_tables(
    bundle: CaseBundle, question_names: list[str], redactor: ExportRedactor
) -> Iterator[tuple[release_schema.Table, _Rows]]:
    hides_text = redactor.hides_text(*bundle.sources)
    # A pruned variant is rebuilt from its original's sentences, so it takes the original's key.
    pruned = bundle.case.derivation_method == "pruning"
    hash_key = _get_case_text_hash_key(pruned and bundle.original or bundle.case) if hides_text else ""
    vignette_key = get_vignette_hash_key(hash_key, bundle.case.text_unit_count, pruned=pruned)
    reads = [
        ((number, read.pseudonym, redactor.redact_cohort_name(read.cohort_name), read.is_simulated), read)
        for number, read in enumerate(bundle.reads, 1)
    ]
    yield release_schema.CASES_TABLE, iter_case_export_rows(bundle, redactor, hides_text, vignette_key)
    yield release_schema.SENTENCES_TABLE, _iter_sentence_export_rows(bundle, hides_text, hash_key)
    yield release_schema.ANSWERS_TABLE, _iter_answer_export_rows(reads, question_names, redactor, hides_text)
    yield release_schema.LABELS_TABLE, _iter_consensus_vote_rows(reads)
    yield release_schema.MODEL_ANSWERS_TABLE, _iter_model_answer_rows(bundle, redactor, hides_text)
    yield release_schema.MODEL_SENTENCES_TABLE, _iter_model_sentence_score_rows(bundle, redactor)
    if not redactor.hides_keys:
        yield release_schema.MAJORITIES_TABLE, _iter_majority_answer_rows(bundle)
    yield release_schema.UNCOUNTED_LABELS_TABLE, _iter_non_consensus_label_rows(reads)
    yield release_schema.TAGS_TABLE, ((tag.pseudonym, tag.kind) for tag in bundle.tags)
    yield release_schema.FIGURES_TABLE, _iter_figure_rows(bundle.case, hides_text)


def iter_case_export_rows(bundle: CaseBundle, redactor: ExportRedactor, hides_text: bool, hash_key: str) -> _Rows:
    case, derivation = bundle.case, bundle.case.derivation or {}
    text: str | None = case.text
    options: list[Any] = case.options
    turns: list[Any] = case.turns
    question, reply, category = case.question or None, case.reply or None, case.category or None
    if hides_text:
        text = question = reply = None
        options = [{"letter": option["letter"], "text": None} for option in options]
        turns = [{"role": None, "content": None} for _ in turns]
        category = None if has_too_many_words_for_name(case.category) else category
    answer_key = None if redactor.hides_keys else case.answer or None
    reference = [{"question": name, "answer": answer} for name, answer in sorted(case.reference.items())]
    writer = redactor.redact_model_name(derivation["model"]) if "model" in derivation else None
    file_columns = {**(bundle.original or case).file_columns, **case.file_columns}
    yield (
        *(redactor.redact_label(case.source), text, hash_normalized_text(case.text, hash_key)),
        *(redactor.is_restricted(*bundle.sources), question, options, answer_key),
        *(sum(read.counted for read in bundle.reads), bundle.has_consensus),
        *(case.model_written, bool(derivation.get("stale")), case.derivation_method, writer),
        *(case.review == "approved", bool(derivation.get("edited")), turns, reply, category, reference),
        None if hides_text else get_stated_gender(case.file_columns),
        redactor.redact_prompt_id(str(file_columns.get("prompt_id", ""))) or None,
        case.stop_probability,
    )


def _iter_sentence_export_rows(bundle: CaseBundle, hides_text: bool, hash_key: str) -> _Rows:
    sentences = zip(get_case_units(bundle.case), bundle.vote_counts, bundle.relevance_mask, strict=True)
    unvoted_positions = bundle.unvoted_figure_positions
    for position, (unit, votes, relevant) in enumerate(sentences, 1):
        has_consensus = bundle.has_consensus and position not in unvoted_positions
        consensus_values = _get_consensus_export_cells(votes, relevant, has_consensus)
        text, header = (None, None) if hides_text else (unit.text, unit.header or None)
        yield (
            position,
            text,
            hash_normalized_text(unit.text, hash_key),
            *consensus_values,
            unit.kind,
            header,
            votes.ruling,
        )


def _iter_figure_rows(case: CaseRecord, hides_text: bool) -> _Rows:
    for figure in (Figure(**fields) for fields in case.figures):
        content = (None, None) if hides_text else (figure, figure.caption or None)
        yield figure.position, *content, figure.sha256, figure.source_sha256 or None, figure.number


# A million sentences have only a few dozen distinct vote counts.
@lru_cache(maxsize=4096)
def _get_consensus_export_cells(votes: Votes, relevant: bool, has_consensus: bool) -> TableRow:
    consensus = (votes.label, relevant, votes.tied) if has_consensus else (None, None, None)
    counts = (votes.high, votes.low, votes.irrelevant)
    shares = (count / votes.total if votes.total else None for count in counts)
    return *consensus, has_consensus and votes.ruling is not None, *counts, *shares


def _iter_answer_export_rows(
    reads: _NumberedReads, question_names: list[str], redactor: ExportRedactor, hides_text: bool
) -> _Rows:
    for prefix, read in reads:
        durations = (redactor.round_duration(read.answer_seconds), redactor.round_duration(read.label_seconds))
        flags = (read.counted, read.surplus, read.answer_only, read.imported, read.purpose == "repeat", read.usable)
        confidence = int(read.responses[CONFIDENCE]) if CONFIDENCE in read.responses else None
        responses = redactor.redact_responses(read.responses, hides_text=hides_text) if read.responses else []
        extra_cells = (read.is_dont_know, confidence, responses, read.policy or None)
        for question in question_names:
            if (answer := read.answers.get(question)) or read.is_dont_know:
                # A counted read's answer equals the key, and incorrect answers eliminate options.
                outcome = (None, None) if redactor.hides_keys else (answer, read.correct)
                yield *prefix, question, *outcome, *durations, *flags, *extra_cells


def _build_label_export_rows(prefix: TableRow, read: ReadRecord) -> list[TableRow]:
    return [prefix + (position, label) for position, label in enumerate(read.labels, 1) if label]


def _iter_consensus_vote_rows(reads: _NumberedReads) -> _Rows:
    for prefix, read in reads:
        if read.counted and not read.answer_only:
            yield from _build_label_export_rows(prefix, read)


def _iter_non_consensus_label_rows(reads: _NumberedReads) -> _Rows:
    for prefix, read in reads:
        if read.purpose == "repeat":
            yield from ((*row, "repeat") for row in _build_label_export_rows(prefix, read))
        elif read.usable and not read.counted:
            yield from ((*row, "compared") for row in _build_label_export_rows(prefix, read))
        elif read.imported and read.correct is False and read.cohort_role == "voting" and not read.answer_only:
            yield from ((*row, "wrong") for row in _build_label_export_rows(prefix, read))


def _iter_majority_answer_rows(bundle: CaseBundle) -> _Rows:
    answer_key = bundle.case.answer
    for question, counts in bundle.answer_counts.items():
        total = counts.total()
        ((top_answer, top_count),) = counts.most_common(1)
        tied = 2 * top_count <= total
        shares = (None, counts[answer_key] / total) if answer_key else (counts[protocols.YES] / total, None)
        yield question, total, None if tied else top_answer, tied, top_count / total, *shares


def _iter_model_answer_rows(bundle: CaseBundle, redactor: ExportRedactor, hides_text: bool) -> _Rows:
    answer_key = bundle.case.answer
    for result in bundle.results:
        model = redactor.redact_model_name(result.run_name)
        is_omitted = has_omitted_figures(bundle.case.figures, result.figure_record)
        for repeat in list_repeats(result.repeats, result.status, result.reply, result.answer):
            # An accurate model's answers approximate the key, and `correct` reveals it to anyone who reruns the model.
            answer = None if redactor.hides_keys else repeat["answer"] or None
            correct = answer == answer_key if answer and answer_key else None
            reply = None if hides_text or redactor.hides_keys else repeat["reply"] or None
            outcome = (answer, correct, repeat["status"], reply)
            yield model, result.question, *outcome, result.r_squared, repeat["repeat"], is_omitted


def _iter_model_sentence_score_rows(bundle: CaseBundle, redactor: ExportRedactor) -> _Rows:
    for result in bundle.results:
        model = redactor.redact_model_name(result.run_name)
        is_omitted = has_omitted_figures(bundle.case.figures, result.figure_record)
        scores = zip_longest(result.context_scores, result.self_reports, result.perplexities, result.context_score_se)
        for position, (*values, standard_error) in enumerate(scores, 1):
            if values != [None, None, None]:
                score_method = None if values[0] is None else result.score_method
                yield model, result.question, position, *values, score_method, is_omitted, standard_error

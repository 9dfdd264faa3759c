"""The `write_variants` task: have a model rewrite a batch of cases, and save each rewrite for review."""

from collections.abc import Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from annotation import jobs
from annotation.domain.exceptions import InvalidInputError
from annotation.models import Case, Study
from annotation.services.consensus import offers, operations
from annotation.services.studies.phi_screening import WITHHELD_REASON
from evaluation.inference.backends.interface import Backend
from evaluation.inference.run_settings import get_public_model_name
from evaluation.inference.types import JudgeUnavailableError, Judgment
from evaluation.models import ModelRun, UnmadeVariant, Writer
from evaluation.perturbations.case_text import CaseText
from evaluation.perturbations.kinds import MULTI_TURN, SUMMARY, build_rewrite_instructions
from evaluation.perturbations.validation import has_model_declined_rewrite
from evaluation.services.runs import backend_factory, scoring, stored_responses, withholding
from evaluation.services.variants.persistence import (
    build_rewritten_variant,
    filter_unmade_variants,
    require_no_hidden_variant,
)
from evaluation.services.variants.validation_results import check_variant_fidelity
lazy from evaluation.inference import pipeline

_FAILURE_MESSAGES = {"truncated": "The model's reply was cut off.", "refused": "The model refused to rewrite it."}
# A token averages four characters, so assuming two allows a rewrite twice as long as its original.
_CHARACTERS_PER_TOKEN, _EXTRA_TOKEN_COUNT, _MAX_TOKEN_COUNT = 2, 512, 8192


def filter_pending_rewrites(writer: Writer) -> QuerySet[UnmadeVariant]:
    return filter_unmade_variants(writer.study).filter(variant=writer.variant, status=UnmadeVariant.Status.WAITING)


def generate_llm_variants(study: Study, writer_id: int, case_ids: list[int]) -> None:
    writer = study.writers.filter(pk=writer_id).first()
    if writer is None or not (originals := _load_phi_screened_originals(writer, case_ids)):
        return
    # Not saved, because reports and exports treat every stored run as a judge.
    run = ModelRun(model=writer.model, endpoint=writer.endpoint, may_leave=writer.may_leave)
    try:
        _generate_and_save_variants(writer, backend_factory.load_model_backend(run), originals)
    except JudgeUnavailableError as error:
        raise InvalidInputError(str(error)) from None
    stored_responses.delete_finished_responses()


@transaction.atomic
def _load_phi_screened_originals(writer: Writer, case_ids: list[int]) -> list[Case]:
    """Return the waiting originals, after marking those that are withheld from `writer` as held."""
    # The lock prevents edits between the identifier scan and the load.
    offers.lock_study(writer.study_id)
    rows = filter_pending_rewrites(writer).filter(original_id__in=case_ids)
    rows.filter(original_id__in=withholding.find_phi_withheld_ids(writer, case_ids)).update(
        status=UnmadeVariant.Status.HELD,
        reason=f"Not sent to an outside model: it has {WITHHELD_REASON}. Confirm it, then make the variants again.",
    )
    return [row.original for row in rows.select_related("original").order_by("original_id")]


def _generate_and_save_variants(writer: Writer, backend: Backend, first_originals: list[Case]) -> None:
    started: dict[int, tuple[Case, str]] = {}
    # A local model continues with the next jobs' cases, so that its batch does not drain at the end of each job.
    later_ids = () if writer.endpoint else jobs.iter_merged_case_ids()
    later_originals = (original for ids in later_ids for original in _load_phi_screened_originals(writer, ids))

    def iter_requests() -> Iterator[tuple[str, int, Path | None]]:
        for index, original in enumerate(chain(first_originals, later_originals)):
            instruction = build_rewrite_instructions(writer.variant, conversation=bool(original.turns))
            started[index], text = (original, instruction), CaseText.from_case(original).vignette_text
            max_tokens = min(_EXTRA_TOKEN_COUNT + len(text) // _CHARACTERS_PER_TOKEN, _MAX_TOKEN_COUNT)
            directory = stored_responses.get_rewrite_directory(writer.pk, original.pk)
            yield f"{instruction}\n\nText:\n{text}", max_tokens, directory

    model_name = get_public_model_name(writer.model)
    with closing(pipeline.generate_replies(backend, iter_requests(), seed=writer.seed)) as replies:
        for index, reply in replies:
            original, instruction = started.pop(index)
            derivation = {"method": "model", "model": model_name, "prompt": instruction, "seed": writer.seed}
            if reply.status == "ok":
                derivation["revision"] = backend.get_provenance()["revision"]
            if not save_rewrite(writer, original, reply, scoring.replace_nul_characters(derivation)):
                return
            jobs.record_job_progress()


@transaction.atomic
def save_rewrite(writer: Writer, original: Case, reply: Judgment, derivation: dict[str, Any]) -> bool:
    """Store `reply` as a variant or as a failure. Return False if `writer` was replaced or has no pending case."""
    offers.lock_study(writer.study_id)
    offers.lock_cases([original.pk])
    operations.apply_local_changes([original.pk])
    if not Writer.objects.filter(pk=writer.pk).exists():
        return False
    if row := filter_pending_rewrites(writer).filter(original=original).select_related("original").first():
        # The job tries again, and by then the variant is visible or deleted.
        require_no_hidden_variant(writer.study, writer.variant, external_id=original.external_id)
        try:
            case = _parse_llm_reply_as_variant(reply, row, CaseText.from_case(original), derivation)
        except InvalidInputError as error:
            row.status, row.reason = UnmadeVariant.Status.FAILED, scoring.replace_nul_characters(str(error))
            row.save()
        else:
            case.model_written, case.review = True, Case.Review.PENDING
            case.save()
            check_variant_fidelity(row.original, case).save()
            row.delete()
    return filter_pending_rewrites(writer).exists()


def _parse_llm_reply_as_variant(
    reply: Judgment, row: UnmadeVariant, sent_text: CaseText, derivation: dict[str, Any]
) -> Case:
    if reply.status != "ok":
        raise InvalidInputError(reply.error or _FAILURE_MESSAGES[reply.status])
    if CaseText.from_case(row.original) != sent_text:
        raise InvalidInputError("The case was corrected while it was being rewritten.")
    if has_model_declined_rewrite(sent_text.vignette_text, reply.reply):
        raise InvalidInputError(_FAILURE_MESSAGES["refused"])
    is_conversation = row.variant == MULTI_TURN or bool(sent_text.turns) and row.variant != SUMMARY
    rewrite = sent_text.replace_vignette(scoring.replace_nul_characters(reply.reply), conversation=is_conversation)
    return build_rewritten_variant(row.original, row.variant, rewrite, derivation)

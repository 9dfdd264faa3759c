"""The backend for a local Hugging Face model."""

import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from importlib.metadata import version
from itertools import islice
from operator import getitem
from typing import Any

import torch

from annotation.domain.text import remove_unstorable_chars
from evaluation.inference.backends.interface import (
    Capabilities,
    Generation,
    GenerationRequest,
    Prompt,
    ScoreRequest,
    Scores,
)
from evaluation.inference.batching import LogOddsQuery
from evaluation.inference.chat_template import ChatTokenizer, find_open_thinking_block
from evaluation.inference.decoding import Decoding
from evaluation.inference.dispatch import Task
from evaluation.inference.generation import TextGenerator, configure_greedy_decoding
from evaluation.inference.image_encoder import ExpandedPrompt, ImageEncoder, accepts_image_features
from evaluation.inference.image_tokens import insert_image_tokens
from evaluation.inference.local_scheduler import LocalScheduler
from evaluation.inference.log_odds import LogOddsScorer
from evaluation.inference.mixed_precision import enable_mixed_precision
from evaluation.inference.model_loader import LoadedModel, get_context_length, load_model
from evaluation.inference.run_plan import LOCAL_CAPABILITIES
from evaluation.inference.types import CaseInferenceError, JudgeUnavailableError, format_one_line_error

# The cases in one prefix tree. One case does not saturate a GPU. On a CPU, more add latency and no throughput.
_CPU_CASE_BATCH_SIZE, _GPU_CASE_BATCH_SIZE = 1, 8
# The cases that may generate text together, memory permitting. More would delay results and add little throughput.
_CPU_ACTIVE_CASE_COUNT, _GPU_ACTIVE_CASE_COUNT = 64, 512


@contextmanager
def _convert_to_case_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        message = format_one_line_error(error)
        # The traceback references tensors, which must be freed before a smaller batch is tried.
        error.__traceback__ = None
        raise CaseInferenceError(message) from None


class LocalBackend:
    concurrency = 1

    def __init__(
        self,
        model: str | LoadedModel,
        *,
        dtype: str | None = None,
        revision: str | None = None,
        trust_remote_code: bool = False,
        restore: ExitStack | None = None,
    ) -> None:
        """Prepare `model` in place. For one that belongs to the caller, closing `restore` reverts every change."""
        if isinstance(model, str):
            model = load_model(model, dtype=dtype, revision=revision, trust_remote_code=trust_remote_code)
        self.model, self.revision, self._load_processor = model.model, model.revision, model.load_processor
        self.dtype = str(self.model.dtype).removeprefix("torch.")
        self.context_length = get_context_length(self.model)
        is_gpu = self.model.device.type == "cuda"
        self.case_batch_size = _GPU_CASE_BATCH_SIZE if is_gpu else _CPU_CASE_BATCH_SIZE
        self.max_active_case_count = _GPU_ACTIVE_CASE_COUNT if is_gpu else _CPU_ACTIVE_CASE_COUNT
        # On a CPU, the model already uses every core.
        self.uses_device_thread = is_gpu
        # A packed pass changes the model's attention and hooks while it runs.
        self._model_lock = threading.Lock()
        try:
            if restore:
                restore.callback(setattr, self.model, "generation_config", self.model.generation_config)
                for module in self.model.modules():
                    restore.callback(setattr, module, "training", module.training)
                self.model.eval()
            enable_mixed_precision(self.model, restore)
            self.chat = ChatTokenizer(model.tokenizer)
            self.eos_ids = configure_greedy_decoding(self.model, model.tokenizer)
            self.scorer = LogOddsScorer(self.model)
        except Exception as error:
            raise JudgeUnavailableError(f"Cannot initialize the model: {format_one_line_error(error)}") from error
        self.control_token_pattern = self.chat.control_token_pattern

    def get_capabilities(self, *, thinking: bool) -> Capabilities:
        return replace(LOCAL_CAPABILITIES, thinks=thinking and self.chat.can_think)

    def accepts_images(self, *, thinking: bool) -> bool:
        return self.image_encoder is not None

    @cached_property
    def image_encoder(self) -> ImageEncoder | None:
        if not accepts_image_features(self.model) or not (processor := self._load_processor()):
            return None
        try:
            encoder = ImageEncoder(self.model, self.chat, processor)
            with self._model_lock:
                self.scorer.verify_image_query(*encoder.build_probe())
        except Exception as error:
            message = f"Cannot show figures to this model; serve it with vLLM. {format_one_line_error(error)}"
            raise JudgeUnavailableError(message) from error
        return encoder

    def get_provenance(self) -> dict[str, Any]:
        device = self.model.device
        return {
            "revision": self.revision,
            "chat_template": self.chat.has_chat_template,
            "thinking_bypass": self.chat.thinking_bypass if self.chat.overrides_template else None,
            "dtype": self.dtype,
            "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
            "method": self.scorer.get_method(),
            "why_plain": self.scorer.fallback_reason,
            "versions": {library: version(library) for library in ("torch", "transformers")},
        }

    def schedule_tasks[Result](self, tasks: Iterable[Task[Result]]) -> Iterator[tuple[int, Result]]:
        return LocalScheduler(self, tasks).iter_results()

    def generate_texts(self, requests: Sequence[GenerationRequest]) -> list[Generation]:
        def send_requests() -> Task[list[Generation]]:
            return (yield requests)

        [(_, generations)] = self.schedule_tasks([send_requests()])
        return generations

    def score_continuations(self, requests: Sequence[ScoreRequest]) -> list[Scores]:
        return self.prepare_scores(requests)()

    @_convert_to_case_error()
    def prepare_scores(self, requests: Sequence[ScoreRequest]) -> Callable[[], list[Scores]]:
        """Put all requests in one prefix tree."""
        expanded = [self._expand_prompt(request.prompt, request.spans) for request in requests]
        texts = [self.chat.render(entry.prompt) for entry in expanded]
        tokenized = list(map(self._build_queries, requests, expanded, texts, self.chat.encode(texts) if texts else []))
        compute_log_odds = self.scorer.prepare_log_odds([query for _, queries in tokenized for query in queries])

        @_convert_to_case_error()
        def compute_scores() -> list[Scores]:
            with self._model_lock:
                results = iter(compute_log_odds())
            scores = []
            for request, (token_count, queries) in zip(requests, tokenized, strict=True):
                log_odds, count = list(islice(results, len(queries))), len(request.continuations)
                length = max((len(query.inputs) for query in queries), default=0)
                method = self.scorer.get_method(length, has_images=request.prompt.images is not None)
                scores.append(Scores(log_odds[:count], {"prompt_tokens": token_count}, log_odds[count:], method))
            return scores

        return compute_scores

    def _build_queries(
        self, request: ScoreRequest, expanded: ExpandedPrompt, text: str, token_ids: list[int]
    ) -> tuple[int, list[LogOddsQuery]]:
        """Return the prompt's token count, and a query for each continuation and then for each span."""
        prompt = tuple(insert_image_tokens(token_ids, expanded.images))
        responses = [
            continuation.token_ids or self.chat.encode_continuation(text, continuation.text)
            for continuation in request.continuations
        ]
        self._check_length(len(prompt) + max(map(len, responses), default=1))
        if len(set(responses)) < len(responses):
            raise CaseInferenceError("The model's tokenizer encodes two options identically.")
        spans = self.chat.find_token_ranges(text, expanded.prompt.text, expanded.spans)
        queries = [LogOddsQuery.from_response(prompt, response) for response in responses]
        queries += [LogOddsQuery.from_span(prompt, span) for span in spans]
        return len(prompt), [replace(query, images=expanded.images) for query in queries]

    def _expand_prompt(self, prompt: Prompt, spans: Sequence[tuple[int, int]] = ()) -> ExpandedPrompt:
        if prompt.images and self.image_encoder:
            return self.image_encoder.expand_prompt(prompt, spans)
        return ExpandedPrompt(prompt, spans=spans)

    def prepare_decoder(self) -> Callable[[list[Decoding]], list[Decoding]]:
        generator = TextGenerator(self.scorer)

        def decode(decodings: list[Decoding]) -> list[Decoding]:
            with self._model_lock:
                return generator.run_until_finished(decodings)

        return decode

    @_convert_to_case_error()
    def prepare_generation(self, request: GenerationRequest) -> tuple[Decoding, Callable[[], Generation]]:
        expanded = self._expand_prompt(request.prompt)
        text = self.chat.render(expanded.prompt)
        prompt = insert_image_tokens(self.chat.encode([text])[0], expanded.images)
        steps = [[self.chat.encode_continuation(text, choice) for choice in step] for step in request.choices]
        choice_token_count = sum(max(map(len, step)) for step in steps)
        self._check_length(len(prompt) + (choice_token_count or 1))
        max_tokens = choice_token_count or request.max_tokens
        if self.context_length:
            max_tokens = min(max_tokens, self.context_length - len(prompt))
        # Cases that have the same `request.seed` must not share their noise.
        seed = f"{request.seed} {zlib.crc32(text.encode(errors='replace'))}"
        decoding = Decoding(prompt, max_tokens, self.eos_ids, request.temperature, seed, steps, expanded.images)
        return decoding, partial(self._read_generation, request, decoding, find_open_thinking_block(text))

    @_convert_to_case_error()
    def _read_generation(self, request: GenerationRequest, decoding: Decoding, open_block: str) -> Generation:
        if decoding.error:
            raise CaseInferenceError(decoding.error)
        usage = {"prompt_tokens": len(decoding.prompt)}
        if request.choices:
            return Generation("".join(map(getitem, request.choices, decoding.choice_indices)), usage=usage)
        return Generation(
            open_block + remove_unstorable_chars(self.chat.tokenizer.decode(decoding.tokens)),
            "truncated" if decoding.is_truncated else "ok",
            usage | {"completion_tokens": len(decoding.tokens)},
            tuple(decoding.tokens),
        )

    def _check_length(self, token_count: int) -> None:
        if self.context_length and token_count > self.context_length:
            raise CaseInferenceError(f"The case has {token_count:,} tokens; the model takes {self.context_length:,}.")

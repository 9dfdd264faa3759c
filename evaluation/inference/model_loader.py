"""Loading a Hugging Face language or image-text model, with single-line errors."""

import hashlib
import re
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.utils import cached_file

from annotation.domain.hashing import hash_file
from evaluation.inference.devices import select_device
from evaluation.inference.types import DTYPES, JudgeUnavailableError, format_one_line_error

_MODEL_FILE_SUFFIXES = {".safetensors", ".bin", ".json", ".jinja", ".model", ".txt", ".py"}
_WEIGHT_SAMPLE_SIZE = 1021
_QUANTIZATION_PATTERN = re.compile(r"quantiz|bitsandbytes|compressed.tensors|kernels|gptq|optimum", re.I)


@dataclass(frozen=True)
class LoadedModel:
    model: Any
    tokenizer: Any
    revision: str
    # Returns the processor of an image-text model, or None. Only a case with figures needs it.
    load_processor: Callable[[], Any] = lambda: None


def load_model(name: str, *, dtype: str | None, revision: str | None, trust_remote_code: bool) -> LoadedModel:
    if dtype not in (None, *DTYPES):
        raise JudgeUnavailableError(f"dtype must be {' or '.join(DTYPES)}, not {dtype!r}.")
    directory = Path(name).expanduser()
    source = str(directory) if directory.is_dir() else name
    device = select_device()
    try:
        configure_huggingface(source)
        # Resolve the commit first, so that the loaded files match the recorded revision.
        commit = None if directory.is_dir() else _resolve_hub_commit(name, revision)
        options = {"revision": commit, "trust_remote_code": trust_remote_code}
        config_class = type(transformers.AutoConfig.from_pretrained(source, **options))
        model, loading_info = _select_model_class(config_class).from_pretrained(
            source,
            dtype=getattr(torch, dtype or select_default_dtype()),
            device_map="auto" if device == "cuda" else device,
            output_loading_info=True,
            **options,
        )
        tokenizer = _load_tokenizer(source, config_class, options)
    except Exception as error:
        raise JudgeUnavailableError(f"Cannot load {name}: {describe_model_load_error(error)}") from error
    if missing_keys := sorted(loading_info["missing_keys"]):
        # transformers would initialize these weights randomly.
        raise JudgeUnavailableError(f"Cannot load {name}: its files lack weights, such as {missing_keys[0]}.")
    load_processor = partial(_load_processor, source, options)
    return LoadedModel(model.eval(), tokenizer, commit or _hash_model_directory(directory), load_processor)


def wrap_loaded_model(model: Any, tokenizer: Any, *, trust_remote_code: bool) -> LoadedModel:
    """Wrap a caller's `model`. `tokenizer` may be a processor, or None for that of the model's checkpoint."""
    if not isinstance(model, torch.nn.Module) or not getattr(model, "can_generate", bool)():
        raise JudgeUnavailableError(
            f"model must be a name, or a transformers model that generates text, not a {type(model).__name__}."
        )
    source, revision = model.name_or_path, _hash_weight_samples(model)
    options = {"revision": getattr(model.config, "_commit_hash", None), "trust_remote_code": trust_remote_code}
    if isinstance(tokenizer, transformers.ProcessorMixin):
        processor, tokenizer = tokenizer, copy(tokenizer.tokenizer)
        tokenizer.chat_template = tokenizer.chat_template or processor.chat_template
        return LoadedModel(model, tokenizer, revision, lambda: processor)
    try:
        tokenizer = _load_tokenizer(source, type(model.config), options) if tokenizer is None else tokenizer
    except Exception as error:
        raise JudgeUnavailableError(f"Cannot load a tokenizer from {source!r}. Pass tokenizer.") from error
    return LoadedModel(
        model, tokenizer, revision, partial(_load_processor, source, options) if source else lambda: None
    )


def _load_tokenizer(source: str, config_class: type, options: dict[str, Any]) -> Any:
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, **options)
    if not tokenizer.chat_template and config_class in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        # An image-text checkpoint may store its template for the processor only.
        processor_options, _ = transformers.ProcessorMixin.get_processor_dict(source, revision=options["revision"])
        tokenizer.chat_template = processor_options.get("chat_template")
    return tokenizer


def _load_processor(source: str, options: dict[str, Any]) -> Any:
    """Return None for a checkpoint that was saved without its image processor."""
    try:
        files = (
            cached_file(source, name, revision=options["revision"], _raise_exceptions_for_missing_entries=False)
            for name in ("preprocessor_config.json", "processor_config.json")
        )
        return transformers.AutoProcessor.from_pretrained(source, **options) if any(files) else None
    except Exception as error:
        raise JudgeUnavailableError(f"Cannot load the image processor: {describe_model_load_error(error)}") from error


def _select_model_class(config_class: type) -> Any:
    """Prefer the image-text model: the causal language model of some such architectures has no image encoder."""
    if config_class in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def configure_huggingface(source: str) -> None:
    """Silence transformers, and bound the Hub client's timeouts unless `source` is a directory."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if not Path(source).is_dir():
        # Imported late: it requires huggingface_hub 2, httpx2 and tenacity, which a local directory does not.
        from annotation.parsers import hub_client

        hub_client.configure_hf_client()


def select_default_dtype() -> str:
    """Return bfloat16 if the GPU supports it, else float32. Many models overflow in float16."""
    has_bfloat16 = select_device() == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if has_bfloat16 else "float32"


def get_context_length(model: Any) -> int | None:
    config = model.config.get_text_config()
    return getattr(config, "max_position_embeddings", None) or getattr(config, "max_seq_len", None)


def _resolve_hub_commit(name: str, revision: str | None) -> str:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, "config.json", revision=revision)).parent.name


def _hash_model_directory(directory: Path) -> str:
    """Hash the names and contents of the model's files, independently of the directory's location."""
    digest = hashlib.sha256()
    for path in sorted(directory.iterdir()):
        if path.suffix in _MODEL_FILE_SUFFIXES and path.is_file():
            digest.update(path.name.encode() + bytes.fromhex(hash_file(path)))
    return f"sha256:{digest.hexdigest()[:40]}"


def _hash_weight_samples(model: Any) -> str:
    """Hash evenly spaced values of each parameter. The checkpoint's revision would not show training in memory."""
    digest = hashlib.sha256()
    for parameter in model.parameters():
        if not parameter.is_meta:
            values = parameter.data.flatten()
            digest.update(values[:: len(values) // _WEIGHT_SAMPLE_SIZE + 1].cpu().float().numpy().tobytes())
    return f"weight-samples:{digest.hexdigest()[:40]}"


def describe_model_load_error(error: Exception) -> str:
    from huggingface_hub import errors

    if "trust_remote_code" in str(error):
        return "it includes custom code, which runs only if the operator allows it with PERTINENT_REMOTE_CODE."
    if isinstance(error, ImportError) and _QUANTIZATION_PATTERN.search(str(error)):
        return f"it is quantized. The `quantization` extra adds the common formats. {format_one_line_error(error)}"
    if isinstance(error, errors.GatedRepoError):
        return "it is gated. Accept its terms on the Hub, and set HF_TOKEN."
    if isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError):
        return "there is no such directory, and no such public model on the Hub."
    if isinstance(error, errors.LocalEntryNotFoundError):
        return "it is not a local directory, and the Hub is unreachable or denied the download."
    return format_one_line_error(error)

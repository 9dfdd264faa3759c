"""Inputs for attribution: a case file, and models with random weights, which need no download."""

import csv
import json
import re
from collections.abc import Iterable
from pathlib import Path
from string import ascii_uppercase
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from annotation.parsers.sentences import split_numbered_sentences, split_sentences
from evaluation.inference import prompts
from evaluation.inference.model_loader import LoadedModel, select_default_dtype
from evaluation.inference.types import Vignette

_SPECIAL_TOKENS = ["<s>", "</s>", "<|user|>", "<|assistant|>"]
CHAT_TEMPLATE = (
    "<s>{% for turn in messages %}<|{{ turn.role }}|>{{ turn.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
# Architecture, vocabulary size, hidden size, MLP size, layers, heads, key-value heads, tied embeddings.
MODEL_SHAPES = {
    "tiny": ("llama", 1024, 32, 64, 2, 4, 2, False),
    "smollm2-135m": ("llama", 49152, 576, 1536, 30, 9, 3, True),
    "qwen2.5-7b": ("qwen2", 152064, 3584, 18944, 28, 28, 4, False),
    "llama3.1-8b": ("llama", 128256, 4096, 14336, 32, 32, 8, False),
}


def read_vignettes(path: Path) -> list[Vignette]:
    """Read the plain layout from CSV, JSON or JSON Lines, without the importer's dependencies."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        records: Iterable[dict[str, Any]]
        if path.suffix == ".csv":
            records = csv.DictReader(file)
        elif (text := file.read().strip()).startswith("["):
            records = json.loads(text)
        else:
            records = [json.loads(line) for line in text.split("\n") if line.strip()]
        return [_parse_vignette(number, record) for number, record in enumerate(records, 1)]


def _parse_vignette(number: int, record: dict[str, Any]) -> Vignette:
    question, *lines = re.split(r"(?m)^[ \t]*([A-Z])[.)] ", record.get("question") or "")
    options = (
        _parse_json_cell(record.get("options"))
        or {letter: record[letter] for letter in ascii_uppercase if record.get(letter)}
        or dict(zip(lines[::2], map(str.strip, lines[1::2]), strict=True))
    )
    if isinstance(options, list):
        options = dict(zip(ascii_uppercase, options, strict=False))
    sentences = _parse_json_cell(record.get("sentences") or record.get("text") or "")
    if isinstance(sentences, str):
        sentences = split_numbered_sentences(sentences) or split_sentences(sentences)
    if not sentences:
        sentences, question = split_sentences(question), ""
    if sentences and not question:
        *sentences, question = sentences
    if not sentences or not isinstance(options, dict) or len(options) < 2:
        raise SystemExit(f"Case {number} needs `text` or `sentences`, a `question` and `options`.")
    return Vignette(sentences, question.strip(), {letter: str(text) for letter, text in options.items()})


def _parse_json_cell(cell: Any) -> Any:
    return json.loads(cell) if isinstance(cell, str) and cell.startswith(('["', '{"')) else cell


def train_tokenizer(texts: list[str], vocabulary_size: int, template: str | None = CHAT_TEMPLATE) -> Any:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=vocabulary_size,
        special_tokens=_SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    # As in a real vocabulary, an option letter and its leading space are one token.
    letters = "".join(f" {letter}" for letter in ascii_uppercase) * 9 * len(texts)
    tokenizer.train_from_iterator([*texts, letters], trainer)
    tokenizer.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    )


def build_random_model(shape: str, cases: list[Vignette], dtype: str | None) -> LoadedModel:
    architecture, vocabulary_size, hidden_size, mlp_size, layer_count, head_count, key_head_count, is_tied = (
        MODEL_SHAPES[shape]
    )
    config = transformers.AutoConfig.for_model(
        architecture,
        vocab_size=vocabulary_size,
        hidden_size=hidden_size,
        intermediate_size=mlp_size,
        num_hidden_layers=layer_count,
        num_attention_heads=head_count,
        num_key_value_heads=key_head_count,
        tie_word_embeddings=is_tied,
        max_position_embeddings=8192,
        initializer_range=hidden_size**-0.5,
        bos_token_id=0,
        eos_token_id=1,
    )
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else torch.get_default_device()):
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=getattr(torch, dtype or select_default_dtype())
        )
    tokenizer = train_tokenizer([prompts.build_answer_prompt(case) for case in cases], vocabulary_size)
    return LoadedModel(model.eval(), tokenizer, f"random {shape}")

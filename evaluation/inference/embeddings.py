"""Sentence embeddings: mean-pooled, L2-normalized token vectors of a small encoder."""

from collections.abc import Sequence

import numpy as np
import torch
import transformers

from evaluation.inference.model_loader import configure_huggingface, describe_model_load_error
from evaluation.inference.types import JudgeUnavailableError

# The encoder's training length. Longer inputs are truncated.
_MAX_TOKEN_COUNT = 256
_BATCH_SIZE = 32


class SentenceEncoder:
    def __init__(self, name: str) -> None:
        configure_huggingface(name)
        try:
            self.model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32).eval()
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        except Exception as error:
            raise JudgeUnavailableError(f"Cannot load {name}: {describe_model_load_error(error)}") from error
        self.model.to("cuda" if torch.cuda.is_available() else "cpu")

    @torch.inference_mode()
    def _embed_batch(self, texts: list[str]) -> np.ndarray:
        tokens = self.tokenizer(
            texts, padding=True, truncation=True, max_length=_MAX_TOKEN_COUNT, return_tensors="pt"
        ).to(self.model.device)
        summed = (self.model(**tokens).last_hidden_state * tokens["attention_mask"][..., None]).sum(dim=1)
        return torch.nn.functional.normalize(summed, dim=1).cpu().numpy()

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """Return one row for each text. Texts are batched by length to minimize padding."""
        order = np.argsort([len(text) for text in texts], kind="stable")
        batches = (order[start : start + _BATCH_SIZE].tolist() for start in range(0, len(order), _BATCH_SIZE))
        return np.vstack([self._embed_batch([texts[index] for index in batch]) for batch in batches])[np.argsort(order)]

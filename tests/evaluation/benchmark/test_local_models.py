"""The Python API on a local model, by name or already loaded."""

import pandas as pd
import pytest

from tests.support.requirements import require_models_extra

require_models_extra()

import torch  # noqa: E402

import pertinent  # noqa: E402
from tests.evaluation.benchmark.test_model_evaluation import export_and_load  # noqa: E402
from tests.evaluation.inference.tiny_models import CASE, build_tiny_loaded_model  # noqa: E402
from tests.support.factories import add_case  # noqa: E402


def score_case(model, **options):
    arguments = {"sentences": CASE.sentences, "question": CASE.question, "options": CASE.options} | options
    return pertinent.compute_context_scores(model, **arguments)


def get_model_state(model):
    modules = [
        (module.training, set(vars(module)), len(module._forward_hooks), len(module._forward_pre_hooks))
        for module in model.modules()
    ]
    weights = [(weight.dtype, weight.requires_grad, weight.tolist()) for weight in model.parameters()]
    return modules, weights, model.generation_config.to_dict(), model.config._attn_implementation


def test_name_and_loaded_model_give_equal_scores(tmp_path):
    loaded = build_tiny_loaded_model(attention_dropout=0.5)
    for part in (loaded.model, loaded.tokenizer):
        part.save_pretrained(tmp_path / "tiny")
    expected = score_case(tmp_path / "tiny", dtype="float32")
    assert (expected.model, expected.score_method, expected.status) == ("tiny", "log_odds", "ok")
    assert expected.sentences["text"].tolist() == CASE.sentences and expected.sentences["context_score"].abs().max() > 0
    reloaded = type(loaded.model).from_pretrained(tmp_path / "tiny").to(loaded.model.device)
    for scores in (score_case(loaded.model.train(), tokenizer=loaded.tokenizer), score_case(reloaded)):
        pd.testing.assert_frame_equal(scores.sentences, expected.sentences, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_loaded_model_is_unchanged_after_success_and_failure(dtype):
    loaded = build_tiny_loaded_model()
    model = loaded.model.to(dtype).train()
    model.model.layers[0].eval()
    model.generation_config.repetition_penalty = 1.3
    token_ids = torch.tensor([[5, 6, 7]], device=model.device)
    logits, state = model(token_ids).logits, get_model_state(model)
    scores = score_case(model, tokenizer=loaded.tokenizer, masks=8, self_reports=1)
    assert scores.sentences.notna().all(axis=None)
    with pytest.raises(pertinent.InvalidInputError, match="tokens"):
        score_case(model, tokenizer=loaded.tokenizer, sentences=["He smokes. " * 1000])
    assert get_model_state(model) == state
    assert torch.equal(model(token_ids).logits, logits)
    model(token_ids, labels=token_ids).loss.backward()
    assert all(weight.grad is not None for weight in model.parameters())


def test_output_directory_rejects_model_trained_in_memory(study, tmp_path):
    add_case(study)
    release, loaded = export_and_load(study, tmp_path / "release"), build_tiny_loaded_model()
    options = {"tokenizer": loaded.tokenizer, "output_directory": tmp_path / "out", "self_reports": 0}
    for _ in range(2):
        results = pertinent.evaluate_model(release, loaded.model, **options)
        assert results.model_sentences["context_score"].notna().sum() == 3
    loaded.model.lm_head.weight.data *= 1.01
    with pytest.raises(pertinent.InvalidInputError, match="revision"):
        pertinent.evaluate_model(release, loaded.model, **options)


@pytest.mark.parametrize(
    "arguments",
    [{"sentences": "One. Two."}, {"sentences": []}, {"options": ["Gout", "Reflux"]}, {"question": " "}, {"masks": 1}],
    ids=str,
)
def test_invalid_argument_is_rejected_by_name(arguments):
    with pytest.raises(pertinent.InvalidInputError, match=next(iter(arguments))):
        score_case("unused", **arguments)

"""More precision for a bfloat16 model, with the same memory and 16-bit matrix products.

bfloat16 has 8 significant bits: it rounds a logit of 20 to a multiple of 0.125, which hides small effects and makes
options tie. So the logits and the residual stream are float32. Each *branch* (attention or MLP) that is far from
overflowing uses float16, which has 11 bits.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import dropwhile
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from transformers.modeling_layers import GradientCheckpointingLayer

# A 32nd of float16's range. The largest activations are at the first token, and vary little with the text.
_MAX_FLOAT16_ACTIVATION = 2048
_PROBE_TOKEN_IDS = range(11, 43)
# The output layer works in chunks, to bound its temporary tensors.
_INPUT_ROW_BATCH_SIZE, _WEIGHT_ROW_BATCH_SIZE = 1024, 8192


def enable_mixed_precision(model: Any, restore: ExitStack | None = None) -> None:
    """Modify a bfloat16 `model` in place. A change with which the architecture does not run is left out.

    Closing `restore` reverts every change. No branch then uses float16, whose rounding of weights is irreversible.
    """
    if model.dtype != torch.bfloat16 or type(head := model.get_output_embeddings()) is not torch.nn.Linear:
        return
    # accelerate wraps `forward`, to move inputs and offloaded weights.
    name = "_old_forward" if hasattr(head, "_old_forward") else "forward"
    if restore and name in vars(head):
        restore.callback(setattr, head, name, vars(head)[name])
    elif restore:
        restore.callback(delattr, head, name)
    setattr(head, name, partial(_compute_logits, head))
    for allows_float16 in (False,) if restore else (True, False):
        with suppress(RuntimeError, TypeError), ExitStack() as undo:
            _convert_decoder(model, undo, allows_float16=allows_float16)
            if _run_probe(model).isfinite().all():
                (restore or ExitStack()).push(undo.pop_all())
                return


def _convert_decoder(model: Any, undo: ExitStack, *, allows_float16: bool) -> None:
    """Cast the input of each module. Adding a branch's output to the float32 stream keeps float32."""
    all_modules = list(_iter_modules_and_roles(model.get_decoder()))
    # Masks and position biases take the dtype of the embeddings, so a norm before the first layer is left alone.
    modules = [entry for entry in dropwhile(lambda entry: entry[1] != "layer", all_modules) if entry[1] != "rotary"]
    modules += [entry for entry in all_modules if entry[1] == "rotary" and allows_float16]
    branches = [module for module, role in modules if role == "branch"]
    float16_branches = _find_float16_branches(model, branches) if allows_float16 else set()
    for module, role in modules:
        dtype = torch.float32 if role != "branch" else torch.float16 if module in float16_branches else torch.bfloat16
        undo.enter_context(module.register_forward_pre_hook(partial(_cast_inputs, dtype), with_kwargs=True))
        if role == "norm" or module in float16_branches:
            for parameter in module.parameters():
                if parameter.dtype == torch.bfloat16:
                    undo.callback(_cast_parameter, parameter, torch.bfloat16)
                    _cast_parameter(parameter, dtype)


def _iter_modules_and_roles(parent: Any, *, is_layer: bool = False) -> Iterator[tuple[Any, str]]:
    for module in parent.children():
        parameters, has_buffers = list(module.parameters()), bool(list(module.buffers()))
        if isinstance(module, GradientCheckpointingLayer):
            yield module, "layer"
            yield from _iter_modules_and_roles(module, is_layer=True)
        elif parameters and all(parameter.ndim == 1 for parameter in parameters) and not has_buffers:
            yield module, "norm"
        elif is_layer and (parameters or has_buffers):
            yield module, "branch"
        elif type(module).__name__.endswith("RotaryEmbedding"):
            yield module, "rotary"  # Its output has the dtype of its input.
        elif isinstance(module, torch.nn.ModuleList):
            yield from _iter_modules_and_roles(module)


def _find_float16_branches(model: Any, branches: list[Any]) -> set[Any]:
    """Return the branches of plain linear layers whose activations are all small in a probe."""
    peaks: dict[Any, list[Any]] = {branch: [] for branch in branches if all(map(_is_convertible, branch.modules()))}

    def record_peaks(branch: Any, _: Any, inputs: Any, output: Any) -> None:
        peaks[branch] += (tensor.abs().max() for tensor in tree_leaves((inputs, output)))

    with ExitStack() as hooks:
        for branch in peaks:
            for module in branch.modules():
                if isinstance(module, torch.nn.Linear):
                    hooks.enter_context(module.register_forward_hook(partial(record_peaks, branch)))
        _run_probe(model)
    return {branch for branch, values in peaks.items() if values and max(values) < _MAX_FLOAT16_ACTIVATION}


def _is_convertible(module: Any) -> bool:
    """Exclude offloaded and quantized weights, and experts, most of which a probe does not reach."""
    return not isinstance(module, torch.nn.ModuleList) and all(
        parameter.dtype == torch.bfloat16
        and not parameter.is_meta
        and (type(module) is torch.nn.Linear or parameter.ndim == 1 and not list(module.buffers()))
        for parameter in module.parameters(recurse=False)
    )


@torch.inference_mode()
def _run_probe(model: Any) -> Any:
    bos_id = getattr(model.config.get_text_config(), "bos_token_id", None) or 0
    tokens = [[bos_id, *_PROBE_TOKEN_IDS[1:]], [*_PROBE_TOKEN_IDS]]
    return model(input_ids=torch.tensor(tokens, device=model.device)).logits


def _cast_parameter(parameter: Any, dtype: Any) -> None:
    parameter.data = parameter.data.to(dtype)


def _cast_inputs(dtype: Any, _: Any, args: tuple, kwargs: dict[str, Any]) -> tuple[tuple, dict[str, Any]]:
    if args:
        args = (args[0].to(dtype), *args[1:])
    elif "hidden_states" in kwargs:
        kwargs["hidden_states"] = kwargs["hidden_states"].to(dtype)
    if dtype != torch.float32 and isinstance(rotation := kwargs.get("position_embeddings"), tuple):
        kwargs["position_embeddings"] = tuple(tensor.to(dtype) for tensor in rotation)
    return args, kwargs


@torch.no_grad()
def _compute_logits(head: Any, hidden_states: Any) -> Any:
    rows, weight = hidden_states.float().flatten(0, -2), head.weight
    if len(rows) and weight.is_cuda and torch.cuda.get_device_capability(weight.device) >= (8, 0):
        logits = rows.new_empty(len(rows), len(weight))
        for chunk, output in zip(rows.split(_INPUT_ROW_BATCH_SIZE), logits.split(_INPUT_ROW_BATCH_SIZE), strict=True):
            # Two bfloat16 terms hold 16 bits of each value, and use the tensor cores, which accumulate in float32.
            high = chunk.to(weight.dtype)
            terms = torch.mm(torch.cat([high, (chunk - high).to(weight.dtype)]), weight.T, out_dtype=torch.float32)
            torch.add(*terms.chunk(2), out=output)
    else:
        logits = torch.cat([rows @ chunk.float().T for chunk in weight.split(_WEIGHT_ROW_BATCH_SIZE)], dim=1)
    if head.bias is not None:
        logits = logits + head.bias
    return logits.view(*hidden_states.shape[:-1], len(weight))

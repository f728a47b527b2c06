"""`experts_implementation="weft"` for transformers."""

from typing import Any

import torch
from torch import Tensor
from transformers.integrations.moe import ExpertsInterface

from ._formula import GateUp, Term, trace
from ._functions import run_experts
from ._quantized import Scheme, quantize
from ._slow_path import warn_once


def _first_projection(module: Any) -> str:
    return "gate_up_proj" if module.has_gate else "up_proj"


def _activation(module: Any) -> tuple[str | None, bool]:
    """The formula of the module's own activation, and whether gate and up rows alternate."""
    if not module.has_gate:
        return trace(module.act_fn, Term("up")), False
    projected = GateUp()
    formula = trace(module._apply_gate, projected)
    return formula, bool(projected.interleaved)


def _obstacle(module: Any, formula: str | None) -> str | None:
    if formula is None:
        return "its activation cannot be fused"
    if module.has_post_expert_norm:
        return "it normalizes each expert's output"
    return None


def _from_parts(module: Any, hidden: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
    """The layer as two grouped GEMMs, with the module's own code around them."""
    count = module.down_proj.shape[0]
    experts, choices = ids.flatten().sort(stable=True)
    ends = torch.searchsorted(experts, torch.arange(count, dtype=ids.dtype, device=ids.device), right=True)
    skipped = experts >= count
    experts = experts.clamp(max=count - 1)

    def project(rows: Tensor, name: str) -> Tensor:
        matrices = getattr(module, name)
        rows = torch.ops.weft.grouped_mm(rows, matrices if module.is_transposed else matrices.mT, ends)
        return rows + getattr(module, f"{name}_bias")[experts] if module.has_bias else rows

    rows = project(hidden[choices // ids.shape[1]], _first_projection(module))
    rows = project(module._apply_gate(rows) if module.has_gate else module.act_fn(rows), "down_proj")
    if module.has_post_expert_norm:
        rows = module._apply_post_expert_norm(rows, experts)
    rows = rows.masked_fill(skipped[:, None], 0)[choices.argsort()]
    return (torch.unflatten(rows, 0, ids.shape) * weights[..., None]).sum(1)


def experts_forward(module: Any, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
    routed = (hidden_states, top_k_index, top_k_weights)
    first = _first_projection(module)
    formula, interleaved = _activation(module)
    if obstacle := _obstacle(module, formula):
        warn_once(f"{type(module).__name__} runs as separate grouped GEMMs, since {obstacle}.")
        out = _from_parts(module, *routed)
    else:
        out = run_experts(
            routed,
            (getattr(module, first), module.down_proj),
            (getattr(module, f"{first}_bias"), module.down_proj_bias) if module.has_bias else (None, None),
            formula,
            transposed=module.is_transposed,
            interleaved=interleaved,
            fp8=getattr(module, "weft_fp8", False),
        )
    return out.to(hidden_states.dtype)


def fused_experts_of(model: torch.nn.Module, purpose: str) -> list[Any]:
    """All modules of experts, for a `purpose` that only the fused layer serves."""
    found = [module for module in model.modules() if hasattr(module, "has_post_expert_norm")]
    if not found:
        raise ValueError(f"patch: {purpose} needs experts, and {type(model).__name__} has none")
    for module in found:
        if module.config._experts_implementation != "weft":
            raise ValueError(f'patch: {purpose} needs a model with experts_implementation="weft"')
        if obstacle := _obstacle(module, _activation(module)[0]):
            raise ValueError(f"patch: {type(module).__name__} cannot use {purpose}, since {obstacle}")
        if not isinstance(module.down_proj, torch.nn.Parameter):
            raise ValueError(f"patch: {purpose} needs float experts without adapters")
    return found


def quantize_experts(module: Any, scheme: Scheme) -> None:
    """Replaces the module's two parameters by frozen, quantized weights in Weft's own layout."""
    gate_up, down = (getattr(module, name).detach() for name in (_first_projection(module), "down_proj"))
    if module.is_transposed:
        gate_up, down = gate_up.mT, down.mT
    if _activation(module)[1]:
        gate_up = torch.cat([gate_up[:, ::2], gate_up[:, 1::2]], dim=1)
    replacements = {_first_projection(module): quantize(gate_up, scheme), "down_proj": quantize(down, scheme)}
    for name, replacement in replacements.items():
        delattr(module, name)
        setattr(module, name, replacement)


ExpertsInterface.register("weft", experts_forward)

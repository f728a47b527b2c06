"""Times Weft inside PyTorch: the layer of weft_bench's gpu_moe, and transformers' training step."""

import functools
import gc
from collections.abc import Iterator

import torch
from gpu_moe import MoeLayer
from gpu_training import time_steps, transformers_model
from gpu_workloads import MOE_SHAPES, Row, milliseconds, normal, speed
from torch.nn import functional


def _weft_layer(layer: MoeLayer, x: torch.Tensor) -> torch.Tensor:
    # Only these commands need weft_torch.
    import weft_torch

    weights, ids = weft_torch.route(functional.linear(x, layer.router), layer.top_k, renormalize=True)
    return weft_torch.experts(x, ids, weights, layer.gate_up, layer.down)


def _both_passes(layer: MoeLayer, x: torch.Tensor, dout: torch.Tensor) -> None:
    torch.autograd.grad(_weft_layer(layer, x), [x, *layer.parameters()], dout)


def moe() -> Iterator[Row]:
    for name, shape in MOE_SHAPES.items():
        layer = MoeLayer(shape)
        x, dout = normal(shape.tokens, shape.hidden).requires_grad_(), normal(shape.tokens, shape.hidden)
        with torch.no_grad():
            # A token whose scores tie in bf16 may choose other experts, so this takes the median token.
            expected = layer(x).float()
            error = ((_weft_layer(layer, x) - expected).norm(dim=1) / expected.norm(dim=1)).median().item()
        if not error < 2**-5:
            raise RuntimeError(f"weft_torch's layer differs from PyTorch's by {error} on {name}")
        ms = milliseconds(functools.partial(_both_passes, layer, x, dout))
        row: Row = {"work": "moe", "shape": name, "peer": "weft_torch"}
        yield row | speed(ms, 9 * shape.projection_flops)


def _train(peer: str, experts: str, attention: str, patches: bool) -> Row:
    import weft_torch

    torch.manual_seed(0)
    model = transformers_model(experts, attention)
    if patches:
        weft_torch.patch(model)
    losses = []

    def loss_of(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        loss = model(inputs, labels=targets, shift_labels=targets.contiguous()).loss
        losses.append(loss.detach())
        return loss

    return time_steps(peer, model, loss_of) | {"last_loss": losses[-1].item()}


def train() -> Iterator[Row]:
    """The three runs have the same weights and tokens, so their losses need to agree."""
    rows: list[Row] = []
    for run in [
        ("transformers", "grouped_mm", "sdpa", False),
        ("transformers-weft-experts", "weft", "sdpa", False),
        ("transformers-weft", "weft", "weft", True),
    ]:
        rows.append(_train(*run))
        gc.collect()
        own, first = rows[-1], rows[0]
        if not abs(float(own["last_loss"]) / float(first["last_loss"]) - 1) < 2**-8:
            raise RuntimeError(f"the losses differ: {own} and {first}")
        speed_up = float(first["ms"]) / float(own["ms"])
        yield own | {"speed_up": speed_up, "memory_share": float(own["peak_gib"]) / float(first["peak_gib"])}

"""Times the optimizers on their own."""

from collections.abc import Iterator
from functools import partial

import torch
from gpu_workloads import DEVICE, Row, milliseconds, normal


def orthogonalize(stack: torch.Tensor) -> torch.Tensor:
    x = stack.mT if stack.shape[1] > stack.shape[2] else stack
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x


def newton_schulz() -> Iterator[Row]:
    for shape in [(32, 1024, 1024), (32, 1024, 512), (1, 4096, 4096)]:
        ms = milliseconds(partial(orthogonalize, normal(*shape)))
        yield {"work": "newton_schulz", "shape": "x".join(map(str, shape)), "peer": "torch", "ms": ms}


def clip_and_step(optimizer: torch.optim.Optimizer) -> None:
    torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], 1.0, foreach=True)
    optimizer.step()


def adamw() -> Iterator[Row]:
    """On f32 parameters, so without the rounded copy that Weft also writes."""
    for count, size in [(400, 16384), (200, 4 << 20)]:
        parameters = [torch.zeros(size, device=DEVICE, requires_grad=True) for _ in range(count)]
        for parameter in parameters:
            parameter.grad = torch.randn_like(parameter)
        ms = milliseconds(partial(clip_and_step, torch.optim.AdamW(parameters, lr=1e-4, fused=True)))
        yield {"work": "adamw", "shape": f"{count}x{size}", "peer": "torch-fused", "ms": ms}

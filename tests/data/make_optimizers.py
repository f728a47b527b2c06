#!/usr/bin/env python3
"""Makes optimizers.safetensors: what PyTorch's optimizers, clipping and schedules give.

    tests/data/make_optimizers.py tests/data/optimizers.safetensors

SHAPE.start, SHAPE.gradients   weights that bf16 holds exactly, and the gradients of four steps
SHAPE.RULE                     how far those steps move the weights
rates.SCHEDULE                 the first eight learning rates
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import safetensors.torch
import torch
from torch.optim import Adam, AdamW, Muon, lr_scheduler

RATE = 0.125
ADAM = {"betas": (0.75, 0.5), "eps": 0.0625, "weight_decay": 0.25}


def movement(
    start: torch.Tensor,
    gradients: torch.Tensor,
    make: Callable[..., torch.optim.Optimizer],
    clip: Callable[[torch.Tensor], Any] | None = None,
    cautious_decay: float = 0,
) -> torch.Tensor:
    weights = torch.nn.Parameter(start.double())
    optimizer = make([weights], lr=RATE)
    for gradient in gradients:
        weights.grad = gradient.double()
        if clip:
            clip(weights)
        before = weights.data.clone()
        optimizer.step()
        if cautious_decay:  # PyTorch has none.
            agree = (before >= 0) == (optimizer.state[weights]["exp_avg"] >= 0)
            weights.data -= RATE * cautious_decay * before * agree
    return (weights.data - start).float()


def adam_cases(run: Callable[..., torch.Tensor]) -> dict[str, torch.Tensor]:
    adamw = partial(AdamW, **ADAM)
    return {
        "adam": run(partial(Adam, **ADAM)),
        "adam_defaults": run(Adam),
        "adamw": run(adamw),
        "adamw_defaults": run(partial(AdamW, weight_decay=1e-4)),
        "amsgrad": run(partial(adamw, amsgrad=True)),
        "cautious": run(partial(adamw, weight_decay=0), cautious_decay=0.25),
        "by_value": run(adamw, clip=partial(torch.nn.utils.clip_grad_value_, clip_value=0.5)),
        "by_norm": run(adamw, clip=partial(torch.nn.utils.clip_grad_norm_, max_norm=3)),
    }


def muon_cases(run: Callable[..., torch.Tensor]) -> dict[str, torch.Tensor]:
    other = partial(Muon, weight_decay=0, momentum=0.5, nesterov=False, adjust_lr_fn="match_rms_adamw")
    # PyTorch's Muon always iterates in bf16, whose rounding would hide small faults.
    with mock.patch("torch.bfloat16", torch.float64):
        return {"muon": run(partial(Muon, weight_decay=0.25)), "muon_other": run(other)}


def rates(*makers: Callable[..., lr_scheduler.LRScheduler]) -> torch.Tensor:
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=2)
    scheduler = lr_scheduler.ChainedScheduler([make(optimizer) for make in makers])
    found = []
    for _ in range(8):
        found.append(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()
    return torch.tensor(found)


def main() -> None:
    torch.manual_seed(0)
    exponential = partial(lr_scheduler.ExponentialLR, gamma=0.75)
    stepped = partial(lr_scheduler.StepLR, step_size=3, gamma=0.5)
    tensors = {
        "rates.linear": rates(partial(lr_scheduler.LinearLR, start_factor=1, end_factor=0.25, total_iters=5)),
        "rates.cosine": rates(partial(lr_scheduler.CosineAnnealingLR, T_max=7, eta_min=0.5)),
        "rates.exponential": rates(exponential),
        "rates.stepped": rates(stepped),
        "rates.product": rates(exponential, stepped),
    }
    for name, shape in {"wide": (6, 10), "tall": (10, 6)}.items():
        start = torch.randn(shape).bfloat16().float()
        # They shrink, so that AMSGrad's maximum matters and only some steps are clipped.
        gradients = torch.randn(4, *shape) * torch.tensor([1, 2, 0.25, 0.125]).view(4, 1, 1)
        run = partial(movement, start, gradients)
        cases = {"start": start, "gradients": gradients, **muon_cases(run)}
        if name == "wide":
            cases |= adam_cases(run)
        tensors |= {f"{name}.{case}": tensor for case, tensor in cases.items()}
    safetensors.torch.save_file(tensors, sys.argv[1])


if __name__ == "__main__":
    main()

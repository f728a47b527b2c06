"""A dropless MoE layer on the grouped GEMM of PyTorch, which never waits for the host."""

from typing import Any

import torch
from gpu_workloads import MoeShape, weight
from torch.nn import functional


class Shuffle(torch.autograd.Function):
    """Repeats each row `repeats` times and permutes the result.

    Given the permutation's inverse, backward is a gather too. PyTorch's own would be a slow scatter-add.
    """

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, sources: torch.Tensor, inverse: torch.Tensor, repeats: int) -> Any:
        ctx.repeats = repeats
        ctx.save_for_backward(inverse)
        return x[sources // repeats]

    @staticmethod
    def backward(ctx: Any, drows: torch.Tensor) -> Any:
        by_token = drows[ctx.saved_tensors[0]].unflatten(0, (-1, ctx.repeats))
        return by_token.sum(dim=1), None, None, None


def group_ends(sorted_ids: torch.Tensor, experts: int) -> torch.Tensor:
    every_id = torch.arange(experts, device=sorted_ids.device)
    return torch.searchsorted(sorted_ids, every_id, right=True).to(torch.int32)


class MoeLayer(torch.nn.Module):
    def __init__(self, shape: MoeShape) -> None:
        super().__init__()
        self.experts = shape.experts
        self.top_k = shape.top_k
        self.router = weight(shape.experts, shape.hidden)
        self.gate_up = weight(shape.experts, 2 * shape.inner, shape.hidden)
        self.down = weight(shape.experts, shape.hidden, shape.inner)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        probabilities = torch.softmax(functional.linear(x, self.router).float(), dim=1)
        top, ids = torch.topk(probabilities, self.top_k, dim=1)
        routing = top / top.sum(dim=1, keepdim=True)

        row_experts, row_choices = torch.sort(ids.flatten(), stable=True)
        ends = group_ends(row_experts, self.experts)
        every_row = torch.arange(ids.numel(), device=x.device)
        choice_rows = torch.empty_like(every_row).scatter_(0, row_choices, every_row)

        rows = Shuffle.apply(x, row_choices, choice_rows, self.top_k)
        gate, up = torch._grouped_mm(rows, self.gate_up.mT, ends).chunk(2, dim=1)
        results = torch._grouped_mm(functional.silu(gate) * up, self.down.mT, ends)
        by_token = Shuffle.apply(results, choice_rows, row_choices, 1).unflatten(0, (-1, self.top_k))
        return (by_token.float() * routing.unsqueeze(2)).sum(dim=1).to(x.dtype)

"""Calls of every operator, each beside the same computation in plain PyTorch."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

import weft_torch

TOKENS, HIDDEN, INNER, EXPERTS = 37, 128, 128, 4
Shapes = list[tuple[int, ...]]


class Case(NamedTuple):
    """Both functions take tensors of the `shapes`, and have a gradient by each."""

    weft: Callable[..., Tensor]
    reference: Callable[..., Tensor]
    shapes: Shapes

    def inputs(self, dtype: torch.dtype = torch.float32) -> list[Tensor]:
        # Weights of three dimensions are scaled so that sums over them stay near 1.
        deviations = [0.1 if shape[0] == EXPERTS and len(shape) == 3 else 1 for shape in self.shapes]
        pairs = zip(self.shapes, deviations, strict=True)
        return [(deviation * torch.randn(shape)).to(dtype).requires_grad_() for shape, deviation in pairs]


def swiglu(gate: Any, up: Any) -> Any:
    return functional.silu(gate) * up


def in_e4m3(x: Tensor, rows: int) -> Tensor:
    """Rounds as block-scaled FP8 does, in blocks of `rows` × 128. The gradient passes straight through."""
    blocks = x.detach().float().unflatten(-1, (-1, 128)).unflatten(-3, (-1, rows))
    scales = blocks.abs().amax((-3, -1), keepdim=True) / 448
    rounded = (blocks / scales).to(torch.float8_e4m3fn).float() * scales
    return x + (rounded.view(x.shape) - x.detach())


def plain_experts(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    gate_up: Tensor,
    down: Tensor,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activation: Callable[..., Tensor] = swiglu,
    fp8: bool = False,
) -> Tensor:
    """Runs every expert on every token."""

    def project(rows: Tensor, matrices: Tensor) -> Tensor:
        return in_e4m3(rows, 1) @ in_e4m3(matrices, 128).mT if fp8 else rows @ matrices.mT

    rows = project(x, gate_up) + (0 if gate_up_bias is None else gate_up_bias[:, None])
    rows = project(activation(*rows.split(down.shape[2], dim=2)), down)
    rows = rows + (0 if down_bias is None else down_bias[:, None])
    shares = ((ids == torch.arange(len(down))[:, None, None]) * weights).sum(2)
    return (shares[..., None] * rows).sum(0)


def choices() -> Tensor:
    """Expert 2 gets no token, and some ids name no expert."""
    return torch.tensor([0, 1, 3, 0, EXPERTS, 3, -1, 1, 99])[torch.randint(9, (TOKENS, 2))]


ROUTED: Shapes = [(TOKENS, HIDDEN), (TOKENS, 2)]
GATED: Shapes = [(EXPERTS, 2 * INNER, HIDDEN), (EXPERTS, HIDDEN, INNER)]
BIASES: Shapes = [(EXPERTS, 2 * INNER), (EXPERTS, HIDDEN)]


def experts(shapes: Shapes, **options: Any) -> Case:
    ids = choices()

    def call(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
        def run(x: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, *biases: Tensor) -> Tensor:
            named = dict(zip(["gate_up_bias", "down_bias"][: len(biases)], biases, strict=True))
            return function(x, ids, weights, gate_up, down, **named, **options)

        return run

    return Case(call(weft_torch.experts), call(plain_experts), ROUTED + shapes)


def quantized_experts(scheme: Any) -> Case:
    ids = choices()
    gate_up, down = (weft_torch.quantize(0.1 * torch.randn(shape), scheme) for shape in GATED)
    return Case(
        lambda x, weights, bias: weft_torch.experts(x, ids, weights, gate_up, down, gate_up_bias=bias),
        lambda x, weights, bias: plain_experts(
            x, ids, weights, gate_up.dequantize().double(), down.dequantize().double(), bias
        ),
        ROUTED + BIASES[:1],
    )


def route() -> Case:
    bias = torch.randn(8) / 4

    def reference(logits: Tensor) -> Tensor:
        chosen = logits.sigmoid().gather(1, (logits.sigmoid() + bias).topk(3).indices)
        return 2.5 * chosen / chosen.sum(1, keepdim=True)

    def weft(logits: Tensor) -> Tensor:
        return weft_torch.route(logits, 3, score="sigmoid", renormalize=True, scale=2.5, bias=bias)[0]

    return Case(weft, reference, [(TOKENS, 8)])


def grouped_mm() -> Case:
    ends = [5, 5, 21, 33]
    offsets = torch.tensor(ends)

    def reference(x: Tensor, w: Tensor) -> Tensor:
        parts = [rows @ matrix for rows, matrix in zip(x.tensor_split(ends), w, strict=False)]
        return functional.pad(torch.cat(parts), (0, 0, 0, TOKENS - ends[-1]))

    return Case(
        lambda x, w: weft_torch.grouped_mm(x, w, offsets), reference, [(TOKENS, 48), (EXPERTS, 48, 72)]
    )


BOUNDARIES = [0, 1, 1, 12, 90]


def attention(window: int | None, sinks: bool) -> Case:
    cu_seqlens, tokens = torch.tensor(BOUNDARIES, dtype=torch.int32), BOUNDARIES[-1]

    def reference(q: Tensor, k: Tensor, v: Tensor, *sinks: Tensor) -> Tensor:
        sequence = torch.bucketize(torch.arange(tokens), cu_seqlens, right=True)
        lead = torch.arange(tokens)[:, None] - torch.arange(tokens)
        seen = (sequence[:, None] == sequence) & (lead >= 0) & (lead < (window or tokens))
        scores = torch.einsum("qhd,khd->hqk", q, k.repeat_interleave(2, 1)) / q.shape[2] ** 0.5
        columns = [scores.where(seen, -torch.inf), *(s[:, None, None].expand(-1, tokens, 1) for s in sinks)]
        weights = torch.cat(columns, 2).softmax(2)[..., :tokens]
        return torch.einsum("hqk,khd->qhd", weights, v.repeat_interleave(2, 1))

    def weft(q: Tensor, k: Tensor, v: Tensor, sinks: Tensor | None = None) -> Tensor:
        return weft_torch.attention(q, k, v, cu_seqlens, window=window, sinks=sinks)

    heads: Shapes = [(tokens, 4, 32), (tokens, 2, 32), (tokens, 2, 16)]
    return Case(weft, reference, [*heads, (4,)] if sinks else heads)


def gated_delta_rule() -> Case:
    cu_seqlens, tokens = torch.tensor(BOUNDARIES), BOUNDARIES[-1]

    def reference(q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
        q, k = (x * (x.square().sum(2, keepdim=True) + 1e-6).rsqrt() for x in (q, k))
        rows = []
        for begin, end in itertools.pairwise(BOUNDARIES):
            state = v.new_zeros(2, 32, 16)
            for t in range(begin, end):
                state = state * decay[t].sigmoid()[:, None, None]
                update = beta[t].sigmoid()[:, None] * (v[t] - k[t, 0] @ state)
                state = state + k[t, 0][:, None] * update[:, None]
                rows.append(q[t, 0] @ state / 32**0.5)
        return torch.stack(rows)

    def weft(q: Tensor, k: Tensor, v: Tensor, decay: Tensor, beta: Tensor) -> Tensor:
        gates = functional.logsigmoid(decay), beta.sigmoid()
        return weft_torch.gated_delta_rule(q, k, v, *gates, cu_seqlens, normalize_qk=True)

    return Case(
        weft, reference, [(tokens, 1, 32), (tokens, 1, 32), (tokens, 2, 16), (tokens, 2), (tokens, 2)]
    )


def rms_norm() -> Case:
    return Case(
        weft_torch.rms_norm,
        lambda x, weight: functional.rms_norm(x, (72,), weight, 1e-6),
        [(3, 5, 72), (72,)],
    )


def linear_cross_entropy(soft_cap: float | None) -> Case:
    labels = torch.randint(101, (TOKENS,)).index_fill(0, torch.tensor([0, 7]), -100)

    def reference(hidden: Tensor, weight: Tensor) -> Tensor:
        logits = hidden / 4 @ weight.T
        logits = logits if soft_cap is None else soft_cap * (logits / soft_cap).tanh()
        return functional.cross_entropy(logits, labels, label_smoothing=0.1)

    def weft(hidden: Tensor, weight: Tensor) -> Tensor:
        return weft_torch.linear_cross_entropy(
            hidden / 4, weight, labels, label_smoothing=0.1, soft_cap=soft_cap
        )

    return Case(weft, reference, [(TOKENS, 48), (101, 48)])


# One for each operator.
OPERATORS: dict[str, Callable[[], Case]] = {
    "experts": lambda: experts(GATED + BIASES),
    "quantized_experts": lambda: quantized_experts("nf4"),
    "route": route,
    "grouped_mm": grouped_mm,
    "attention": lambda: attention(window=20, sinks=True),
    "gated_delta_rule": gated_delta_rule,
    "rms_norm": rms_norm,
    "linear_cross_entropy": lambda: linear_cross_entropy(soft_cap=3.0),
}

VARIANTS: dict[str, Callable[[], Case]] = {
    "geglu": lambda: experts(
        GATED, activation=lambda gate, up: functional.gelu(gate, approximate="tanh") * up
    ),
    "clamped": lambda: experts(GATED, activation=lambda gate, up: gate.clamp(max=0.5).tanh() * (1 - up)),
    "no_gate": lambda: experts([(EXPERTS, INNER, HIDDEN), GATED[1]], activation=lambda up: up.relu() ** 2),
    "awq": lambda: quantized_experts("awq"),
    "plain_attention": lambda: attention(window=None, sinks=False),
    "plain_loss": lambda: linear_cross_entropy(soft_cap=None),
}

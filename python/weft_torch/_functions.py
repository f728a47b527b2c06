"""The operators as Python functions, with defaults and without the results that only backward needs."""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from . import _operators  # noqa: F401  Importing it registers torch.ops.weft.
from ._formula import SWIGLU, Term, trace
from ._quantized import QuantizedWeights


def experts(
    x: Tensor,
    ids: Tensor,
    weights: Tensor,
    gate_up: Tensor | QuantizedWeights,
    down: Tensor | QuantizedWeights,
    *,
    gate_up_bias: Tensor | None = None,
    down_bias: Tensor | None = None,
    activation: Callable[..., Any] | None = None,
    fp8: bool = False,
) -> Tensor:
    """The expert layer: out[t] = Σ_j weights[t, j] · expert ids[t, j] of x[t].

    `x` is [tokens, hidden], and `ids` and `weights` are [tokens, top_k]. An id of no expert is skipped.
    `down` is [experts, hidden, inner]. `gate_up` is [experts, 2·inner, hidden] with the gate's rows first, or
    [experts, inner, hidden] for experts without a gate. A bias is [experts, its projection's outputs].

    `activation(gate, up)`, or `activation(up)` without a gate, is compiled into the GEMMs. By default it is
    SwiGLU. With `fp8`, float weights are multiplied in block-scaled FP8.
    """
    formula: str | None = SWIGLU
    if activation is not None:
        inputs = [Term("up")] if gate_up.shape[1] == down.shape[-1] else [Term("gate"), Term("up")]
        formula = trace(activation, *inputs)
        if formula is None:
            activation(*inputs)  # Its own error names the cause.
            raise TypeError("experts: the activation needs to return a function of its inputs")
    return run_experts((x, ids, weights), (gate_up, down), (gate_up_bias, down_bias), formula, fp8=fp8)


def run_experts(
    routed: tuple[Tensor, Tensor, Tensor],
    projections: tuple[Tensor | QuantizedWeights, Tensor | QuantizedWeights],
    biases: tuple[Tensor | None, Tensor | None],
    formula: str | None,
    *,
    transposed: bool = False,
    interleaved: bool = False,
    fp8: bool = False,
) -> Tensor:
    """`experts` on weights as a module stores them. Quantized ones always have Weft's own layout."""
    (gate_up, down), (bias, down_bias) = projections, biases
    if interleaved and bias is not None:
        bias = torch.unflatten(bias, 1, (-1, 2)).mT.flatten(1)
    if isinstance(gate_up, Tensor) and isinstance(down, Tensor):
        out = torch.ops.weft.experts(*routed, gate_up, down, bias, formula, transposed, interleaved, fp8)[0]
    elif isinstance(gate_up, Tensor) or isinstance(down, Tensor) or gate_up.scheme != down.scheme:
        raise TypeError("experts: gate_up and down need to be both floats, or both quantized by one scheme")
    elif fp8:
        raise ValueError("experts: fp8 needs float weights")
    else:
        operands = (*gate_up._operands(), *down._operands(), down.scheme)
        out = torch.ops.weft.quantized_experts(*routed, *operands, bias, formula)[0]
    if down_bias is None:
        return out

    # That bias adds a dense product: each token's weight for each expert, times the experts' biases.
    _, ids, weights = routed
    count, width = down.shape[0], out.shape[1]
    if down_bias.shape != (count, width):
        raise ValueError(f"experts: down_bias has shape {list(down_bias.shape)}, needs {[count, width]}")
    columns = ids.long().where((ids >= 0) & (ids < count), count)
    spread = weights.new_zeros(ids.shape[0], count + 1).scatter_add(1, columns, weights)[:, :count]
    return torch.addmm(out, spread.to(out.dtype), down_bias.to(out.dtype))


def route(
    logits: Tensor,
    top_k: int,
    *,
    score: Literal["softmax", "sigmoid", "sqrt_softplus"] = "softmax",
    renormalize: bool = False,
    scale: float = 1.0,
    bias: Tensor | None = None,
    groups: int = 1,
    top_groups: int = 1,
    top_two: bool = False,
) -> tuple[Tensor, Tensor]:
    """Chooses experts by `logits` [tokens, experts]. Returns f32 weights and int32 ids, the best first.

    A weight is `scale` times the expert's score, which `renormalize` first divides by the chosen scores' sum.
    `bias` [experts] is added to the scores that choose, and never to a weight. With `groups`, a token chooses
    within its best `top_groups` groups. A group counts as its best expert, or with `top_two` as its best two.
    """
    return torch.ops.weft.route(logits, bias, top_k, score, renormalize, scale, groups, top_groups, top_two)


def _check_offsets(name: str, offsets: Tensor, rows: int, covers: bool) -> None:
    """On a GPU this would have to wait, so there the kernels only keep the offsets in order and in range."""
    if not offsets.is_cpu or offsets.dim() != 1 or torch.compiler.is_compiling():
        return
    values = offsets.tolist()
    if values != sorted(values) or not all(0 <= value <= rows for value in values):
        raise ValueError(f"{name} needs to stay from 0 to {rows} and never to fall, and is {offsets}")
    if covers and values[:1] + values[-1:] != [0, rows]:
        raise ValueError(f"{name} needs to run from 0 to {rows}, and is {offsets}")


def grouped_mm(x: Tensor, w: Tensor, offsets: Tensor) -> Tensor:
    """Multiplies each group of the rows of `x` [rows, k] by its own matrix of `w` [groups, k, n].

    Group g ends before row offsets[g], as in `torch.nn.functional.grouped_mm`. Later rows give zeros.
    """
    _check_offsets("grouped_mm: offsets", offsets, x.shape[0], covers=False)
    return torch.ops.weft.grouped_mm(x, w, offsets)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens: Tensor,
    *,
    scale: float | None = None,
    window: int | None = None,
    sinks: Tensor | None = None,
    max_seqlen: int | None = None,
) -> Tensor:
    """Causal attention within each of the packed sequences [cu_seqlens[i], cu_seqlens[i + 1]).

    `q` is [tokens, heads, d], `k` is [tokens, kv_heads, d] and `v` is [tokens, kv_heads, dv]. `scale` is 1/√d
    by default. With `window`, a token sees that many, itself included. `sinks` [heads] are logits
    that join each softmax and have no value. `max_seqlen` only guides the autotuner.
    """
    _check_offsets("attention: cu_seqlens", cu_seqlens, q.shape[0], covers=True)
    if window is not None and window < 1:
        raise ValueError(f"attention: window is {window}, needs to be at least 1")
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    return torch.ops.weft.attention(q, k, v, sinks, cu_seqlens, max_seqlen or q.shape[0], scale, window or 0)[
        0
    ]


def gated_delta_rule(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    log_decay: Tensor,
    beta: Tensor,
    cu_seqlens: Tensor,
    *,
    scale: float | None = None,
    normalize_qk: bool = False,
) -> Tensor:
    """The gated delta rule within each packed sequence, from a state of zeros.

    For each token: S = exp(log_decay)·S, then S += beta·k·(v − Sᵀk)ᵀ, and the result is scale·Sᵀq. `q` and
    `k` are [tokens, key_heads, dk], `v` is [tokens, heads, dv], and the two gates are [tokens, heads].
    `scale` is 1/√dk by default. `normalize_qk` first divides q and k by their L2 norms.
    """
    _check_offsets("gated_delta_rule: cu_seqlens", cu_seqlens, q.shape[0], covers=True)
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    return torch.ops.weft.gated_delta_rule(q, k, v, log_decay, beta, cu_seqlens, scale, normalize_qk)


def rms_norm(x: Tensor, weight: Tensor, eps: float = 1e-6) -> Tensor:
    """weight · x / √(mean(x²) + eps) over the last dimension, computed in f32 and rounded to x's dtype."""
    return torch.ops.weft.rms_norm(x, weight, eps)


def linear_cross_entropy(
    hidden: Tensor,
    weight: Tensor,
    labels: Tensor,
    *,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    soft_cap: float | None = None,
    reduction: Literal["mean", "sum"] = "mean",
) -> Tensor:
    """The f32 cross entropy of the logits hidden·weightᵀ, which exist only a chunk of rows at a time.

    `hidden` is [..., width], `weight` is [vocabulary, width], and `labels` [...] are already shifted. A label
    outside the vocabulary, other than `ignore_index`, makes the loss NaN. With `soft_cap`, a logit z counts
    as soft_cap·tanh(z / soft_cap).
    """
    if reduction not in ("mean", "sum"):
        raise ValueError(f"linear_cross_entropy: reduction is {reduction!r}, needs to be 'mean' or 'sum'")
    if labels.shape != hidden.shape[:-1]:
        raise ValueError(
            f"linear_cross_entropy: labels has shape {list(labels.shape)}, needs {list(hidden.shape[:-1])}"
        )
    prepares = [torch.is_grad_enabled() and tensor.requires_grad for tensor in (hidden, weight)]
    rows = hidden.unsqueeze(0).flatten(0, -2)
    total = torch.ops.weft.linear_cross_entropy(
        rows, weight, labels.flatten(), ignore_index, label_smoothing, soft_cap or 0.0, prepares
    )[0]
    return total if reduction == "sum" else total / (labels != ignore_index).sum()

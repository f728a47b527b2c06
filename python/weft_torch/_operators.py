"""The operators of `torch.ops.weft`. Every result is contiguous, and shares memory with nothing else."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _native
from ._registration import Registered

_LIBRARY = torch.library.Library("weft", "DEF")
_NATIVE = _native.built_in()

Fake = Callable[..., Any]


def _define(
    name: str,
    parameters: str,
    results: str,
    *,
    gradients: Sequence[str],
    keeps: Mapping[int, str] | None = None,
    autocast: Sequence[str] = (),
) -> Callable[[Fake], Fake]:
    """Decorates a fake implementation, to register the operator and `<name>_backward`.

    `gradients` are the differentiable parameters. `keeps` declares, by their places, the results that the
    backward operator takes.
    """

    def register(fake: Fake) -> Fake:
        forward = Registered(_LIBRARY, f"{name}({parameters}) -> {results}", _NATIVE[name], fake)
        kept = keeps or {}
        places = [1 + len(kept) + place for place in forward.places(gradients)]

        def fake_backward(*arguments: Any) -> Any:
            made = tuple(
                arguments[place].new_empty(arguments[place].shape) if wanted else None
                for place, wanted in zip(places, arguments[-1], strict=True)
            )
            return made if len(made) > 1 else made[0]

        takes = ", ".join(["Tensor dout", *kept.values(), parameters, "bool[] wanted"])
        gives = ", ".join("Tensor?" for _ in gradients)
        schema = f"{name}_backward({takes}) -> ({gives})"
        backward = Registered(_LIBRARY, schema, _NATIVE[f"{name}_backward"], fake_backward)
        forward.differentiate(backward.op, gradients, list(kept))
        if autocast:
            forward.cast_under_autocast(autocast)
        return fake

    return register


@_define(
    "experts",
    "Tensor x, Tensor ids, Tensor weights, Tensor gate_up, Tensor down, Tensor? gate_up_bias, "
    "str activation, bool transposed, bool interleaved, bool fp8",
    "(Tensor, Tensor)",
    gradients=("x", "weights", "gate_up", "down", "gate_up_bias"),
    keeps={1: "Tensor preactivations"},
    autocast=("x", "gate_up", "down"),
)
def _experts(x: Tensor, ids: Tensor, weights: Tensor, gate_up: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    *_, transposed, _interleaved, _fp8 = rest
    return x.new_empty(x.shape), x.new_empty(ids.numel(), gate_up.shape[2 if transposed else 1])


@_define(
    "quantized_experts",
    "Tensor x, Tensor ids, Tensor weights, Tensor[] gate_up, int[] gate_up_sizes, "
    "Tensor[] down, int[] down_sizes, str scheme, Tensor? gate_up_bias, str activation",
    "(Tensor, Tensor)",
    gradients=("x", "weights", "gate_up_bias"),
    keeps={1: "Tensor preactivations"},
    autocast=("x",),
)
def _quantized_experts(
    x: Tensor, ids: Tensor, weights: Tensor, gate_up: list[Tensor], gate_up_sizes: list[int], *_: Any
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), x.new_empty(ids.numel(), gate_up_sizes[1])


@_define(
    "route",
    "Tensor logits, Tensor? bias, int top_k, str score, bool renormalize, float scale, "
    "int groups, int top_groups, bool top_two",
    "(Tensor, Tensor)",
    gradients=("logits",),
    keeps={1: "Tensor ids"},
)
def _route(logits: Tensor, bias: Tensor | None, top_k: int, *_: Any) -> tuple[Tensor, Tensor]:
    shape = (logits.shape[0], top_k)
    return logits.new_empty(shape, dtype=torch.float32), logits.new_empty(shape, dtype=torch.int32)


@_define(
    "grouped_mm", "Tensor x, Tensor w, Tensor offsets", "Tensor", gradients=("x", "w"), autocast=("x", "w")
)
def _grouped_mm(x: Tensor, w: Tensor, offsets: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], w.shape[2])


@_define(
    "attention",
    "Tensor q, Tensor k, Tensor v, Tensor? sinks, Tensor cu_seqlens, SymInt max_seqlen, "
    "float scale, int window",
    "(Tensor, Tensor)",
    gradients=("q", "k", "v", "sinks"),
    keeps={0: "Tensor out", 1: "Tensor lse"},
    autocast=("q", "k", "v"),
)
def _attention(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    tokens, heads = q.shape[:2]
    return q.new_empty(tokens, heads, v.shape[2]), q.new_empty(heads, tokens, dtype=torch.float32)


@_define(
    "gated_delta_rule",
    "Tensor q, Tensor k, Tensor v, Tensor log_decay, Tensor beta, Tensor cu_seqlens, "
    "float scale, bool normalize_qk",
    "Tensor",
    gradients=("q", "k", "v", "log_decay", "beta"),
    autocast=("q", "k", "v"),
)
def _gated_delta_rule(q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
    return v.new_empty(v.shape)


@_define("rms_norm", "Tensor x, Tensor weight, float eps", "Tensor", gradients=("x", "weight"))
def _rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x.new_empty(x.shape)


@_define(
    "linear_cross_entropy",
    "Tensor hidden, Tensor weight, Tensor labels, int ignore_index, float label_smoothing, "
    "float soft_cap, bool[] prepares",
    "(Tensor, Tensor?, Tensor?)",
    gradients=("hidden", "weight"),
    keeps={1: "Tensor? dhidden", 2: "Tensor? dweight"},
    autocast=("hidden", "weight"),
)
def _linear_cross_entropy(
    hidden: Tensor, weight: Tensor, *rest: Any
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    for_hidden, for_weight = rest[-1]
    return (
        hidden.new_empty((), dtype=torch.float32),
        hidden.new_empty(hidden.shape) if for_hidden else None,
        weight.new_empty(weight.shape, dtype=torch.float32) if for_weight else None,
    )


# It serves `patch` alone, which gives it its gradient.
ROPE = Registered(
    _LIBRARY,
    "rope(Tensor q, Tensor k, Tensor cos, Tensor sin, int pairs, bool transposed) -> (Tensor, Tensor)",
    _NATIVE["rope"],
    lambda q, k, *_: (q.new_empty(q.shape), k.new_empty(k.shape)),
).op

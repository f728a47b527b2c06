"""Gives a model's attention one operator for RoPE, where eager code launches about 30 kernels in both passes.

An attention module calls the function `apply_rotary_pos_emb` of its model's file. Weft wraps that function.
The wrapper takes over only inside a patched module, so other models are not affected, and only where the
model's function turns a sample as the kernel does.
"""

import functools
import sys
import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ._operators import ROPE
from ._replace import replace_forward

_FUNCTION = "apply_rotary_pos_emb"
_inside = threading.local()
_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def _rotate(ctx: Any, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, pairs: int, transposed: bool) -> Any:
    ctx.save_for_backward(cos, sin)
    ctx.pairs, ctx.transposed = pairs, transposed
    return ROPE(q, k, cos, sin, pairs, transposed)


def _rotate_back(ctx: Any, dq: Tensor, dk: Tensor) -> Any:
    return *_Rope.apply(dq, dk, *ctx.saved_tensors, ctx.pairs, not ctx.transposed), None, None, None, None


_members = {"forward": staticmethod(_rotate), "backward": staticmethod(_rotate_back)}
_Rope: Any = type("weft::rope", (torch.autograd.Function,), _members)


def _by_definition(x: Tensor, cos: Tensor, sin: Tensor, pairs: int) -> Tensor:
    cos, sin = (table.repeat(1, 1, 2 * pairs // table.shape[2])[:, None] for table in (cos, sin))
    first, second, rest = x.split([pairs, pairs, x.shape[3] - 2 * pairs], dim=3)
    return torch.cat([torch.cat([first, second], 3) * cos + torch.cat([-second, first], 3) * sin, rest], 3)


@functools.cache
def _pairs_of(function: Callable[..., Any], size: int, width: int, dtypes: tuple[torch.dtype, ...]) -> int:
    """How many pairs of a head's `size` channels the function turns, or 0 if it does something else."""
    shapes = [(2, 4, 3, size), (2, 2, 3, size), (2, 3, width), (2, 3, width)]
    # Small whole numbers are exact in every dtype, and so are their products.
    draw = functools.partial(torch.randint, -8, 9, generator=torch.Generator("cpu"), device="cpu")
    q, k, cos, sin = (draw(shape, dtype=dtype) for shape, dtype in zip(shapes, dtypes, strict=True))
    try:
        got = function(q.clone(), k.clone(), cos, sin)
    except RuntimeError:
        # It takes the heads and the tokens in another order.
        return 0
    for pairs in (width // 2, width):
        if (
            width in (pairs, 2 * pairs)
            and 0 < 2 * pairs <= size
            and all(
                own.dtype == x.dtype and own.equal(_by_definition(x, cos, sin, pairs))
                for own, x in zip(got, (q, k), strict=True)
            )
        ):
            return pairs
    return 0


def _fits(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> bool:
    """Whether q and k are [batch, heads, length, d], with constant angles for each token."""
    return (
        all(type(x) is Tensor and x.dtype in _DTYPES and x.device == q.device for x in (q, k, cos, sin))
        and q.device.type in ("cpu", "cuda")
        and (q.dim(), k.dim(), cos.dim()) == (4, 4, 3)
        and (q.shape[0], *q.shape[2:]) == (k.shape[0], *k.shape[2:])
        and cos.shape == sin.shape
        and cos.shape[:2] in ((1, q.shape[2]), (q.shape[0], q.shape[2]))
        and not (cos.requires_grad or sin.requires_grad)
    )


def _wrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def apply(*args: Any, **kwargs: Any) -> Any:
        is_patched = not torch.compiler.is_compiling() and getattr(_inside, "patched_module", False)
        if is_patched and len(args) == 4 and not kwargs and _fits(*args):
            q, k, cos, sin = args
            if pairs := _pairs_of(function, q.shape[3], cos.shape[2], tuple(x.dtype for x in args)):
                q, k = _Rope.apply(q.transpose(1, 2), k.transpose(1, 2), cos, sin, pairs, False)
                return q.transpose(1, 2), k.transpose(1, 2)
        return function(*args, **kwargs)

    vars(apply)["weft_wrapped"] = True
    return apply


def _forward(module: Any, own_forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # The compiler fuses RoPE by itself.
    if torch.compiler.is_compiling():
        return own_forward(module, *args, **kwargs)
    _inside.patched_module = True
    try:
        return own_forward(module, *args, **kwargs)
    finally:
        _inside.patched_module = False


def patch_rope(model: torch.nn.Module) -> None:
    for module in model.modules():
        names = getattr(sys.modules.get(type(module).__module__), "__dict__", {})
        if type(module).__name__.endswith("Attention") and _FUNCTION in names:
            if not hasattr(names[_FUNCTION], "weft_wrapped"):
                names[_FUNCTION] = _wrapped(names[_FUNCTION])
            replace_forward(module, _forward)

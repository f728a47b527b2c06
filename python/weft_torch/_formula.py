"""Turns an activation that is written in PyTorch into a formula for Weft's kernels.

The function runs on symbols in place of tensors. So the kernels compute what the function does, whatever its
name or a config says, and Weft's compiler derives the gradient. operators/formula.cc reads the result.
"""

import math
from collections.abc import Callable
from typing import Any

import torch

SWIGLU = "mul mul gate sigmoid gate up"


class Term:
    """An elementwise expression, in prefix notation. What it cannot express is a TypeError."""

    # The kernels compute an activation in f32, so casts within it change nothing.
    dtype = torch.float32

    def __init__(self, text: str) -> None:
        self.text = text

    def __bool__(self) -> bool:
        raise TypeError("an activation cannot branch on its input")

    def __add__(self, other: Any) -> "Term":
        return _apply("add", self, other)

    def __sub__(self, other: Any) -> "Term":
        return _apply("sub", self, other)

    def __rsub__(self, other: Any) -> "Term":
        return _apply("sub", other, self)

    def __mul__(self, other: Any) -> "Term":
        return _apply("mul", self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __truediv__(self, number: Any) -> "Term":
        return self * (1 / number)

    def __neg__(self) -> "Term":
        return self * -1

    def __pow__(self, exponent: Any) -> "Term":
        if exponent not in (2, 3):
            raise TypeError("the only powers are 2 and 3")
        return self * self if exponent == 2 else self * self * self

    pow = __pow__

    def square(self) -> "Term":
        return self * self

    def sigmoid(self) -> "Term":
        return _apply("sigmoid", self)

    def tanh(self) -> "Term":
        return (self * 2).sigmoid() * 2 - 1

    def relu(self, inplace: bool = False) -> "Term":
        return self._result(_apply("relu", self), inplace)

    def silu(self, inplace: bool = False) -> "Term":
        return self._result(self * self.sigmoid(), inplace)

    def gelu(self, approximate: str = "none") -> "Term":
        if approximate != "tanh":
            raise TypeError("GELU needs approximate='tanh'")
        return self * ((self + self**3 * 0.044715) * (2 * math.sqrt(2 / math.pi))).sigmoid()

    def clamp(self, min: Any = None, max: Any = None) -> "Term":
        raised = self if min is None else _apply("at_least", self, min)
        return raised if max is None else _apply("at_most", raised, max)

    clip = clamp

    def float(self) -> "Term":
        return self

    def to(self, dtype: torch.dtype) -> "Term":
        if not dtype.is_floating_point:
            raise TypeError("an activation cannot cast to integers")
        return self

    def _result(self, result: "Term", inplace: bool) -> "Term":
        if inplace:
            self.text = result.text
        return result

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if not args or not isinstance(args[0], Term) or not hasattr(Term, function.__name__):
            raise TypeError(f"{function.__name__} is not among the functions that the kernels compute")
        return getattr(args[0], function.__name__)(*args[1:], **(kwargs or {}))


def _apply(name: str, *operands: Any) -> Term:
    for operand in operands:
        if isinstance(operand, Term):
            name += " " + operand.text
        elif isinstance(operand, (int, float)):
            name += f" {float(operand)}"
        else:
            raise TypeError("an activation can use only its inputs and numbers")
    return Term(name)


class GateUp:
    """Stands for the output of a fused gate and up projection, and notes how it is taken apart."""

    dtype = torch.float32

    def __init__(self) -> None:
        self.interleaved: bool | None = None

    def chunk(self, chunks: int, dim: int = 0) -> tuple[Term, Term]:
        if (chunks, dim) != (2, -1):
            raise TypeError("the projection needs to be split in two along its last dimension")
        return self._parts(interleaved=False)

    def __getitem__(self, index: Any) -> Term:
        rest, part = index
        if rest is not ... or part.start not in (None, 0, 1) or (part.stop, part.step) != (None, 2):
            raise TypeError("the projection needs to be split into its even and its odd columns")
        return self._parts(interleaved=True)[part.start or 0]

    def _parts(self, interleaved: bool) -> tuple[Term, Term]:
        if self.interleaved not in (None, interleaved):
            raise TypeError("the projection is split in two ways")
        self.interleaved = interleaved
        return Term("gate"), Term("up")


def trace(function: Callable[..., Any], *inputs: Term | GateUp) -> str | None:
    """The formula of `function`, or None if it does anything that no formula holds."""
    try:
        result = function(*inputs)
    except (TypeError, AttributeError):
        return None
    return result.text if isinstance(result, Term) else None

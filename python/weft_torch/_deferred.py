"""Tensors that are computed only if something reads them.

A model's own code stands between the place where Weft could skip a large tensor and the operator that can do
without it. That code may use the tensor in any way, so it gets one that becomes the real thing on demand.
"""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

_PROPERTIES = ("shape", "dtype", "device", "ndim", "layout", "is_cpu", "is_cuda", "is_meta", "requires_grad")
_READS_NO_ELEMENT = {
    *(getattr(Tensor, name).__get__ for name in _PROPERTIES),
    *(
        Tensor.size,
        Tensor.dim,
        Tensor.numel,
        Tensor.__len__,
        Tensor.is_floating_point,
        torch.is_floating_point,
    ),
}

Kind = TypeVar("Kind", bound="Deferred")


def _is_in_compiler() -> bool:
    """PyTorch 2.11 builds its guards outside `is_compiling`."""
    return torch.compiler.is_compiling() or torch._guards.CompileContext.try_get() is not None


class Deferred(Tensor):
    """Has a shape, a dtype and a device. For any other use, `compute` gives the tensor that it stands for."""

    computed: Tensor | None

    @classmethod
    def make(cls: type[Kind], shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Kind:
        # Code that goes round __torch_function__ then gets no plausible numbers.
        made = torch.full((), torch.nan, dtype=dtype, device=device).expand(shape).as_subclass(cls)
        made.computed = None
        return made

    def compute(self) -> Tensor:
        raise NotImplementedError

    def value(self) -> Tensor:
        if self.computed is None:
            self.computed = self.compute()
        return self.computed

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # The compiler's guards see the stand-in's own strides. Other code may use them with `data_ptr`.
        if function in _READS_NO_ELEMENT or (function is Tensor.stride and _is_in_compiler()):
            with torch._C.DisableTorchFunctionSubclass():
                return function(*args, **(kwargs or {}))
        args, kwargs = tree_map_only(Deferred, Deferred.value, (args, kwargs or {}))
        return function(*args, **kwargs)

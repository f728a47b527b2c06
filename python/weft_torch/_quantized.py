"""Frozen experts' weights in four bits."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from . import _native

Scheme = Literal["nf4", "awq"]

_NATIVE = _native.built_in()
_BLOCKS = {"nf4": 64, "awq": 128}
_BITS_OF = {torch.float32: torch.int32, torch.float16: torch.int16, torch.bfloat16: torch.int16}


class QuantizedWeights(torch.nn.Module):
    """Matrices of `shape` [experts, outputs, inputs], with a scale for each `block` of values.

    NF4 has bitsandbytes' layout, without double quantization. AWQ has AutoAWQ's GEMM layout, and `zeros`.
    """

    codes: Tensor
    scale_bits: Tensor
    zeros: Tensor | None

    def __init__(
        self,
        scheme: Scheme,
        shape: Sequence[int],
        block: int,
        codes: Tensor,
        scales: Tensor,
        zeros: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.scheme = scheme
        self.shape = tuple(shape)
        self.block = block
        self.scale_dtype = scales.dtype
        self.register_buffer("codes", codes)
        # As integers, the scales keep their precision when the model is cast.
        self.register_buffer("scale_bits", scales.view(_BITS_OF[scales.dtype]))
        self.register_buffer("zeros", zeros)

    def _operands(self) -> tuple[list[Tensor], list[int]]:
        """The tensors and the sizes that `torch.ops.weft.quantized_experts` takes."""
        tensors = [self.codes, self.scale_bits.view(self.scale_dtype)]
        return tensors if self.zeros is None else [*tensors, self.zeros], [*self.shape, self.block]

    def dequantize(self) -> Tensor:
        """The values that the kernels multiply by, in f32."""
        _check_device(self.codes)
        return _NATIVE["dequantize"](*self._operands(), self.scheme)

    def extra_repr(self) -> str:
        return f"{self.scheme}, shape={self.shape}, block={self.block}"


def _check_device(tensor: Tensor) -> None:
    # These calls bypass the dispatcher, which would otherwise refuse.
    if tensor.device.type not in ("cpu", "cuda") or type(tensor) not in (Tensor, torch.nn.Parameter):
        raise ValueError(
            f"got a {type(tensor).__name__} on {tensor.device}, needs a plain tensor on the CPU or a CUDA GPU"
        )


def quantize(weights: Tensor, scheme: Scheme = "nf4", block: int | None = None) -> QuantizedWeights:
    """Rounds `weights` [experts, outputs, inputs] to four bits.

    By default a block is 64 for NF4 and 128 for AWQ.
    It waits for the device, to refuse weights that are not finite.
    """
    if scheme not in _BLOCKS:
        raise ValueError(f"quantize: the scheme is {scheme!r}, needs to be 'nf4' or 'awq'")
    _check_device(weights)
    block = _BLOCKS[scheme] if block is None else block
    return QuantizedWeights(scheme, weights.shape, block, *_NATIVE["quantize"](weights, scheme, block))

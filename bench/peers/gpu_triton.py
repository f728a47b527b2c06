"""The Triton kernels among the peers."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor


class Tiling(NamedTuple):
    height: int
    width: int
    stages: int
    warps: int


@triton.jit
def banded_gemm(
    left: tl.tensor_descriptor,
    right: tl.tensor_descriptor,
    out: tl.tensor_descriptor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    DEPTH: tl.constexpr,
    BAND: tl.constexpr,
    BLOCKS: tl.constexpr,
) -> None:
    """out = left · rightᵀ through TMA, with resident blocks, as in Triton's persistent matmul tutorial."""
    down = tl.cdiv(m, HEIGHT)
    across = tl.cdiv(n, WIDTH)
    steps = tl.cdiv(k, DEPTH)
    for number in tl.range(tl.program_id(0), down * across, BLOCKS, flatten=True):
        top = number // (BAND * across) * BAND
        place = number - top * across
        band_height = tl.minimum(BAND, down - top)
        row = (top + place % band_height) * HEIGHT
        column = place // band_height * WIDTH
        total = tl.zeros((HEIGHT, WIDTH), tl.float32)
        for step in range(steps):
            total = tl.dot(left.load([row, step * DEPTH]), right.load([column, step * DEPTH]).T, total)
        out.store([row, column], total.to(tl.bfloat16))


def bound_gemm(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor, tiling: Tiling) -> Callable[[], object]:
    """A call that stores a [M,K] · b [N,K]ᵀ in `out`."""
    depth = 64
    blocks = torch.cuda.get_device_properties(a.device).multi_processor_count
    return partial(
        banded_gemm[(blocks,)],
        TensorDescriptor.from_tensor(a, [tiling.height, depth]),
        TensorDescriptor.from_tensor(b, [tiling.width, depth]),
        TensorDescriptor.from_tensor(out, [tiling.height, tiling.width]),
        *out.shape,
        a.shape[1],
        HEIGHT=tiling.height,
        WIDTH=tiling.width,
        DEPTH=depth,
        BAND=8,
        BLOCKS=blocks,
        num_stages=tiling.stages,
        num_warps=tiling.warps,
    )


@triton.jit
def increment(values: tl.tensor, count: tl.tensor, EXTENT: tl.constexpr) -> None:
    index = tl.arange(0, EXTENT) + EXTENT * tl.program_id(0)
    inside = index < count
    tl.store(values + index, 1 + tl.load(values + index, mask=inside), mask=inside)

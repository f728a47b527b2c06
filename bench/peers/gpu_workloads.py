"""The shapes that weft_bench uses on a GPU, and how its peers are timed."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import triton.testing

Row = dict[str, str | float]

DEVICE = "cuda"


class MoeShape(NamedTuple):
    tokens: int
    hidden: int
    inner: int
    experts: int
    top_k: int

    @property
    def projection_flops(self) -> int:
        """Of one GEMM of every routed row with a hidden × inner matrix."""
        return 2 * self.tokens * self.top_k * self.hidden * self.inner


class AttentionShape(NamedTuple):
    batch: int
    heads: int
    kv_heads: int
    length: int
    head_size: int


class ModelShape(NamedTuple):
    vocabulary: int
    layers: int
    attention: AttentionShape
    moe: MoeShape


GEMM_SHAPES = [(4096, 4096, 4096), (8192, 8192, 8192), (16384, 2048, 1024)]
MOE_SHAPES = {
    "granite-1b": MoeShape(tokens=16384, hidden=1024, inner=512, experts=32, top_k=8),
    "olmoe-7b": MoeShape(tokens=16384, hidden=2048, inner=1024, experts=64, top_k=8),
    "qwen3-30b": MoeShape(tokens=16384, hidden=2048, inner=768, experts=128, top_k=8),
    "mixtral-8x7b": MoeShape(tokens=8192, hidden=4096, inner=14336, experts=8, top_k=2),
}
ATTENTION_SHAPES = [
    AttentionShape(batch=8, heads=16, kv_heads=8, length=2048, head_size=64),
    AttentionShape(batch=4, heads=32, kv_heads=4, length=4096, head_size=128),
]
# Each with the head size of its values.
WIDE_ATTENTION_SHAPES = [
    (AttentionShape(batch=4, heads=16, kv_heads=2, length=4096, head_size=256), 256),
    (AttentionShape(batch=4, heads=16, kv_heads=16, length=4096, head_size=192), 128),
    (AttentionShape(batch=2, heads=16, kv_heads=2, length=4096, head_size=512), 512),
]
MOE_1_3B = ModelShape(
    vocabulary=49152, layers=24, attention=ATTENTION_SHAPES[0], moe=MOE_SHAPES["granite-1b"]
)


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device=DEVICE, dtype=torch.bfloat16)


def weight(*shape: int) -> torch.nn.Parameter:
    return torch.nn.Parameter(0.02 * normal(*shape))


def milliseconds(work: Callable[[], object]) -> float:
    """The median after a warm-up, with the L2 cache flushed before each run."""
    return float(triton.testing.do_bench(work, warmup=50, rep=300, return_mode="median"))


def speed(ms: float, flops: int) -> Row:
    return {"ms": ms, "tflops": flops / ms / 1e9}

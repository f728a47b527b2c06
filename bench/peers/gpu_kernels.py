"""Times single operators and layers."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
import triton
from gpu_moe import MoeLayer, group_ends
from gpu_triton import Tiling, bound_gemm, increment
from gpu_workloads import (
    ATTENTION_SHAPES,
    DEVICE,
    GEMM_SHAPES,
    MOE_SHAPES,
    WIDE_ATTENTION_SHAPES,
    Row,
    milliseconds,
    normal,
    speed,
)
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

TRITON_TILINGS = [Tiling(128, 256, 3, 8), Tiling(128, 128, 4, 4), Tiling(128, 128, 4, 8)]


def gemm() -> Iterator[Row]:
    for m, n, k in GEMM_SHAPES:
        a, b, out = normal(m, k), normal(n, k), normal(m, n)
        row: Row = {"work": "gemm", "shape": f"{m}x{n}x{k}"}
        ms = milliseconds(partial(torch.mm, a, b.T, out=out))
        yield {**row, "peer": "cublas", **speed(ms, 2 * m * n * k)}

        times = []
        for tiling in TRITON_TILINGS:
            result = torch.zeros_like(out)
            times.append(milliseconds(bound_gemm(a, b, result, tiling)))
            torch.testing.assert_close(result, out, rtol=2**-6, atol=2**-8 * k**0.5)
        yield {**row, "peer": "triton", **speed(min(times), 2 * m * n * k)}


def grouped() -> Iterator[Row]:
    """The gate and up projection's three GEMMs, with the group sizes that random routing gives."""
    for name, shape in MOE_SHAPES.items():
        ids = torch.topk(torch.randn(shape.tokens, shape.experts, device=DEVICE), shape.top_k).indices
        ends = group_ends(ids.flatten().sort().values, shape.experts)
        x = normal(ids.numel(), shape.hidden)
        dy = normal(ids.numel(), 2 * shape.inner)
        w = normal(shape.experts, 2 * shape.inner, shape.hidden)
        for form, operands in {"forward": (x, w.mT), "dinput": (dy, w), "dweight": (dy.T, x)}.items():
            ms = milliseconds(partial(torch._grouped_mm, *operands, ends))
            row: Row = {"work": "grouped", "shape": name, "form": form, "peer": "torch"}
            yield row | speed(ms, 2 * shape.projection_flops)


def both_passes_ms(
    forward: Callable[[], torch.Tensor], leaves: Sequence[torch.Tensor], dout: torch.Tensor
) -> float:
    return milliseconds(lambda: torch.autograd.grad(forward(), leaves, dout))


def mebibytes_kept(forward: Callable[[], torch.Tensor]) -> float:
    """What the result holds on to for backward, besides itself."""
    start = torch.cuda.memory_allocated()
    result = forward()
    return float(torch.cuda.memory_allocated() - start - result.nbytes) / 2**20


def moe() -> Iterator[Row]:
    for name, shape in MOE_SHAPES.items():
        layer = MoeLayer(shape)
        x = normal(shape.tokens, shape.hidden).requires_grad_()
        for peer, module in {
            "torch-eager": layer,
            "torch-compile": torch.compile(layer, dynamic=False),
        }.items():
            forward = partial(module, x)
            ms = both_passes_ms(forward, [x, *layer.parameters()], normal(*x.shape))
            row: Row = {"work": "moe", "shape": name, "peer": peer, "kept_mib": mebibytes_kept(forward)}
            # Three projections, each with three GEMMs.
            yield row | speed(ms, 9 * shape.projection_flops)


def attention() -> Iterator[Row]:
    for batch, heads, kv_heads, length, head_size in ATTENTION_SHAPES:
        q, k, v = (normal(batch, n, length, head_size).requires_grad_() for n in (heads, kv_heads, kv_heads))
        forward = partial(functional.scaled_dot_product_attention, q, k, v, is_causal=True, enable_gqa=True)
        shape = f"b{batch}h{heads}kv{kv_heads}s{length}d{head_size}"
        for peer, backend in {
            "flash2": SDPBackend.FLASH_ATTENTION,
            "cudnn": SDPBackend.CUDNN_ATTENTION,
        }.items():
            with sdpa_kernel(backend):
                ms = both_passes_ms(forward, [q, k, v], normal(*q.shape))
            # Two GEMMs forward and five backward, each over half of the scores.
            flops = 7 * batch * heads * length**2 * head_size
            yield {"work": "attention", "shape": shape, "peer": peer, **speed(ms, flops)}


def attend_ungrouped(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    """For the back end that takes no grouped queries."""
    k, v = (x.repeat_interleave(q.shape[1] // x.shape[1], dim=1) for x in (k, v))
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def wide_attention() -> Iterator[Row]:
    """A back end that refuses a shape gives no row for it."""
    grouped_attention = partial(functional.scaled_dot_product_attention, is_causal=True, enable_gqa=True)
    peers: dict[str, tuple[SDPBackend, Callable[..., torch.Tensor]]] = {
        "flash2": (SDPBackend.FLASH_ATTENTION, grouped_attention),
        "cudnn": (SDPBackend.CUDNN_ATTENTION, grouped_attention),
        "efficient": (SDPBackend.EFFICIENT_ATTENTION, attend_ungrouped),
        "math": (SDPBackend.MATH, grouped_attention),
    }
    for (batch, heads, kv_heads, length, head_size), value_size in WIDE_ATTENTION_SHAPES:
        sizes = (heads, head_size), (kv_heads, head_size), (kv_heads, value_size)
        qkv = [normal(batch, n, length, size).requires_grad_() for n, size in sizes]
        shape = f"b{batch}h{heads}kv{kv_heads}s{length}d{head_size}v{value_size}"
        for peer, (backend, attend) in peers.items():
            try:
                with sdpa_kernel(backend):
                    ms = both_passes_ms(partial(attend, *qkv), qkv, normal(batch, heads, length, value_size))
            except RuntimeError:
                continue
            flops = batch * heads * length**2 * (4 * head_size + 3 * value_size)
            yield {"work": "wide_attention", "shape": shape, "peer": peer, **speed(ms, flops)}


def delta_rule() -> Iterator[Row]:
    """flash-linear-attention refuses the backward pass on Hopper with Triton 3.4 to 3.7.0."""
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    batch, heads, length, head_size = 4, 32, 4096, 128
    q, k, v = (normal(batch, length, heads, head_size) for _ in range(3))
    log_decay = functional.logsigmoid(normal(batch, length, heads).float())
    beta = normal(batch, length, heads).sigmoid()
    leaves = [x.requires_grad_() for x in (q, k, v, log_decay, beta)]

    def forward() -> torch.Tensor:
        out: torch.Tensor = chunk_gated_delta_rule(*leaves, use_qk_l2norm_in_kernel=True)[0]
        return out

    row: Row = {
        "work": "delta_rule",
        "shape": f"b{batch}h{heads}kv{heads}s{length}d{head_size}",
        "peer": "fla",
    }
    yield row | {"form": "forward", "ms": milliseconds(forward)}
    # It would refuse only after minutes of autotuning.
    if not "3.4" <= torch.torch_version.TorchVersion(triton.__version__) < "3.7.1":
        yield row | {"form": "both", "ms": both_passes_ms(forward, leaves, normal(*v.shape))}


def launch() -> Iterator[Row]:
    """What Triton takes to launch a compiled kernel, and to compile a new one."""
    launches = 20000
    values = torch.zeros(1024, device=DEVICE)
    increment[(1,)](values, 1024, 1024)
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(launches):
        increment[(1,)](values, 1024, 1024)
    torch.cuda.synchronize()
    yield {"work": "launch", "peer": "triton", "us": 1e6 * (time.perf_counter() - start) / launches}

    # No other command uses this tiling, so it is not cached.
    first_call = bound_gemm(
        normal(1024, 1024), normal(1024, 1024), normal(1024, 1024), Tiling(256, 128, 3, 8)
    )
    start = time.perf_counter()
    first_call()
    yield {"work": "compile-gemm", "peer": "triton", "ms": 1e3 * (time.perf_counter() - start)}

"""Checks the kernels of language_kernels.py against PyTorch, and times them as bench/gpu_language.cc does."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import language_kernels as kernels
import torch
import triton
from gpu_workloads import DEVICE, Row, milliseconds
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor


class Workload(NamedTuple):
    name: str
    inputs: list[Tensor]
    # Takes the inputs, and then the tiling's size and warps.
    run: Callable[..., Tensor]
    reference: Callable[..., Tensor]
    tilings: list[tuple[int, int]]


def values(*shape: int, dtype: torch.dtype = torch.float16) -> Tensor:
    return torch.randn(shape, device=DEVICE).to(dtype)


def integers(*shape: int, end: int, dtype: torch.dtype = torch.int32) -> Tensor:
    return torch.randint(end, shape, device=DEVICE, dtype=dtype)


def on_rows(kernel: triton.JITFunction, width: int, x: Tensor, size: int, warps: int) -> Tensor:
    y = x.new_empty(len(x), width)
    kernel[(len(x) // size,)](x, y, size, num_warps=warps)
    return y


def transpose(x: Tensor, size: int, warps: int) -> Tensor:
    y = x.new_empty(x.T.shape)
    kernels.transpose[(len(y) // size, len(x) // size)](x, y, len(x), len(y), size, num_warps=warps)
    return y


def softmax(x: Tensor, size: int, warps: int) -> Tensor:
    y = torch.empty_like(x)
    kernels.softmax[(len(x),)](x, y, size, num_warps=warps)
    return y


def read_pages(cache: Tensor, table: Tensor, size: int, warps: int) -> Tensor:
    count = 16 * len(table)
    keys = cache.new_empty(8, count, 128)
    kernels.read_pages[(count // size, 8)](cache, table, keys, count, size, num_warps=warps)
    return keys


def varied_gemm(masks: bool, a: Tensor, b: Tensor, size: int, warps: int) -> Tensor:
    c = torch.empty_like(a)
    kernels.varied_gemm[(16, len(a) // size)](a, b, c, masks, size, num_warps=warps)
    return c


def histogram(x: Tensor, size: int, warps: int) -> Tensor:
    counts = x.new_zeros(256, dtype=torch.int32)
    kernels.count_bytes[(len(x) // size,)](x, counts, size, num_warps=warps)
    return counts


def slots(experts: Tensor, size: int, warps: int) -> Tensor:
    counts, taken = experts.new_zeros(256), torch.empty_like(experts)
    kernels.allocate_slots[(len(experts) // size,)](experts, counts, taken, size, num_warps=warps)
    return counts


def batched_dot(a: Tensor, b: Tensor, size: int, warps: int) -> Tensor:
    c = torch.empty_like(a)
    kernels.small_gemms[(len(a) // size,)](a, b, c, size, num_warps=warps)
    return c


def delta_rule(q: Tensor, k: Tensor, v: Tensor, gates: Tensor, size: int, warps: int) -> Tensor:
    out = torch.empty_like(v)
    kernels.delta_rule[(128 // size, len(v))](q, k, v, gates, out, size, num_warps=warps)
    return out


def split_k(a: Tensor, b: Tensor, size: int, warps: int) -> Tensor:
    c, parts = a.new_empty(256, 256), a.new_empty(size, 256, 256, dtype=torch.float32)
    arrivals = a.new_zeros(16, dtype=torch.int32)
    kernels.split_k[(size, 16)](a, b, parts, arrivals, c, len(b), size, num_warps=warps)
    return c


def scaled_fp8(x: Tensor, x_scales: Tensor, w: Tensor, w_scales: Tensor, size: int, warps: int) -> Tensor:
    y = x.new_empty(len(x), len(w), dtype=torch.float16)
    left, out = (TensorDescriptor.from_tensor(t, [size, 128]) for t in (x, y))
    right = TensorDescriptor.from_tensor(w, [128, 128])
    kernels.scaled_fp8[(len(w) // 128, len(x) // size)](
        left, x_scales, right, w_scales, out, len(x), len(x_scales), size, num_warps=warps
    )
    return y


def paged_decode(q: Tensor, k: Tensor, v: Tensor, table: Tensor, size: int, warps: int) -> Tensor:
    out = torch.empty_like(q)
    kernels.paged_decode[(len(q) * 8,)](q, k, v, table, out, table.shape[1], size, num_warps=warps)
    return out


def plain_returns(rewards: Tensor) -> Tensor:
    steps = torch.arange(1024, device=DEVICE)
    return rewards @ (0.99 ** (steps[:, None] - steps)).tril()


def plain_delta_rule(*inputs: Tensor) -> Tensor:
    state, answers = torch.zeros(len(inputs[0]), 128, 128, device=DEVICE), []
    for q, k, v, gates in zip(*(x.float().unsqueeze(2).unbind(1) for x in inputs), strict=True):
        state = state * gates[..., :1].exp()
        state = state + k.mT @ (gates[..., 1:] * (v - k @ state))
        answers.append(q @ state)
    return torch.cat(answers, 1)


def plain_fp8(x: Tensor, x_scales: Tensor, w: Tensor, w_scales: Tensor) -> Tensor:
    weights = w.float() * w_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)
    return (x.float() * x_scales.T.repeat_interleave(128, 1)) @ weights.T


def plain_decode(q: Tensor, k: Tensor, v: Tensor, table: Tensor) -> Tensor:
    keys, cached = (t.unflatten(0, (-1, 16))[table].flatten(1, 2).transpose(1, 2).float() for t in (k, v))
    return (q.float() @ keys.mT * 0.125 * math.log(2)).softmax(-1) @ cached


def workloads(scale: int) -> Iterator[Workload]:
    yield Workload(
        "gelu",
        [values(1024 * scale, 1024)],
        partial(on_rows, kernels.gelu, 1024),
        torch.nn.functional.gelu,
        [(1, 4), (2, 4), (4, 8)],
    )
    yield Workload(
        "capped_softmax",
        [values(256 * scale, 4096)],
        partial(on_rows, kernels.capped_softmax, 4096),
        lambda x: (30 * (x.float() / 30).tanh()).softmax(1),
        [(1, 4), (1, 8), (1, 16)],
    )
    for name, height, width in ("softmax", 256, 4096), ("wide_softmax", 32, 32768):
        logits = values(height * scale, width, dtype=torch.float32)
        yield Workload(name, [logits], softmax, lambda x: x.softmax(1), [(width, 8), (width, 16)])
    yield Workload(
        "read_pages",
        [values(64 * scale, 16, 8, 128), integers(64 * scale, end=64 * scale)],
        read_pages,
        lambda cache, table: cache[table].flatten(0, 1).transpose(0, 1),
        [(16, 4), (32, 4), (64, 8)],
    )
    terms = torch.arange(2048, device=DEVICE)
    for name, weights in ("masked_gemm", terms % 64 < 60), ("guarded_gemm", 1 + (terms < 64)):
        yield Workload(
            name,
            [values(128 * scale, 2048), values(2048, 2048)],
            partial(varied_gemm, name == "masked_gemm"),
            partial(lambda factors, a, b: (a * factors) @ b, weights),
            [(64, 4), (128, 4), (128, 8)],
        )
    yield Workload(
        "sort",
        [values(1024 * scale, 256, dtype=torch.float32)],
        partial(on_rows, kernels.sort_rows, 256),
        lambda x: x.sort().values,
        [(1, 1), (4, 4), (8, 4)],
    )
    yield Workload(
        "top_8",
        [values(2048 * scale, 128, dtype=torch.float32)],
        partial(on_rows, kernels.top_8, 8),
        lambda x: x.topk(8).values,
        [(4, 1), (16, 4), (32, 4)],
    )
    yield Workload(
        "discounted_returns",
        [values(512 * scale, 1024, dtype=torch.float32)],
        partial(on_rows, kernels.discounted_returns, 1024),
        plain_returns,
        [(1, 1), (1, 4), (4, 4)],
    )
    yield Workload("transpose", [values(128 * scale, 8192)], transpose, torch.t, [(32, 4), (64, 4), (128, 8)])
    count = partial(torch.bincount, minlength=256)
    text = integers(scale << 20, end=256, dtype=torch.uint8)
    yield Workload("histogram", [text], histogram, count, [(4096, 4), (16384, 8), (32768, 16)])
    yield Workload("slots", [integers(scale << 14, end=256)], slots, count, [(128, 4), (512, 4), (1024, 8)])
    stacks = [values(512 * scale, 32, 32) for _ in range(2)]
    yield Workload("batched_dot", stacks, batched_dot, torch.bmm, [(1, 1), (2, 2), (4, 4)])
    q, k, v = (values(2 * scale, 1024, 128) for _ in range(3))
    gates = values(2 * scale, 1024, 2, dtype=torch.float32).sigmoid() * torch.tensor([-0.1, 1], device=DEVICE)
    tilings = [(64, 4), (128, 4), (128, 8)]
    yield Workload("delta_rule", [q, 0.08 * k, v, gates], delta_rule, plain_delta_rule, tilings)
    deep = [values(256, 1024 * scale), values(1024 * scale, 256)]
    yield Workload("split_k", deep, split_k, torch.mm, [(8, 4), (16, 4), (32, 4)])
    quantized = [
        values(256 * scale, 1024, dtype=torch.float8_e4m3fn),
        values(8, 256 * scale, dtype=torch.float32),
        values(2048, 1024, dtype=torch.float8_e4m3fn),
        values(16, 8, dtype=torch.float32),
    ]
    yield Workload("scaled_fp8", quantized, scaled_fp8, plain_fp8, [(64, 4), (128, 8)])
    cache = [values(2048 * scale, 8, 128) for _ in range(2)]
    paged = [values(scale, 8, 16, 128), *cache, integers(scale, 128, end=128 * scale)]
    yield Workload("paged_decode", paged, paged_decode, plain_decode, [(32, 1), (32, 2), (64, 4), (128, 4)])


def check(workload: Workload, got: Tensor) -> None:
    """To the bound of bench/agreement.cc."""
    expected = workload.reference(*workload.inputs).float()
    if not (got.float() - expected).norm() < expected.norm() * 4 / 256:
        raise ValueError(f"{workload.name} gives a wrong result")


def language() -> Iterator[Row]:
    for workload in workloads(scale=64):
        calls = [partial(workload.run, *workload.inputs, *tiling) for tiling in workload.tilings]
        for call in calls:
            check(workload, call())
        ms = min(map(milliseconds, calls))
        yield {"work": "language", "shape": workload.name, "peer": "triton", "ms": ms}

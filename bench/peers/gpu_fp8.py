"""Times DeepGEMM on block-scaled FP8. It comes in the wheels sgl-deep-gemm and apache-tvm-ffi."""

from collections.abc import Iterator
from functools import partial

import torch
from gpu_workloads import DEVICE, MOE_SHAPES, Row, milliseconds, normal, speed

BLOCK = 128
DENSE_SHAPES = [(4096, 4096, 4096), (16384, 2048, 1024), (16384, 5120, 2048)]

Operand = tuple[torch.Tensor, torch.Tensor]


def codes(*shape: int) -> torch.Tensor:
    return (128 * normal(*shape)).clamp(-448, 448).to(torch.float8_e4m3fn)


def activations(rows: int, k: int) -> Operand:
    """DeepGEMM wants each block's scales contiguous along the rows."""
    return codes(rows, k), torch.rand(k // BLOCK, rows, device=DEVICE).T / 128


def weights(*shape: int) -> Operand:
    *stack, n, k = shape
    return codes(*shape), torch.rand(*stack, n // BLOCK, k // BLOCK, device=DEVICE) / 128


def gemm() -> Iterator[Row]:
    import deep_gemm

    for m, n, k in DENSE_SHAPES:
        ms = milliseconds(partial(deep_gemm.fp8_fp4_gemm_nt, activations(m, k), weights(n, k), normal(m, n)))
        row: Row = {"work": "fp8_gemm", "shape": f"{m}x{n}x{k}", "peer": "deepgemm"}
        yield row | speed(ms, 2 * m * n * k)


def grouped() -> Iterator[Row]:
    import deep_gemm

    for name, (tokens, hidden, inner, experts, top_k) in MOE_SHAPES.items():
        rows = tokens * top_k
        owners = torch.arange(rows, device=DEVICE, dtype=torch.int32) // (rows // experts)
        forms = {
            "up": (2 * inner, hidden),
            "down": (hidden, inner),
            "down_backward": (inner, hidden),
            "up_backward": (hidden, 2 * inner),
        }
        for form, (n, k) in forms.items():
            operands = activations(rows, k), weights(experts, n, k), normal(rows, n), owners
            ms = milliseconds(partial(deep_gemm.m_grouped_fp8_fp4_gemm_nt_contiguous, *operands))
            row: Row = {"work": "fp8_grouped", "shape": name, "form": form, "peer": "deepgemm"}
            yield row | speed(ms, 2 * rows * n * k)

#!/usr/bin/env python3
"""Makes packed.safetensors: random weights, and what bitsandbytes and AutoAWQ make of them.

    pip install torch safetensors bitsandbytes transformers accelerate
    pip install --no-deps autoawq==0.2.7.post3
    tests/data/make_packed.py tests/data/packed.safetensors

nf4.*, nf4_odd.*   weights, codes, scales and decoded values. The odd ones end in a short block and half a byte
awq.*              one linear layer: weights, qweight, qzeros, scales and decoded values, in groups of 32
"""

import importlib
import importlib.util
import sys

import torch
from bitsandbytes import functional
from safetensors.torch import save_file

GROUP = 32


def nf4(name: str, weights: torch.Tensor) -> dict[str, torch.Tensor]:
    codes, state = functional.quantize_4bit(weights, blocksize=64, quant_type="nf4")
    parts = {"weights": weights, "codes": codes.flatten(), "scales": state.absmax}
    parts["decoded"] = functional.dequantize_4bit(codes, state)
    return {f"{name}.{part}": tensor for part, tensor in parts.items()}


def awq(weights: torch.Tensor) -> dict[str, torch.Tensor]:
    # The package's own start-up imports every model, which needs an old transformers.
    spec = importlib.util.find_spec("awq")
    assert spec is not None, "autoawq is not installed"
    sys.modules["awq"] = importlib.util.module_from_spec(spec)
    gemm = importlib.import_module("awq.modules.linear.gemm")
    packing = importlib.import_module("awq.utils.packing_utils")

    groups = weights.view(len(weights), -1, GROUP)
    scales = (groups.amax(2) - groups.amin(2)) / 15
    zeros = (-groups.amin(2) / scales).round()
    steps = ((groups / scales[..., None]).round() + zeros[..., None]).clamp(0, 15) - zeros[..., None]
    linear = torch.nn.Linear(weights.shape[1], len(weights), bias=False)
    linear.weight.data = (steps * scales[..., None]).view_as(weights)
    layer = gemm.WQLinear_GEMM.from_linear(linear, 4, GROUP, scales=scales.T, zeros=zeros.T)
    parts = {"weights": weights, "qweight": layer.qweight, "qzeros": layer.qzeros, "scales": layer.scales}
    parts["decoded"] = packing.dequantize_gemm(layer.qweight, layer.qzeros, layer.scales, 4, GROUP).T
    return {f"awq.{part}": tensor[None].contiguous() for part, tensor in parts.items()}


def main() -> None:
    torch.manual_seed(0)
    tensors = nf4("nf4", torch.randn(2, 5, 128)) | nf4("nf4_odd", torch.randn(3, 7, 11))
    save_file(tensors | awq(torch.randn(32, 64)), sys.argv[1])


if __name__ == "__main__":
    main()

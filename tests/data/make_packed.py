#!/usr/bin/env python3
"""Makes packed.safetensors and qwen3_moe_awq/: what bitsandbytes and AutoAWQ make of random weights.

    pip install torch safetensors bitsandbytes transformers peft
    pip install --no-deps autoawq==0.2.7.post3
    tests/data/make_packed.py

nf4.*, nf4_odd.*   weights, codes, scales and decoded values; the odd ones end in half a byte
awq.*              one linear layer: weights, qweight, qzeros, scales and decoded values, in groups of 32
qwen3_moe_awq/     qwen3_moe/ with attention and experts packed by AutoAWQ, and transformers' loss on it.
                   loss_nf4 is that of qwen3_moe/ with its experts rounded by bitsandbytes
"""

import importlib
import importlib.util
import json
import sys
import tempfile
from pathlib import Path

import torch
from bitsandbytes import functional
from make_adapted import load
from make_reference import differentiate
from safetensors.torch import load_file, save_file

GROUP = 32
HERE = Path(__file__).parent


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


def awq_checkpoint(source: Path, folder: Path) -> None:
    decoded = load_file(source / "model.safetensors")
    stored = dict(decoded)
    for name in [name for name in decoded if name.endswith("_proj.weight")]:
        parts = awq(stored.pop(name))
        decoded[name] = parts["awq.decoded"][0].float()
        stored |= {
            name.removesuffix("weight") + part: parts[f"awq.{part}"][0]
            for part in ("qweight", "qzeros", "scales")
        }

    config = json.loads((source / "config.json").read_text())
    documents = [json.loads(line) for line in (source / "batch.jsonl").read_text().splitlines()]
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "config.json").write_text(json.dumps(config))
        save_file(decoded, Path(scratch, "model.safetensors"))
        losses = {"loss": differentiate(load(Path(scratch)), documents)}
    model = load(source)
    for weight in model.parameters():
        if weight.dim() == 3:
            weight.data = nf4("experts", weight.data)["experts.decoded"]
    losses["loss_nf4"] = differentiate(model, documents)

    config["quantization_config"] = {
        "quant_method": "awq",
        "version": "gemm",
        "bits": 4,
        "group_size": GROUP,
        "zero_point": True,
        "modules_to_not_convert": ["mlp.gate", "lm_head"],
    }
    folder.mkdir(exist_ok=True)
    save_file(stored, folder / "model.safetensors")
    (folder / "config.json").write_text(f"{json.dumps(config, indent=1)}\n")
    (folder / "expected.json").write_text(f"{json.dumps(losses)}\n")


def main() -> None:
    torch.manual_seed(0)
    tensors = nf4("nf4", torch.randn(2, 5, 128)) | nf4("nf4_odd", torch.randn(3, 7, 11))
    save_file(tensors | awq(torch.randn(32, 64)), HERE / "packed.safetensors")
    awq_checkpoint(HERE / "qwen3_moe", HERE / "qwen3_moe_awq")


if __name__ == "__main__":
    main()

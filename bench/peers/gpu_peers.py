#!/usr/bin/env python3
"""Times PyTorch, Triton and transformers on the GPU workloads of weft_bench.

Prints one JSON object a measurement. Needs a Hopper GPU, PyTorch and Triton, transformers for train_hf and
generate, PEFT too for adapters, DeepGEMM for the FP8 commands, flash-linear-attention for delta_rule, and
weft_torch for those that start with weft_.
"""

import argparse
import gc
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator

import gpu_adapters
import gpu_fp8
import gpu_hybrid
import gpu_kernels
import gpu_language
import gpu_optimizer
import gpu_training
import gpu_weft_torch
import torch
import triton
from gpu_workloads import Row

COMMANDS: dict[str, Callable[[], Iterator[Row]]] = {
    "gemm": gpu_kernels.gemm,
    "grouped": gpu_kernels.grouped,
    "fp8_gemm": gpu_fp8.gemm,
    "fp8_grouped": gpu_fp8.grouped,
    "moe": gpu_kernels.moe,
    "attention": gpu_kernels.attention,
    "wide_attention": gpu_kernels.wide_attention,
    "delta_rule": gpu_kernels.delta_rule,
    "newton_schulz": gpu_optimizer.newton_schulz,
    "adamw": gpu_optimizer.adamw,
    "hybrid": gpu_hybrid.hybrid,
    "language": gpu_language.language,
    "launch": gpu_kernels.launch,
    "train": gpu_training.train,
    "train_hf": gpu_training.train_hf,
    "adapters": gpu_adapters.adapters,
    "generate": gpu_training.generate,
    "weft_moe": gpu_weft_torch.moe,
    "weft_train_hf": gpu_weft_torch.train,
}


def emit(row: Row) -> None:
    rounded = {name: round(value, 3) if isinstance(value, float) else value for name, value in row.items()}
    print(json.dumps(rounded), flush=True)


def run(command: str) -> bool:
    """Whether it succeeded. One peer's failure does not cost the others' measurements."""
    try:
        for row in COMMANDS[command]():
            emit(row)
    except Exception:
        traceback.print_exc()
        return False
    finally:
        # What one command leaves behind would count towards the next one's peak memory.
        torch.compiler.reset()
        gc.collect()
        torch.cuda.empty_cache()
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "commands", nargs="*", metavar="COMMAND", help=f"{', '.join(COMMANDS)}; all by default"
    )
    commands = parser.parse_args().commands or list(COMMANDS)
    if unknown := [command for command in commands if command not in COMMANDS]:
        parser.error(f"unknown command {unknown[0]}: use {', '.join(COMMANDS)}")
    if not torch.cuda.is_available():
        sys.exit("gpu_peers.py: PyTorch finds no GPU")

    emit({"device": torch.cuda.get_device_name(), "torch": torch.__version__, "triton": triton.__version__})
    # Empty caches make the reported compile times cold ones.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        os.environ.setdefault("TRITON_CACHE_DIR", f"{cache}/triton")
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", f"{cache}/inductor")
        failed = [command for command in commands if not run(command)]
    if failed:
        sys.exit(f"gpu_peers.py: failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()

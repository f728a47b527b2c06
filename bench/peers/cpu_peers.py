#!/usr/bin/env python3
"""Times PyTorch's f32 GEMM, and transformers' moe-tiny training and generation, on all cores.

Prints one JSON object for each measurement. Needs torch and transformers.
"""

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
import transformers

ROWS = 16
ROW_TOKENS = 128
PEAK_RATE = 3e-3
WARMUP_STEPS = 20
BALANCE_WEIGHT = 0.01


def seconds_for(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def time_gemm(size: int, repeats: int = 30) -> dict[str, object]:
    a, b, out = (torch.randn(size, size) for _ in range(3))
    samples = [seconds_for(lambda: torch.mm(a, b, out=out)) for _ in range(repeats + 1)]
    rate = 2 * size**3 / statistics.median(samples[1:])
    return {"work": f"gemm {size}", "peer": f"torch {torch.__version__}", "gflops": round(rate / 1e9, 1)}


def moe_tiny() -> torch.nn.Module:
    """The model that `weft train --model moe-tiny` builds."""
    config = transformers.AutoConfig.for_model(
        "qwen3_moe",
        vocab_size=256,
        hidden_size=128,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=32,
        num_experts=8,
        num_experts_per_tok=2,
        moe_intermediate_size=128,
        norm_topk_prob=True,
        tie_word_embeddings=True,
        output_router_logits=True,
        use_cache=False,
    )
    model: torch.nn.Module = transformers.AutoModelForCausalLM.from_config(config)
    return model


def time_training(data: Path, steps: int) -> dict[str, object]:
    windows = torch.tensor(list(data.read_bytes())).unfold(0, ROW_TOKENS + 1, 1)
    model = moe_tiny()
    groups = [
        {"params": [p for p in model.parameters() if (p.ndim > 1) == is_matrix], "weight_decay": decay}
        for is_matrix, decay in ((True, 0.1), (False, 0.0))
    ]
    optimizer = torch.optim.AdamW(groups, lr=PEAK_RATE, betas=(0.9, 0.95), fused=True)

    def rate_factor(step: int) -> float:
        decayed = 0.1 + 0.9 * (1 + math.cos(math.pi * step / steps)) / 2
        return min((step + 1) / WARMUP_STEPS, decayed)

    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, rate_factor)
    losses: list[float] = []

    def train_step() -> None:
        batch = windows[torch.randint(len(windows), (ROWS,))]
        result = model(input_ids=batch[:, :-1])
        loss = torch.nn.functional.cross_entropy(result.logits.flatten(end_dim=1), batch[:, 1:].flatten())
        (loss + BALANCE_WEIGHT * result.aux_loss).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        losses.append(loss.item())

    step_seconds = statistics.median(seconds_for(train_step) for _ in range(steps))
    return {
        "work": "moe-tiny",
        "peer": f"transformers {transformers.__version__}",
        "tokens_per_second": round(ROWS * ROW_TOKENS / step_seconds),
        "final_loss": round(statistics.fmean(losses[-20:]), 3),
    }


def time_generation(folder: Path, texts: int, length: int = 64) -> dict[str, object]:
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    prompts = torch.tensor([[100 + text] * 16 for text in range(texts)])
    options = {"min_new_tokens": length, "max_new_tokens": length, "do_sample": False}
    seconds = [
        seconds_for(lambda: model.generate(prompts, attention_mask=torch.ones_like(prompts), **options))
        for _ in range(2)
    ]
    return {
        "work": f"generate {texts}",
        "peer": f"transformers {transformers.__version__}",
        "tokens_per_second": round(texts * length / seconds[-1], 1),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="text to train on")
    parser.add_argument("--model", type=Path, help="a model's folder to generate with")
    parser.add_argument("--steps", type=int, default=300)
    arguments = parser.parse_args()
    if arguments.data and (not arguments.data.is_file() or arguments.data.stat().st_size <= ROW_TOKENS):
        parser.error(f"--data: {arguments.data} is not a file of over {ROW_TOKENS} bytes")
    if arguments.steps < 1:
        parser.error("--steps needs to be positive")

    torch.manual_seed(0)
    for size in (1024, 2048):
        print(json.dumps(time_gemm(size)), flush=True)
    if arguments.data:
        print(json.dumps(time_training(arguments.data, arguments.steps)))
    if arguments.model:
        for texts in (1, 4):
            print(json.dumps(time_generation(arguments.model, texts)))


if __name__ == "__main__":
    main()

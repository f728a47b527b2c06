#!/usr/bin/env python3
"""Makes dpo/: preference pairs for the model in qwen3_moe/, and what PyTorch computes in DPO on them.

    pip install torch transformers peft
    tests/data/make_dpo.py

pairs.jsonl     five records of prompt_ids, chosen_ids and rejected_ids
expected.json   each step's loss, metrics and gradient norm: of the whole model, and of adapters on attention
"""

import copy
import json
import random
from pathlib import Path

import peft
import torch
import transformers

HERE = Path(__file__).parent
BETA = 0.1
STEPS = 4
Pair = dict[str, list[int]]


def draw_pairs(vocabulary: int) -> list[Pair]:
    draw = random.Random(0)
    return [
        {
            field: [draw.randrange(2, vocabulary) for _ in range(draw.randint(1, 9))]
            for field in ("prompt_ids", "chosen_ids", "rejected_ids")
        }
        for _ in range(5)
    ]


def log_probs(model: torch.nn.Module, pairs: list[Pair], field: str) -> torch.Tensor:
    """Of each pair's answer in `field`, given its prompt."""
    sums = []
    for pair in pairs:
        ids = torch.tensor(pair["prompt_ids"] + pair[field])
        each = model(ids[None]).logits[0, :-1].log_softmax(-1).gather(1, ids[1:, None])
        sums.append(each[len(pair["prompt_ids"]) - 1 :].sum())
    return torch.stack(sums)


def train(policy: torch.nn.Module, reference: torch.nn.Module, pairs: list[Pair]) -> list[dict[str, float]]:
    trained = [weight for weight in policy.parameters() if weight.requires_grad]
    adamw = torch.optim.AdamW(trained, lr=1e-3, betas=(0.9, 0.95), eps=1e-8, weight_decay=0)
    steps = []
    for _ in range(STEPS):
        chosen, rejected = (
            BETA * (log_probs(policy, pairs, field) - log_probs(reference, pairs, field).detach())
            for field in ("chosen_ids", "rejected_ids")
        )
        loss = -torch.nn.functional.logsigmoid(chosen - rejected).mean()
        adamw.zero_grad()
        loss.backward()
        figures = {
            "loss": loss,
            "grad_norm": torch.nn.utils.clip_grad_norm_(trained, max_norm=1),
            "reward_accuracy": (chosen > rejected).float().mean(),
            "reward_margin": (chosen - rejected).mean(),
            "chosen_reward": chosen.mean(),
            "rejected_reward": rejected.mean(),
        }
        steps.append({name: value.item() for name, value in figures.items()})
        adamw.step()
    return steps


def with_adapters(model: torch.nn.Module) -> torch.nn.Module:
    """Element i of each A is sin(i) / 8, which the test repeats."""
    config = peft.LoraConfig(r=4, lora_alpha=16, target_modules=["q_proj", "k_proj", "v_proj", "o_proj"])
    adapted: torch.nn.Module = peft.get_peft_model(copy.deepcopy(model), config)
    for name, weight in adapted.named_parameters():
        if "lora_A" in name:
            weight.data = torch.arange(weight.numel()).float().sin().reshape(weight.shape) / 8
    return adapted


def main() -> None:
    model = transformers.AutoModelForCausalLM.from_pretrained(HERE / "qwen3_moe", dtype=torch.float32)
    pairs = draw_pairs(model.config.vocab_size)
    expected = {
        "full": train(copy.deepcopy(model), model, pairs),
        "adapters": train(with_adapters(model), model, pairs),
    }
    folder = HERE / "dpo"
    folder.mkdir(exist_ok=True)
    (folder / "pairs.jsonl").write_text("".join(json.dumps(pair) + "\n" for pair in pairs))
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()

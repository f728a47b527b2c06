"""Times transformers with PEFT on the models in bench/models, as weft_bench's gpu_adapters does."""

import gc
import json
from collections.abc import Iterator
from pathlib import Path

import torch
from gpu_training import time_steps
from gpu_workloads import DEVICE, Row

MODELS = Path(__file__).resolve().parent.parent / "models"
ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
DELTA_RULE = ["in_proj_qkv", "in_proj_z", "in_proj_b", "in_proj_a", "out_proj"]
EXPERTS = ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]


def _adapted(name: str, modules: list[str], parameters: list[str] | None) -> Row:
    # Only this command needs PEFT.
    import peft
    import transformers

    fields = json.loads((MODELS / f"{name}.json").read_bytes())
    config = transformers.AutoConfig.for_model(**fields, use_cache=False)
    with torch.device(DEVICE):
        base = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, experts_implementation="grouped_mm"
        )
    base.gradient_checkpointing_enable({"use_reentrant": False})
    lora = peft.LoraConfig(r=16, target_modules=modules, target_parameters=parameters)
    model = peft.get_peft_model(base, lora).train()

    def loss_of(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        loss: torch.Tensor = model(inputs, labels=targets, shift_labels=targets.contiguous()).loss
        return loss

    row = time_steps("peft", model, loss_of, batch=1, length=4096, vocabulary=config.vocab_size)
    return row | {"work": "adapters", "shape": name, "form": "experts" if parameters else "attention"}


def adapters() -> Iterator[Row]:
    for job in [
        ("qwen3-30b-half", ATTENTION, EXPERTS),
        ("gpt-oss-20b", ATTENTION, None),
        ("qwen3.5-35b-half", ATTENTION + DELTA_RULE, None),
    ]:
        yield _adapted(*job)
        gc.collect()

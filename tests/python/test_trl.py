from pathlib import Path
from typing import Any

import datasets
import peft
import pytest
import tokenizers
import torch
import transformers
import trl
from comparing import assert_close, weft_operators_behind
from families import VOCABULARY, tiny_model

import weft_torch


def fine_tune(
    model: Any, folder: Path, device: str, packing: bool
) -> tuple[torch.Tensor, dict[str, Any], set[str]]:
    """Each step's loss, the trained adapters, and the operators of Weft that ran."""
    words = tokenizers.models.WordLevel({str(token): token for token in range(VOCABULARY)}, unk_token="1")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="0", eos_token="2"
    )
    texts = [[3 + (text * i) % 89 for i in range(5 + text % 13)] for text in range(24)]
    # Unlike Adam, SGD keeps a small difference between two gradients small.
    options = {"optim": "sgd", "learning_rate": 0.5, "max_steps": 3, "per_device_train_batch_size": 2}
    options |= {"gradient_accumulation_steps": 2, "logging_steps": 1, "save_strategy": "no", "bf16": False}
    trainer = trl.SFTTrainer(
        model,
        trl.SFTConfig(str(folder), use_cpu=device == "cpu", packing=packing, max_length=32, **options),
        train_dataset=datasets.Dataset.from_dict({"input_ids": texts}),
        processing_class=tokenizer,
        peft_config=peft.LoraConfig(
            r=4, target_modules=["q_proj", "v_proj"], target_parameters=["gate_up_proj", "down_proj"]
        ),
    )
    used: set[str] = set()
    model.model.layers[-1].register_forward_hook(lambda _, __, out: used.update(weft_operators_behind(out)))
    trainer.train()
    losses = torch.tensor([entry["loss"] for entry in trainer.state.log_history if "loss" in entry])
    return losses, peft.get_peft_model_state_dict(trainer.model), used


@pytest.mark.parametrize("packing", [False, True])
@pytest.mark.parametrize("where", ["cpu", "cuda"])
def test_sft_with_lora_matches_eager(tmp_path: Path, where: str, packing: bool) -> None:
    if where != ("cuda" if torch.cuda.is_available() else "cpu"):
        pytest.skip("accelerate keeps one device for the whole process")
    model = weft_torch.patch(tiny_model("qwen3_moe", "weft", num_hidden_layers=2))
    losses, adapters, used = fine_tune(model, tmp_path, where, packing)
    eager = tiny_model("qwen3_moe", "eager", num_hidden_layers=2)
    expected_losses, expected_adapters, _ = fine_tune(eager, tmp_path, where, packing)

    assert used == {"experts", "attention", "rms_norm", "rope"}
    assert len(losses) == 3
    assert_close(losses.to(where), expected_losses.to(where))
    assert any("experts" in name for name in adapters)
    for name, expected in expected_adapters.items():
        assert expected.any(), f"{name} was not trained"
        assert_close(adapters[name], expected, name=name)

#!/usr/bin/env python3
"""Makes a folder like qwen3_moe/: a small random model, a batch, and what transformers computes on them.

    pip install torch transformers
    tests/data/make_reference.py tests/data/qwen3_moe tests/data/llama

config.json, model.safetensors   the model, as save_pretrained writes it (llama's in several files)
batch.jsonl                      six documents; labels line up with input_ids, and -100 is ignored
expected.json                    the count of targets, their mean loss, and five steps of AdamW
gradients.safetensors            that loss's gradients, under the model's names

A new draw need not be the stored one, and may take minutes. The tests take every value from the folder.
"""

import argparse
import copy
import itertools
import json
import math
import tempfile
from pathlib import Path

import torch
import transformers

IGNORED = -100
Document = dict[str, list[int]]
Fields = dict[str, object]

COMMON: Fields = {
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 256,
    "eos_token_id": 1,
    "pad_token_id": None,
}
# The families share their sizes, and so most of their kernels.
SMALL: Fields = {"vocab_size": 32, "hidden_size": 32, "head_dim": 8, "intermediate_size": 16}
SMALL_MOE: Fields = SMALL | {"num_local_experts": 4, "num_experts_per_tok": 2}
GLM: Fields = SMALL | {"model_type": "glm4_moe", "moe_intermediate_size": 16, "num_experts_per_tok": 2}

# Each folder's config.
MODELS: dict[str, Fields] = {
    "qwen3_moe": {
        "vocab_size": 101,
        "hidden_size": 64,
        "head_dim": 16,
        "num_experts": 8,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "norm_topk_prob": True,
        "tie_word_embeddings": True,
    },
    "qwen3_moe_odd": {
        "model_type": "qwen3_moe",
        "vocab_size": 37,
        "hidden_size": 22,
        "head_dim": 6,
        "num_experts": 5,
        "num_experts_per_tok": 3,
        "moe_intermediate_size": 9,
        "pad_token_id": 3,
    },
    "qwen3_moe_mixed": SMALL_MOE
    | {
        "model_type": "qwen3_moe",
        "moe_intermediate_size": 16,
        "mlp_only_layers": [1],
        "use_sliding_window": True,
        "sliding_window": 11,
        "rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0},
    },
    "olmoe": SMALL_MOE | {"attention_bias": True},
    "mixtral": SMALL_MOE | {"sliding_window": 11},
    "mistral": SMALL | {"sliding_window": 11},
    "qwen2": SMALL | {"use_sliding_window": True, "sliding_window": 11, "max_window_layers": 1},
    "qwen2_moe": SMALL
    | {
        "num_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
        "shared_expert_intermediate_size": 32,
        "mlp_only_layers": [1],
        "use_sliding_window": True,
        "sliding_window": 11,
    },
    "granitemoe": SMALL_MOE
    | {
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.2,
        "residual_multiplier": 0.4,
        "logits_scaling": 0.75,
        "tie_word_embeddings": True,
    },
    "glm4_moe": GLM
    | {
        "n_routed_experts": 8,
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 2.5,
        "attention_bias": True,
        "use_qk_norm": True,
    },
    "glm4_moe_plain": GLM | {"n_routed_experts": 4, "n_shared_experts": 2, "norm_topk_prob": False},
    "deepseek_v4": {
        "vocab_size": 32,
        "hidden_size": 16,
        "num_hidden_layers": 3,
        "num_key_value_heads": 1,
        "layer_types": ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"],
        "compress_rates": {"compressed_sparse_attention": 4, "heavily_compressed_attention": 12},
        "sliding_window": 7,
        "head_dim": 16,
        "q_lora_rank": 16,
        "o_groups": 2,
        "o_lora_rank": 8,
        "index_n_heads": 32,
        "index_head_dim": 8,
        "index_topk": 5,
        "partial_rotary_factor": 0.5,
        "rope_parameters": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64},
        "mlp_layer_types": ["hash_moe", "moe", "moe"],
        "n_routed_experts": 4,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 16,
        "swiglu_limit": 1.5,
    },
    "llama": SMALL
    | {
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": {
            "rope_type": "llama3",
            "rope_theta": 100.0,
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 32,
        },
    },
    "qwen3": SMALL
    | {
        "use_sliding_window": True,
        "sliding_window": 11,
        "head_dim": 32,  # The gradient of a norm over 8 channels is too noisy in bf16.
        "max_window_layers": 1,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 100.0,
            "factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
}


def draw_model(name: str) -> transformers.PreTrainedModel:
    """Weights are far larger than a new model's, so that every part moves the loss."""
    config = transformers.AutoConfig.for_model(**({"model_type": name} | COMMON | MODELS[name]))
    model: transformers.PreTrainedModel = transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation="eager", experts_implementation="eager"
    )
    for key, weight in model.state_dict().items():
        if key.endswith("tid2eid"):
            weight.random_(config.n_routed_experts)
        elif key.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.05 if "e_score" in key else 0.2)
        elif "q_norm" in key:
            # Gains near 1 make attention so sharp that transformers' own bf16 gradients are 3% to 5% off.
            torch.nn.init.uniform_(weight, 0.3, 0.7)
        elif weight.dim() == 1:
            torch.nn.init.uniform_(weight, 0.6, 1.4)
        else:
            torch.nn.init.normal_(weight, std=weight.size(-1) ** -0.5)
    return model


def draw_documents(vocabulary: int) -> list[Document]:
    documents = []
    for length, hidden_labels in [(67, 0), (2, 0), (31, 11), (48, 0), (9, 0), (17, 17)]:
        ids = torch.randint(vocabulary, [length]).tolist()
        document = {"input_ids": ids}
        if hidden_labels:
            document["labels"] = [IGNORED] * hidden_labels + ids[hidden_labels:]
        documents.append(document)
    return documents


def targets(document: Document) -> list[int]:
    return document.get("labels", document["input_ids"])[1:]


def count_targets(documents: list[Document]) -> int:
    return sum(label != IGNORED for document in documents for label in targets(document))


def differentiate(model: torch.nn.Module, documents: list[Document]) -> float:
    """Gives the mean loss and leaves its gradients in the model. Each document runs alone."""
    model.zero_grad()
    logits = torch.cat([model(torch.tensor([each["input_ids"]])).logits[0, :-1] for each in documents])
    labels = torch.tensor([label for each in documents for label in targets(each)])
    loss = torch.nn.functional.cross_entropy(logits, labels, ignore_index=IGNORED)
    loss.backward()
    return float(loss.detach())


def train(model: torch.nn.Module, documents: list[Document], noise: float = 0) -> list[dict[str, float]]:
    """Five steps on a copy, whose weights first get relative `noise`."""
    model = copy.deepcopy(model)
    with torch.no_grad():
        for weight in model.parameters():
            weight += noise * weight * torch.randn_like(weight)
    adamw = torch.optim.AdamW(model.parameters(), lr=1e-3, betas=(0.9, 0.95), eps=1e-8, weight_decay=0)
    steps = []
    for _ in range(5):
        loss = differentiate(model, documents)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1)
        adamw.step()
        steps.append({"loss": loss, "grad_norm": float(norm)})
    return steps


def bf16_error(model: transformers.PreTrainedModel, documents: list[Document]) -> float:
    """The largest relative error of any gradient that transformers computes in bf16, on rounded weights."""
    exact, half = copy.deepcopy(model), copy.deepcopy(model)
    pairs = list(zip(half.parameters(), exact.parameters(), strict=True))
    for rounded, weight in pairs:
        rounded.data = rounded.data.bfloat16()
        weight.data = rounded.data.float()
    differentiate(exact, documents)
    errors: list[float] = []
    for attention in ["eager", "sdpa"]:
        half.set_attn_implementation(attention)
        differentiate(half, documents)
        errors += (float((got.grad - want.grad).norm() / want.grad.norm()) for got, want in pairs)
    return max(errors)


def with_every_expert(model: transformers.PreTrainedModel) -> transformers.PreTrainedModel:
    """A copy in which each token takes all experts, so that rounding flips no choice."""
    config = copy.deepcopy(model.config)
    for name, weight in model.state_dict().items():
        if name.endswith("experts.down_proj"):
            config.num_experts_per_tok = len(weight)
    if hasattr(config, "n_group"):
        config.topk_group = config.n_group
    unrouted: transformers.PreTrainedModel = type(model)(config)
    unrouted.load_state_dict(model.state_dict())
    return unrouted


def fewest_rows(model: transformers.PreTrainedModel, documents: list[Document]) -> float:
    """How many of the tokens that have a target go to the least used expert."""
    has_target = torch.tensor([label != IGNORED for each in documents for label in [*targets(each), IGNORED]])
    model = copy.deepcopy(model)
    choices = {
        module: list[torch.Tensor]() for name, module in model.named_modules() if name.endswith(".experts")
    }
    for experts in choices:
        experts.register_forward_pre_hook(lambda module, inputs: choices[module].append(inputs[1]))
    differentiate(model, documents)
    loads = [
        torch.cat(chosen)[has_target].flatten().bincount(minlength=len(experts.down_proj))
        for experts, chosen in choices.items()
    ]
    return min((int(load.min()) for load in loads), default=math.inf)


def suits_bf16(model: transformers.PreTrainedModel, documents: list[Document]) -> bool:
    """Whether a correct computation in bf16 is likely to stay inside the bounds that the tests set.

    It is not if an expert has so few rows that a flipped choice or two are much of its gradient, or if the
    terms of a small tensor's gradient nearly cancel.
    """
    return fewest_rows(model, documents) >= 16 and bf16_error(with_every_expert(model), documents) < 0.75 / 32


def draw(name: str) -> tuple[transformers.PreTrainedModel, list[Document], list[dict[str, float]]]:
    """The first draw that suits bf16, and in which rounding in f32 flips no choice of experts."""
    for seed in itertools.count():
        torch.manual_seed(seed)
        model = draw_model(name)
        documents = draw_documents(model.config.vocab_size)
        # No test runs DeepSeek-V4's reference in bf16.
        if name != "deepseek_v4" and not suits_bf16(model, documents):
            continue
        steps = train(model, documents)
        pairs = zip(steps, train(model, documents, noise=2e-6), strict=True)
        if all(math.isclose(step["grad_norm"], shaken["grad_norm"], rel_tol=1e-5) for step, shaken in pairs):
            break
    return model, documents, steps


def make(folder: Path) -> None:
    model, documents, steps = draw(folder.name)
    model.save_pretrained(folder, max_shard_size="20KB" if folder.name == "llama" else "5GB")
    (folder / "generation_config.json").unlink(missing_ok=True)
    (folder / "batch.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in documents))
    expected = {
        "made_with": f"transformers {transformers.__version__}, torch {torch.__version__}, f32",
        "tokens": count_targets(documents),
        "loss": differentiate(model, documents),
        "steps": steps,
    }
    (folder / "expected.json").write_text(f"{json.dumps(expected, indent=1)}\n")

    # Saved as a model, the gradients get the checkpoint's names and layout.
    with torch.no_grad(), tempfile.TemporaryDirectory(dir=folder) as scratch:
        for weight in model.parameters():
            weight.copy_(torch.zeros_like(weight) if weight.grad is None else weight.grad)
        model.save_pretrained(scratch)
        Path(scratch, "model.safetensors").replace(folder / "gradients.safetensors")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path, help=f"each named one of {', '.join(MODELS)}")
    for folder in parser.parse_args().folders:
        make(folder)


if __name__ == "__main__":
    main()

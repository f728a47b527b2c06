#!/usr/bin/env python3
"""Compares Weft with eager transformers on a tiny model of each family that has experts.

The loss and every gradient must agree on a full, a padded and a packed batch, or Weft must refuse the model.
It prints a line for each family and the counts, and fails if any family differs.
"""

import argparse
import collections
import dataclasses
import importlib
import sys
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from comparing import assert_close, tolerance, weft_operators_behind
from torch import Tensor

import weft_torch

VOCABULARY, LENGTH = 96, 24

# A config takes those of these that it has. Windows and sparse selections are shorter than a sequence.
_SIZES = {
    0: "pad_token_id num_kv_shared_layers num_mtp_layers num_nextn_predict_layers max_window_layers",
    1: "bos_token_id n_group topk_group n_groups first_k_dense_replace num_dense_layers",
    2: "eos_token_id num_key_value_heads swa_num_key_value_heads num_experts_per_tok moe_topk moe_k "
    "index_n_heads index_num_heads indexer_n_heads linear_num_key_heads o_groups zero_expert_num num_layers "
    "index_topk_blocks top_k_experts",
    4: "num_hidden_layers num_attention_heads swa_num_attention_heads num_sliding_attention_heads "
    "linear_num_heads linear_num_value_heads index_block_size",
    8: "num_experts n_routed_experts num_local_experts moe_num_experts sliding_window sliding_window_size "
    "index_topk indexer_budget mamba_n_heads mamba_num_heads mamba_chunk_size chunk_size",
    16: "qk_rope_head_dim qk_nope_head_dim linear_head_dim linear_key_head_dim linear_value_head_dim "
    "mamba_head_dim mamba_d_state ssm_state_size hidden_size_per_layer_input",
    32: "head_dim swa_head_dim v_head_dim qk_head_dim index_head_dim indexer_head_dim q_lora_rank "
    "kv_lora_rank o_lora_rank router_hidden_size hc_lowrank",
    48: "intermediate_size moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "moe_shared_expert_intermediate_size dense_intermediate_size ffn_hidden_size expert_ffn_hidden_size "
    "share_expert_dim shared_experts_intermediate_size first_dense_intermediate_size moe_hidden_size",
    VOCABULARY: "vocab_size vocab_size_per_layer_input unpadded_vocab_size ngram_vocab_size_base",
    128: "hidden_size",
}
_TINY = {name: size for size, names in _SIZES.items() for name in names.split()}

# What some families need beside that, to have experts and attention within four layers.
_SPECIAL: dict[str, dict[str, Any]] = {
    "bailing_hybrid": {"layer_group_size": 2},
    "deepseek_ocr2": {"mlp_layer_types": ["dense", "sparse"] * 2},
    "dots1": {"n_shared_experts": 1},
    "ernie4_5_vl_moe": {"moe_intermediate_size": [48, 48], "hidden_size": 512},
    "gemma4": {"enable_moe_block": True, "global_head_dim": 64, "final_logit_softcapping": 2.0},
    "glm4v_moe": {"hidden_size": 512},
    "glm5_next": {"index_kpool": 4, "qk_rope_head_dim": 0},
    "granitemoe": {"logits_scaling": 3.0},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
    "hy_v4_vl": {"qk_rope_head_dim": 64, "index_head_dim": 64},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "kimi_linear": {"layer_types": ["linear_attention", "full_attention"] * 2},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"head_dim": 16},
    "qwen4_exp": {"indexer_kv_heads": 1, "indexer_compress_ratio": 2},
    "unlimited_ocr": {"num_key_value_heads": 4},
    "zaya": {"num_experts_per_tok": 1},
}


def all_families() -> list[str]:
    """Those whose experts transformers lets another library compute."""
    files = (Path(transformers.__file__).parent / "models").glob("*/modeling_*.py")
    return sorted(file.parent.name for file in files if "@use_experts_implementation" in file.read_text())


def _model_class(family: str) -> Any:
    """Of a model that also sees or hears, only the language model."""
    module = importlib.import_module(f"transformers.models.{family}.modeling_{family}")
    endings = ("ForCausalLM", "TextModel", "ForTokenClassification")
    return next(
        getattr(module, name) for ending in endings for name in module.__all__ if name.endswith(ending)
    )


def tiny_model(family: str, implementation: str, **fields: Any) -> Any:
    """Each call gives the same weights."""
    model_class = _model_class(family)
    config_class = model_class.config_class.sub_configs.get("text_config", model_class.config_class)
    names = {field.name for field in dataclasses.fields(config_class)}
    sizes = {name: size for name, size in _TINY.items() if name in names}
    if "kv_lora_rank" in names:
        sizes["num_key_value_heads"] = sizes["num_attention_heads"]
        sizes.pop("head_dim", None)
    config = config_class(**sizes | _SPECIAL.get(family, {}) | fields)
    torch.manual_seed(0)
    model = model_class._from_config(
        config, dtype=torch.float32, experts_implementation=implementation, attn_implementation=implementation
    )
    # Biases, sinks and norms' weights start as constants, which would hide a mistake in their use.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.05 * torch.randn_like(parameter)
    return model.eval()


def batch(kind: str) -> dict[str, Tensor]:
    """A "full", "padded" or "packed" batch. No label is predicted from padding or from another sequence."""
    tokens = (torch.arange(3 * LENGTH).square() % 89 + 3).view(3, LENGTH)
    places = torch.arange(LENGTH)
    if kind == "padded":
        mask = torch.stack([places >= 0, places < 15, places >= 5])
        labels = tokens.where(mask & mask.roll(1, 1), -100)
        return {"input_ids": tokens * mask, "attention_mask": mask.long(), "labels": labels}
    if kind == "packed":
        positions = torch.stack([places, places % 13, places % 23])
        return {"input_ids": tokens, "position_ids": positions, "labels": tokens.where(positions > 0, -100)}
    return {"input_ids": tokens, "labels": tokens}


def loss_of(model: Any, inputs: dict[str, Tensor]) -> Tensor:
    if model.get_output_embeddings() is not None:
        return model(**inputs, use_cache=False).loss
    out = model(**{name: value for name, value in inputs.items() if name != "labels"}, use_cache=False)[0]
    counted = out[inputs.get("attention_mask", torch.ones(3, LENGTH)).bool()]
    return (counted - torch.arange(counted.shape[1]).sin()).square().mean()


def gradients_of(model: torch.nn.Module, loss: Tensor) -> dict[str, Tensor]:
    model.zero_grad()
    loss.backward()
    return {name: value.grad for name, value in model.named_parameters() if value.grad is not None}


def assert_same_gradients(got: dict[str, Tensor], expected: dict[str, Tensor], share: float) -> None:
    assert got.keys() == expected.keys(), f"only one has a gradient for {got.keys() ^ expected.keys()}"
    # Some gradients are zero but for rounding, such as that of a bias of the keys.
    noise = 1e-3 * max(gradient.abs().max().item() for gradient in expected.values())
    for name, gradient in expected.items():
        largest = max(gradient.abs().max().item(), noise)
        difference = (got[name] - gradient).abs().max().item()
        assert difference <= share * largest, f"{name} differs by {difference / largest:.1e} of its largest"


def assert_matches(model: Any, eager: Any, inputs: dict[str, Tensor]) -> set[str]:
    """Returns the operators of Weft that `model` has run."""
    loss, expected = loss_of(model, inputs), loss_of(eager, inputs)
    share = tolerance(torch.float32)
    assert_close(loss, expected, share, name="the loss")
    assert_same_gradients(gradients_of(model, loss), gradients_of(eager, expected), share)
    return weft_operators_behind(loss)


def _first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"


def verdict(family: str) -> tuple[str, str]:
    batches = [batch(kind) for kind in ("full", "padded", "packed")]
    try:
        eager = tiny_model(family, "eager")
        for inputs in batches:
            loss_of(eager, inputs).backward()
    except Exception as error:
        return "not built", _first_line(error)
    try:
        model = weft_torch.patch(tiny_model(family, "weft"))
        used = set.intersection(*(assert_matches(model, eager, inputs) for inputs in batches))
    except Exception as error:
        refuses = isinstance(error, ValueError) and str(error).startswith("Weft cannot serve")
        return "refused" if refuses else "different", _first_line(error)
    if not used & {"experts", "grouped_mm"}:
        return "not built", "its tiny model has no experts"
    return "equal", ", ".join(sorted(used))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("families", nargs="*", help="folders of transformers/models; by default all")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    torch.set_default_device(arguments.device)
    transformers.logging.set_verbosity_error()
    warnings.simplefilter("ignore")
    counts: collections.Counter[str] = collections.Counter()
    for family in arguments.families or all_families():
        outcome, detail = verdict(family)
        counts[outcome] += 1
        print(f"{family:22} {outcome:10} {detail}", flush=True)
    print(f"{counts.total()} families:", ", ".join(f"{count} {name}" for name, count in counts.most_common()))
    sys.exit(counts["different"] > 0)


if __name__ == "__main__":
    main()

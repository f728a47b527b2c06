#!/usr/bin/env python3
"""Makes published/: small random models in the forms in which large ones are published.

    pip install torch safetensors transformers accelerate peft
    tests/data/make_published.py

deepseek_v3_fp8/    FP8 in blocks of 16, some of them short, and a layer for multi-token prediction
deepseek_v4_fp4/    DeepSeek's own names; FP4 experts, other matrices in FP8, all scales in e8m0
gpt_oss_mxfp4/      MXFP4 experts; peft/ has adapters that PEFT made for them and for the attention
gemma4_vision/      a nested config, and a vision tower

Each expected.json has transformers' loss on batch.jsonl, in f32. transformers decodes the weights itself,
except for the short blocks, which it cannot read without a GPU.
"""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import peft
import torch
import transformers
from make_adapted import load, loss_of
from make_reference import Document
from reference_configs import Fields
from safetensors.torch import load_file, save_file

Tensors = dict[str, torch.Tensor]

HERE = Path(__file__).parent / "published"
BLOCK = 16
SIZES: Fields = {
    "vocab_size": 32,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 256,
    "bos_token_id": 0,
    "eos_token_id": 1,
    "pad_token_id": None,
}
FP8: Fields = {
    "quant_method": "fp8",
    "fmt": "e4m3",
    "activation_scheme": "dynamic",
    "weight_block_size": [BLOCK, BLOCK],
}


def draw(folder: Path, **fields: object) -> Tensors:
    """Saves a model in bf16, with weights so large that every part moves the loss."""
    config = transformers.AutoConfig.for_model(**fields)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for key, weight in model.state_dict().items():
        if key.endswith("tid2eid"):
            weight.random_(config.n_routed_experts)
        elif key.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.1)
        elif weight.dim() < 2:
            torch.nn.init.uniform_(weight, 0.6, 1.4)
        else:
            torch.nn.init.normal_(weight, std=weight.size(-1) ** -0.5)
    model.bfloat16().save_pretrained(folder)
    (folder / "generation_config.json").unlink()
    return load_file(folder / "model.safetensors")


def store(folder: Path, tensors: Tensors, **fields: object) -> None:
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text()) | fields
    (folder / "config.json").write_text(f"{json.dumps(config, indent=1)}\n")


def fp8_blocks(shape: torch.Size) -> tuple[torch.Tensor, torch.Tensor]:
    """Random codes, and a scale for each block."""
    scales = (torch.rand([-(-side // BLOCK) for side in shape]) + 0.5) / 400
    return (torch.randn(shape) * 64).to(torch.float8_e4m3fn), scales


def random_bytes(low: int, high: int, *shape: int) -> torch.Tensor:
    return torch.randint(low, high, shape, dtype=torch.uint8)


def deepseek_v3_fp8(folder: Path, documents: list[Document]) -> dict[str, float]:
    latents = {"q_lora_rank": 16, "kv_lora_rank": 16, "qk_nope_head_dim": 8, "qk_rope_head_dim": 8}
    experts = {"n_routed_experts": 4, "num_experts_per_tok": 2, "n_group": 1, "topk_group": 1}
    widths = {"v_head_dim": 8, "intermediate_size": 40, "moe_intermediate_size": 32}
    fields = SIZES | latents | experts | widths
    floats = draw(folder, model_type="deepseek_v3", num_key_value_heads=4, first_k_dense_replace=1, **fields)
    tensors = dict(floats)
    for name in [name for name in floats if "_proj" in name]:
        codes, scales = fp8_blocks(floats[name].shape)
        tensors |= {name: codes, f"{name}_scale_inv": scales}
        each = scales.repeat_interleave(BLOCK, 0).repeat_interleave(BLOCK, 1)
        floats[name] = codes.float() * each[: codes.size(0), : codes.size(1)]
    store(folder, floats)
    loss = loss_of(load(folder), documents)
    for name in [name for name in tensors if name.startswith("model.layers.1.self_attn.")]:
        tensors[name.replace(".1.", ".2.")] = tensors[name].clone()
    tensors["model.layers.2.eh_proj.weight"] = torch.randn(32, 64).bfloat16()
    store(folder, tensors, quantization_config=FP8, num_nextn_predict_layers=1)
    return {"loss": loss}


def deepseek_v4_fp4(folder: Path, documents: list[Document]) -> dict[str, float]:
    layers: Fields = {
        "layer_types": ["sliding_attention", "compressed_sparse_attention"],
        "mlp_layer_types": ["hash_moe", "moe"],
        "partial_rotary_factor": 0.5,
    }
    heads = {"num_key_value_heads": 1, "head_dim": 16, "q_lora_rank": 16, "o_groups": 2, "o_lora_rank": 16}
    indexer = {"sliding_window": 7, "index_n_heads": 32, "index_head_dim": 8, "index_topk": 5}
    experts = {"n_routed_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    tensors: Tensors = {}
    saved = draw(folder, model_type="deepseek_v4", **(SIZES | layers | heads | indexer | experts))
    for key, weight in saved.items():
        name = key.removeprefix("model.").replace("embed_tokens", "embed").replace("hc_head.hc_", "hc_head_")
        name = name.replace("attn.norm.", "attn.kv_norm.")
        scale = f"{name.removesuffix('weight')}scale"
        if ".experts." in name:
            rows, columns = weight.shape
            tensors[name] = random_bytes(0, 256, rows, columns // 2).view(torch.int8)
            tensors[scale] = random_bytes(122, 125, rows, columns // 32).view(torch.float8_e8m0fnu)
        elif re.search(r"(attn\.w|indexer\.wq_b|shared_experts\.w)\w*\.weight", name):
            tensors[name], scales = fp8_blocks(weight.shape)
            tensors[scale] = random_bytes(117, 120, *scales.shape).view(torch.float8_e8m0fnu)
        else:
            tensors[name] = weight
    for part in ("weight", "scale"):
        tensors[f"mtp.0.ffn.experts.0.w1.{part}"] = tensors[f"layers.1.ffn.experts.0.w1.{part}"].clone()
    store(folder, tensors, quantization_config=FP8 | {"scale_fmt": "ue8m0"}, expert_dtype="fp4")
    return {"loss": loss_of(load(folder), documents)}


def gpt_oss_mxfp4(folder: Path, documents: list[Document]) -> dict[str, float]:
    heads = {"num_key_value_heads": 2, "head_dim": 8, "sliding_window": 11}
    experts = {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 64}
    tensors = draw(folder, model_type="gpt_oss", **(SIZES | heads | experts))
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        count, inputs, outputs = tensors.pop(name).shape
        tensors[f"{name}_blocks"] = random_bytes(0, 256, count, outputs, inputs // 32, 16)
        tensors[f"{name}_scales"] = random_bytes(122, 125, count, outputs, inputs // 32)
    store(folder, tensors, quantization_config={"quant_method": "mxfp4"})
    model = load(folder)
    losses = {"loss": loss_of(model, documents)}
    config = peft.LoraConfig(
        r=2,
        lora_alpha=3,
        target_modules=["q_proj", "o_proj"],
        target_parameters=["mlp.experts.gate_up_proj", "mlp.experts.down_proj"],
        init_lora_weights=False,
    )
    adapted = peft.get_peft_model(model, config)
    adapted.peft_config["default"].base_model_name_or_path = folder.name
    adapted.save_pretrained(folder / "peft", save_embedding_layers=False)
    (folder / "peft/README.md").unlink()
    return losses | {"peft": loss_of(adapted, documents)}


def gemma4_vision(folder: Path, documents: list[Document]) -> dict[str, float]:
    heads = {"num_key_value_heads": 2, "head_dim": 8, "global_head_dim": 16, "sliding_window": 11}
    text = SIZES | heads | {"intermediate_size": 16, "hidden_size_per_layer_input": 0, "pad_token_id": 0}
    experts = {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 32}
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "position_embedding_size": 4}
    vision |= {"num_attention_heads": 1, "num_key_value_heads": 1, "head_dim": 8, "patch_size": 2}
    draw(folder, model_type="gemma4", text_config=text | experts, vision_config=vision)
    (folder / "processor_config.json").write_text('{"processor_class": "Gemma4Processor"}\n')
    return {"loss": loss_of(load(folder), documents)}


def make(draw_folder: Callable[[Path, list[Document]], dict[str, float]]) -> None:
    torch.manual_seed(0)
    folder = HERE / draw_folder.__name__
    shutil.rmtree(folder, ignore_errors=True)
    documents = [{"input_ids": torch.randint(32, [length]).tolist()} for length in (37, 2, 19)]
    losses = draw_folder(folder, documents)
    expected = {"made_with": f"transformers {transformers.__version__}, peft {peft.__version__}"} | losses
    (folder / "batch.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in documents))
    (folder / "expected.json").write_text(f"{json.dumps(expected, indent=1)}\n")
    print(folder.name, losses)


if __name__ == "__main__":
    for each in (deepseek_v3_fp8, deepseek_v4_fp4, gpt_oss_mxfp4, gemma4_vision):
        make(each)

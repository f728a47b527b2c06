#!/usr/bin/env python3
"""Makes a folder like qwen3_moe/: a small random model, a batch, and what transformers computes on them.

    pip install torch transformers
    tests/data/make_reference.py tests/data/qwen3_moe
    tests/data/make_reference.py tests/data/qwen3_moe_odd --vocabulary 37 --hidden 22 --head-size 6 \\
        --experts 5 --top-k 3 --expert-width 9 --untied --plain-weights --padding-token 3

config.json, model.safetensors   the model, as save_pretrained writes it
batch.jsonl                      six documents; labels line up with input_ids, and -100 is ignored
expected.json                    the count of targets, their mean loss, and five steps of AdamW
gradients.safetensors            that loss's gradients, under the model's names

The draw depends on the seed and on the libraries' versions. The tests take every value from the folder.
"""

import argparse
import copy
import json
import tempfile
from pathlib import Path

import torch
import transformers

IGNORED = -100
Document = dict[str, list[int]]


def draw_model(options: argparse.Namespace) -> transformers.Qwen3MoeForCausalLM:
    """Weights are far larger than a new model's, so that every part moves the loss."""
    config = transformers.Qwen3MoeConfig(
        vocab_size=options.vocabulary,
        hidden_size=options.hidden,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=options.head_size,
        num_experts=options.experts,
        num_experts_per_tok=options.top_k,
        moe_intermediate_size=options.expert_width,
        norm_topk_prob=not options.plain_weights,
        tie_word_embeddings=not options.untied,
        max_position_embeddings=256,
        eos_token_id=1,
        pad_token_id=options.padding_token,
        attn_implementation="eager",
        experts_implementation="eager",
    )
    model = transformers.Qwen3MoeForCausalLM(config)
    for weight in model.parameters():
        if weight.dim() == 1:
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


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    sizes = {"vocabulary": 101, "hidden": 64, "head-size": 16, "experts": 8, "top-k": 2, "expert-width": 32}
    for name, default in (sizes | {"seed": 0, "padding-token": None}).items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--untied", action="store_true", help="give the head its own weights")
    parser.add_argument("--plain-weights", action="store_true", help="do not renormalize routing weights")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    torch.manual_seed(options.seed)
    model = draw_model(options)
    documents = draw_documents(options.vocabulary)
    steps = train(model, documents)
    for step, shaken in zip(steps, train(model, documents, noise=2e-6), strict=True):
        if abs(shaken["grad_norm"] - step["grad_norm"]) > 1e-5 * step["grad_norm"]:
            raise SystemExit("rounding flips a choice of experts in this draw: try another --seed")

    folder = options.folder
    model.save_pretrained(folder)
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
            weight.copy_(weight.grad)
        model.save_pretrained(scratch)
        Path(scratch, "model.safetensors").replace(folder / "gradients.safetensors")


if __name__ == "__main__":
    main()

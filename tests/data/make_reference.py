#!/usr/bin/env python3
"""Makes a folder like mixtral/: a small random model, a batch, and what transformers computes on them.

    pip install torch transformers
    tests/data/make_reference.py tests/data/mixtral tests/data/llama

config.json, model.safetensors   the model, drawn from seed 0; every weight is exact in bf16
batch.jsonl                      six documents; labels line up with input_ids, and -100 is ignored
expected.json                    the count of targets, their mean loss, and five steps of AdamW in f32
gradients.safetensors            that loss's gradients, computed in f64, under the model's names
bf16.json                        the experts chosen in f64, and transformers' errors in bf16 with those

Other fixtures are built on qwen3_moe/ and qwen3_moe_odd/, and releases stored some of those. So these two
keep their model and batch, and only the results are computed again.
"""

import argparse
import copy
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import safetensors.torch
import torch
import transformers
from reference_configs import COMMON, MODELS

IGNORED = -100
KEPT = ["qwen3_moe", "qwen3_moe_odd"]
EAGER = {"attn_implementation": "eager", "experts_implementation": "eager"}
Document = dict[str, list[int]]
Model: TypeAlias = transformers.PreTrainedModel


def draw_model(name: str) -> Model:
    """Weights are far larger than a new model's, so that every part moves the loss."""
    config = transformers.AutoConfig.for_model(**({"model_type": name} | COMMON | MODELS[name]))
    model: Model = transformers.AutoModelForCausalLM.from_config(config, **EAGER)
    torch.manual_seed(0)
    for key, weight in sorted(model.state_dict().items()):
        if key.endswith("tid2eid"):
            weight.random_(config.n_routed_experts)
            continue
        if key.endswith("A_log"):
            # Some heads must remember across several chunks.
            torch.nn.init.uniform_(weight, -5, 0)
        elif key.endswith("bias"):
            torch.nn.init.normal_(weight, std=0.05 if "e_score" in key else 0.2)
        elif weight.dim() == 1:
            torch.nn.init.uniform_(weight, 0.6, 1.4)
        else:
            torch.nn.init.normal_(weight, std=weight.size(-1) ** -0.5)
        weight.copy_(weight.bfloat16())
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


def differentiate(model: Model, documents: list[Document]) -> float:
    """Gives the mean loss and leaves its gradients in the model. Each document runs alone."""
    model.zero_grad()
    logits = torch.cat([model(torch.tensor([each["input_ids"]])).logits[0, :-1] for each in documents])
    labels = torch.tensor([label for each in documents for label in targets(each)])
    loss = torch.nn.functional.cross_entropy(logits.double(), labels, ignore_index=IGNORED)
    loss.backward()
    return float(loss.detach())


def train(model: Model, documents: list[Document]) -> list[dict[str, float]]:
    adamw = torch.optim.AdamW(model.parameters(), lr=1e-3, betas=(0.9, 0.95), eps=1e-8, weight_decay=0)
    steps = []
    for _ in range(5):
        loss = differentiate(model, documents)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=1)
        adamw.step()
        steps.append({"loss": loss, "grad_norm": float(norm)})
    return steps


class TopK(torch.overrides.TorchFunctionMode):
    """Records the indices that each call of topk gives. With `replayed`, it gives the next of those."""

    def __init__(self, replayed: Iterator[torch.Tensor] | None = None) -> None:
        super().__init__()
        self.replayed = replayed
        self.recorded: list[torch.Tensor] = []

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        result = func(*args, **(kwargs or {}))
        if func not in (torch.topk, torch.Tensor.topk):
            return result
        indices = next(self.replayed) if self.replayed else result.indices
        self.recorded.append(indices)
        return torch.return_types.topk((args[0].gather(-1, indices), indices))


def watch_choices(model: Model) -> dict[torch.nn.Module, list[int]]:
    """For each layer with experts, a list that grows by the choices of each token that passes."""
    choices = {module: list[int]() for name, module in model.named_modules() if name.endswith(".experts")}
    for experts in choices:
        experts.register_forward_pre_hook(
            lambda module, inputs: choices[module].extend(inputs[1].flatten().tolist())
        )
    return choices


def saved_gradients(model: Model) -> dict[str, torch.Tensor]:
    """Saved as a model, the gradients get the checkpoint's names and layout. What has none is left out."""
    holder = copy.deepcopy(model).float()
    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
        for tensor in holder.state_dict().values():
            if tensor.is_floating_point():
                tensor.fill_(torch.nan)
        for place, weight in zip(holder.parameters(), model.parameters(), strict=True):
            if weight.grad is not None:
                place.copy_(weight.grad)
        holder.save_pretrained(scratch)
        saved = safetensors.torch.load_file(Path(scratch, "model.safetensors"))
        return {
            name: each.clone()
            for name, each in saved.items()
            if each.is_floating_point() and not each.isnan().all()
        }


def draw(folder: Path) -> None:
    model = draw_model(folder.name)
    model.save_pretrained(folder, max_shard_size="20KB" if folder.name == "llama" else "5GB")
    (folder / "generation_config.json").unlink(missing_ok=True)
    documents = draw_documents(model.config.vocab_size)
    (folder / "batch.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in documents))


def compute(folder: Path) -> None:
    def load(dtype: torch.dtype) -> Model:
        model: Model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, **EAGER)
        return model

    documents = [json.loads(line) for line in (folder / "batch.jsonl").read_text().splitlines()]
    # transformers computes norms and softmaxes in f32 even so, which is exact enough beside bf16.
    exact = load(torch.float32).double()
    choices = watch_choices(exact)
    with TopK() as top_k:
        loss = differentiate(exact, documents)
    gradients = saved_gradients(exact)
    safetensors.torch.save_file(gradients, folder / "gradients.safetensors")
    expected = {
        "made_with": f"transformers {transformers.__version__}, torch {torch.__version__}",
        "tokens": count_targets(documents),
        "loss": loss,
        "steps": train(load(torch.float32), documents),
    }
    (folder / "expected.json").write_text(f"{json.dumps(expected, indent=1)}\n")
    if folder.name in KEPT:
        return

    half = load(torch.bfloat16)
    with TopK(iter(top_k.recorded)):
        loss_error = abs(differentiate(half, documents) / loss - 1)
    errors = {
        name: round(float(((got - gradients[name]).norm() / gradients[name].norm()).nan_to_num()), 5)
        for name, got in saved_gradients(half).items()
    }
    bf16 = {"choices": list(choices.values()), "loss_error": loss_error, "gradient_errors": errors}
    (folder / "bf16.json").write_text(f"{json.dumps(bf16)}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "folders", nargs="+", type=Path, help=f"each named one of {', '.join([*MODELS, *KEPT])}"
    )
    torch.set_num_threads(1)
    for folder in parser.parse_args().folders:
        if folder.name not in KEPT:
            draw(folder)
        compute(folder)


if __name__ == "__main__":
    main()

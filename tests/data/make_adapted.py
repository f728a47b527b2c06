#!/usr/bin/env python3
"""Fine-tunes a model with Weft, and has transformers and PEFT check what `weft export` makes of it.

    pip install torch transformers peft
    tests/data/make_adapted.py build/bin/weft tests/data/qwen3_moe_odd --keep tests/data/adapted-v1
    tests/data/make_adapted.py build/bin/weft FOLDER... --flags='--lora-rank 4 --lora-targets q,v,down'

Each folder is a model with a batch.jsonl. --keep stores the run's model/, its adapters in PEFT's form under
peft/, and in expected.json the loss of the merged model in transformers and of the adapters in PEFT.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path

import peft
import torch
import transformers
from make_reference import Document, targets

FLAGS = "--experts nf4 --lora-rank 3 --lora-alpha 5 --rslora --lora-targets attention,experts,head"
RECIPE = "--steps 5 --lr 0.01 --warmup 0"
QUANTIZATION_FLAGS = ("--experts", "--block-size")


@torch.no_grad()
def loss_of(model: torch.nn.Module, documents: list[Document]) -> float:
    logits = torch.cat([model(torch.tensor([each["input_ids"]])).logits[0, :-1] for each in documents])
    labels = torch.tensor([label for each in documents for label in targets(each)])
    return float(torch.nn.functional.cross_entropy(logits, labels))


def load(folder: Path) -> torch.nn.Module:
    """The whole model in f32, with any vision tower. No tensor may be missing."""
    nested = "vision_config" in json.loads((folder / "config.json").read_text())
    loader = transformers.AutoModelForImageTextToText if nested else transformers.AutoModelForCausalLM
    model: torch.nn.Module
    model, found = loader.from_pretrained(
        folder,
        dtype=torch.float32,
        attn_implementation="eager",
        experts_implementation="eager",
        output_loading_info=True,
    )
    if found["missing_keys"]:
        raise SystemExit(f"{folder} lacks {sorted(found['missing_keys'])}")
    return model.float()


def check(options: argparse.Namespace, folder: Path, scratch: Path) -> None:
    def weft(*words: object) -> str:
        return subprocess.run(
            [options.weft, *map(str, words)], check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    flags = shlex.split(options.flags)
    common = ["--data", folder / "batch.jsonl", "--seq", 80, "--device", "cpu"]
    weft("train", "--model", folder, *common, *flags, *RECIPE.split(), "--out", scratch / "run")
    weft("export", scratch / "run", "--dtype", "f32", "--out", scratch / "merged")
    weft("export", scratch / "run", "--adapters", "--out", scratch / "peft")
    base = folder
    quantization = [f"{flag}={value}" for flag, value in pairwise(flags) if flag in QUANTIZATION_FLAGS]
    if quantization:
        base = scratch / "decoded"
        weft("quantize", "--model", folder, *quantization, "--out", scratch / "packed")
        weft("export", scratch / "packed", "--dtype", "f32", "--out", base)
    elif "quantization_config" in json.loads((folder / "config.json").read_text()):
        base = scratch / "decoded"
        weft("export", folder, "--dtype", "f32", "--out", base)

    documents = [json.loads(line) for line in (folder / "batch.jsonl").read_text().splitlines()]
    own = json.loads(weft("eval", "--model", scratch / "run/model", *common))["loss"]
    losses = {
        "merged": loss_of(load(scratch / "merged"), documents),
        "peft": loss_of(peft.PeftModel.from_pretrained(load(base), scratch / "peft"), documents),
    }
    print(folder.name, {"before": loss_of(load(base), documents), "weft": own} | losses)
    if any(abs(loss / own - 1) > 1e-5 for loss in losses.values()):
        raise SystemExit("the losses differ")
    if options.keep:
        shutil.copytree(scratch / "run/model", options.keep, dirs_exist_ok=True)
        shutil.copytree(scratch / "peft", options.keep / "peft", dirs_exist_ok=True)
        for config in options.keep.glob("**/*config.json"):
            config.write_text(config.read_text().replace(str(folder.absolute()), folder.name))
        made_with = f"transformers {transformers.__version__}, peft {peft.__version__}"
        expected = {"made_with": made_with} | losses
        (options.keep / "expected.json").write_text(f"{json.dumps(expected, indent=1)}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("weft")
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--flags", default=FLAGS)
    parser.add_argument("--keep", type=Path)
    options = parser.parse_args()
    for folder in options.folders:
        with tempfile.TemporaryDirectory() as scratch:
            check(options, folder, Path(scratch))


if __name__ == "__main__":
    main()

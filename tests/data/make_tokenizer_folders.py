#!/usr/bin/env python3
"""Makes text/folders.json: the ids that AutoTokenizer gives, however a folder spells its tokenizer.

pip install transformers jinja2
tests/data/make_tokenizer_folders.py
"""

import json
import tempfile
from pathlib import Path
from typing import Any

from transformers import AutoTokenizer

FOLDER = Path(__file__).parent / "text"
TEXT = "the  12 Gru\u0308ße नमस्ते<|end|>the <|user|> <stop> <image>fox<more> <old><|endoftext|></s>a"
TEMPLATE = "{{ bos_token }}|{{ eos_token }}|{{ image_token }}|{{ messages[0].content }}"

Json = dict[str, Any]

PREPEND: Json = {
    "normalizer": {
        "type": "Sequence",
        "normalizers": [
            {"type": "Prepend", "prepend": "▁"},
            {"type": "Replace", "pattern": {"String": " "}, "content": "▁"},
        ],
    },
    "pre_tokenizer": None,
}
UNSPLIT: Json = {
    "pre_tokenizer": {
        "type": "ByteLevel",
        "add_prefix_space": False,
        "trim_offsets": True,
        "use_regex": False,
    }
}
PLAIN: Json = {"tokenizer_class": "PreTrainedTokenizerFast"}
LLAMA: Json = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<|start|>", "eos_token": "<|end|>"}
STRIPPING: Json = {"2": {"content": "<|end|>", "special": True}, "3": {"content": "<|user|>", "lstrip": True}}


def case(name: str, base: str, parts: Json, family: str, config: Json, **more: Json) -> Json:
    files = {"tokenizer_config.json": config, "config.json": {"model_type": family}}
    files |= {f"{stem}.json": content for stem, content in more.items()}
    return {"name": name, "base": base, "parts": parts, "files": files}


CASES = [
    case("llama", "characters", PREPEND, "llama", LLAMA | {"legacy": False}),
    case("legacy llama", "characters", PREPEND, "llama", LLAMA | {"legacy": True}),
    case("llama with no space", "characters", PREPEND, "llama", LLAMA | {"add_prefix_space": False}),
    case("llama's own names", "characters", PREPEND, "llama", {"tokenizer_class": "LlamaTokenizerFast"}),
    case("mixtral ignores the class", "characters", PREPEND, "mixtral", LLAMA | {"legacy": False}),
    case("llama's class on bytes", "bytes", UNSPLIT, "llama", LLAMA),
    case("gpt2", "bytes", UNSPLIT, "llama", {"tokenizer_class": "GPT2Tokenizer"}),
    case("gpt-neox by the family", "bytes", UNSPLIT, "olmoe", {}),
    case("qwen2 whatever is named", "bytes", UNSPLIT, "qwen2", PLAIN),
    case("qwen3.5", "bytes", UNSPLIT, "qwen3_5_moe", {"tokenizer_class": "Qwen2Tokenizer"}),
    case("qwen3 as it is named", "bytes", UNSPLIT, "qwen3", PLAIN),
    case("an end token by name", "bytes", {}, "llama", PLAIN | {"eos_token": "<stop>", "pad_token": "fox"}),
    case("named extras", "bytes", {}, "llama", PLAIN | {"extra_special_tokens": {"image_token": "<image>"}}),
    case(
        "a name of its own", "bytes", {}, "llama", PLAIN | {"image_token": "<image>", "add_bos_token": True}
    ),
    case(
        "unnamed extras", "bytes", {}, "llama", PLAIN | {"additional_special_tokens": ["<more>", "<image>"]}
    ),
    case("the config's options", "bytes", {}, "llama", PLAIN | {"added_tokens_decoder": STRIPPING}),
    case("split special tokens", "bytes", {}, "llama", PLAIN | {"split_special_tokens": True}),
    case(
        "older files",
        "bytes",
        {},
        "llama",
        PLAIN | {"eos_token": "<|end|>"},
        special_tokens_map={"eos_token": {"content": "<stop>", "lstrip": True}},
        added_tokens={"<old>": 561},
    ),
]


def main() -> None:
    for entry in CASES:
        base = json.loads((FOLDER / f"{entry['base']}.json").read_text("utf-8"))
        with tempfile.TemporaryDirectory() as folder:
            for name, content in (entry["files"] | {"tokenizer.json": base | entry["parts"]}).items():
                Path(folder, name).write_text(json.dumps(content))
            tokenizer = AutoTokenizer.from_pretrained(folder)
        entry["ids"] = tokenizer(TEXT)["input_ids"]
        question = [{"role": "user", "content": "the fox"}]
        entry["prompt"] = tokenizer.apply_chat_template(question, chat_template=TEMPLATE, return_dict=False)
    result = {"text": TEXT, "template": TEMPLATE, "folders": CASES}
    text = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
    (FOLDER / "folders.json").write_text(text + "\n", "utf-8")


if __name__ == "__main__":
    main()

#!/usr/bin/env python3
"""Makes text/: small tokenizers and chat templates, with what Hugging Face's libraries give.

pip install tokenizers transformers jinja2
tests/data/make_text_reference.py
"""

import json
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast

FOLDER = Path(__file__).parent / "text"

TEXTS = [
    "",
    "The quick brown fox doesn't jump; it's 12345 times too lazy. We'LL see.",
    "  two spaces first,\ttabs\t\t and      a run \n\n\n of lines \r\n last ",
    "def area(r):\n    if r <= 0:\n        return None  # no circle\n    return 3.14159 * r**2\n",
    "Grüße, e\u0301 and é, a\u0323\u0307 and a\u0307\u0323, ﬁ ½ ² ٣٤ Ⅷ \u212b",
    "Привет, мир! 你好，世界。こんにちは 한국어 \u1112\u1161\u11ab가\u11a7 مرحبا नमस्ते",
    "👩‍👩‍👧 🇯🇵 👍🏽 \u00a0\u0085\u180e\u2028\u3000 \ufeff\x01\x7f ▁low",
    "<|start|>user\nthe<|end|> <|end|>the  <mask>  the <|en word words <think>aaaaaaaaaaa",
]

SPECIAL = ["<unk>", "<|start|>", "<|end|>", "<|user|>", "<|assistant|>"]
WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}%s| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+"
WORDS += r"|\s+(?!\S)|\s+"
BYTES = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}
SPACES = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first", "split": False}
BEGINNING = {
    "type": "TemplateProcessing",
    "single": [{"SpecialToken": {"id": "<|start|>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}],
    "pair": [],
    "special_tokens": {"<|start|>": {"id": "<|start|>", "ids": [1], "tokens": ["<|start|>"]}},
}

Json = dict[str, Any]


def replace(old: str, new: str) -> Json:
    return {"type": "Replace", "pattern": {"String": old}, "content": new}


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    step = {"type": "Split", "pattern": {"Regex": regex}, "behavior": behavior, "invert": invert}
    return {"type": "Sequence", "pretokenizers": [step, BYTES | {"use_regex": False}]}


def train(byte_level: bool) -> Json:
    """Merges also cross the words of the byte-level model, so that a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True))
    if byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(vocab_size=560, special_tokens=SPECIAL, initial_alphabet=alphabet)
        tokenizer.train_from_iterator(TEXTS, trainer)
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
        tokenizer.train_from_iterator(TEXTS[:5], trainers.BpeTrainer(vocab_size=160, special_tokens=SPECIAL))
    file: Json = json.loads(tokenizer.to_str())
    vocabulary = file["model"]["vocab"]
    if byte_level:
        vocabulary["Ġwords"] = len(vocabulary)  # No merge makes it.
        return file | {"pre_tokenizer": BYTES, "decoder": BYTES}
    for byte in range(256):
        vocabulary[f"<0x{byte:02X}>"] = len(vocabulary)
    file["model"] |= {"byte_fallback": True, "merges": [" ".join(pair) for pair in file["model"]["merges"]]}
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    decoders = [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]
    decoder = {"type": "Sequence", "decoders": decoders}
    return file | {"pre_tokenizer": SPACES, "post_processor": BEGINNING, "decoder": decoder}


def added(base: Json, tokens: dict[str, Json]) -> list[Json]:
    plain = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    vocabulary = dict(base["model"]["vocab"])
    return [
        *base["added_tokens"],
        *(
            plain | flags | {"id": vocabulary.setdefault(content, len(vocabulary)), "content": content}
            for content, flags in tokens.items()
        ),
    ]


def variants(byte_level: Json) -> list[tuple[str, str, Json, Json]]:
    """A name, a base, and the parts of the file and of its model that differ."""
    digits = {"type": "Digits", "individual_digits": True}
    runs = {" " * count: {"normalized": True} for count in (6, 4, 2)}
    odd: dict[str, Json] = {"<mask>": {"lstrip": True, "rstrip": True}, "word": {"single_word": True}}
    prepend = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace(" ", "▁")]}
    processors = {"type": "Sequence", "processors": [BYTES, BEGINNING]}
    behaviors = ["Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
    return [
        ("gpt2 and granite", "bytes", {}, {}),
        ("smollm", "bytes", {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [digits, BYTES]}}, {}),
        ("qwen", "bytes", {"normalizer": {"type": "NFC"}, "pre_tokenizer": split(WORDS % "")}, {}),
        ("olmoe", "bytes", {"normalizer": {"type": "NFC"}, "added_tokens": added(byte_level, runs)}, {}),
        (
            "llama 3 and glm",
            "bytes",
            {"pre_tokenizer": split(WORDS % "{1,3}"), "post_processor": processors},
            {"ignore_merges": True},
        ),
        ("mixtral", "characters", {}, {}),
        ("llama 2", "characters", {"normalizer": prepend, "pre_tokenizer": None}, {}),
        (
            "split spaces",
            "characters",
            {"pre_tokenizer": SPACES | {"prepend_scheme": "always", "split": True}},
            {},
        ),
        ("unknown", "characters", {}, {"byte_fallback": False}),
        ("stripping", "bytes", {"normalizer": {"type": "NFKD"}, "added_tokens": added(byte_level, odd)}, {}),
        ("prefix", "bytes", {"pre_tokenizer": BYTES | {"add_prefix_space": True}}, {}),
        ("inverted", "bytes", {"pre_tokenizer": split(r"\p{L}+", "Removed", invert=True)}, {}),
        *((behavior, "bytes", {"pre_tokenizer": split(r"\s", behavior)}, {}) for behavior in behaviors),
    ]


# Each marks an assistant's turn as some published templates do.
TEMPLATES = {
    "headers": """{%- set seen = namespace(question=-1) %}
{%- for m in messages[::-1] if m.role == 'user' %}
    {%- if loop.first %}{% set seen.question = m.content %}{% endif %}
{%- endfor %}
{%- for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{%- for m in messages %}
    {{- '<|start|>' + m.role + '\\n\\n' }}
    {%- if m.role == 'assistant' and loop.previtem.content == seen.question %}<think></think>{% endif %}
    {{- m.content }}
    {%- for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}
    {{- '<|end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|start|>assistant\\n\\n' }}{% endif %}""",
    "no header": """{{ bos_token }}{% for m in messages %}
  {% if m['role'] == 'assistant' %}{{ ' ' + m['content'] | trim + eos_token }}{% else %}
{{ '[ASK] ' ~ m['content'] ~ ' [/ASK]' }}{% endif %}
{% endfor %}""",
    "no end": """{% macro shown(text) %}{{ text.strip() }}{% endmacro %}
{% for m in messages %}<|{{ 'assistant' if m.role == 'assistant' else 'user' }}|>
{{ shown(m.content) }}{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}""",
    "by index": """{% for i in range(messages | length) %}
{{ messages[i].role | capitalize }}: {{ messages[i].content }}{{ eos_token }}
{% endfor %}""",
    "marked": """{% for m in messages %}{{ m.role }}
{% if m.role == 'assistant' %}{% generation %}{{ m.content + eos_token }}{% endgeneration %}
{% else %}{{ m.content }}{% endif %}
{% endfor %}""",
}

CONVERSATION: Json = {
    "messages": [
        {"role": "system", "content": "Say Yes or Grüße"},
        {"role": "user", "content": "Yes?"},
        {"role": "assistant", "content": "Yes"},
        {"role": "user", "content": "Call it"},
        {
            "role": "assistant",
            "content": "Grüße",
            "tool_calls": [{"function": {"arguments": {"z": 1, "a": 2.0}}}],
        },
    ],
    "tools": [{"name": "é\n", "args": {"z": None, "a": [True, 1e-7]}}],
}

SNIPPETS = [
    "a\n  {% if true %}\n  b\n  {%+ endif +%}\n {# c #}\n {{ 1 -}} \n d {#- e -#} f\n",
    "{{ 7 // -2 }} {{ -7 % 3 }} {{ 1 / 4 + 2 * 3 }} {{ 'ab' * 2 ~ 1.0 }} {{ -2 | string }} {{ 10 / 3 }}",
    "{{ none }} {{ true }} {{ [1, 'a', \"it's\", {'k': none}] }} {{ missing }}|{{ 0 or 'x' }} {{ 1 and [] }}",
    "{{ 'héllo'[1] }} {{ 'héllo'[-3:] }} {{ 'héllo'[::-2] }} {{ [1, 2, 3][5:0:-1] }} {{ 'é😀' | length }}",
    "{{ ' a  b c '.split() }} {{ 'a,b,,c'.split(',', 2) }} {{ 'xxaxx'.lstrip('x') }} {{ 'a b'.title() }}",
    "{{ 'aXbX'.replace('X', '-', 1) }} {{ '-'.join(['a', 'b']) }} {{ 'ab'.endswith(('x', 'b')) }}",
    "{{ '\\u00e9\\x41\\t\\q' 'b' }} {{ 'ÄB' | lower }}"
    " {{ '12' | int + 'x' | int(3) }} {{ '\u00a0a\\n' | trim }}",
    "{{ 1 in [1] }} {{ 'a' not in 'b' }} {{ 'k' in {'k': 1} }} {{ 'a' in missing }} {{ not 1 == 2 }}",
    "{{ missing is defined }} {{ tools is none }} {{ 0 is false }} {{ 'a' is iterable }} {{ 3 is not odd }}",
    "{% set x = 1 %}{% for i in [1, 2] %}{{ x }}{% set x = 5 %}{{ x }}{% endfor %}{{ x }}",
    "{% for k, v in {'b': 1, 'a': 2}.items() %}{{ k }}{{ v }}{{ loop.revindex }}{% else %}no{% endfor %}",
    "{% for i in range(9, 0, -2) %}{% if i == 7 %}{% continue %}{% elif i < 3 %}{% break %}{% endif %}{{ i }}"
    "{% endfor %}{% for i in missing %}{% else %}empty{% endfor %}",
    "{% macro f(n, s='!') %}{{ n }}{{ f(n - 1, s=s) if n else s }}{% endmacro %}{{ f(2) }}{{ f(0, '?') }}",
    "{% set t %} a {% endset %}{% set a, b = [t | trim, 2] %}{{ a ~ b }} {{ {'a': {'b': 1}}.get('c', 0) }}",
    "{{ messages | selectattr('role', 'equalto', 'user') | map(attribute='content') | join(', ') }}",
    "{{ [0, 1, 2] | reject('in', [2]) | select | list }} {{ [1, 2] | last }} {{ missing | default('d') }}",
    "{{ {'é': [1, {}], 'a': []} | tojson(indent=2) }}"
    " {{ {'b': '😀é', 'a': 1} | tojson(true, sort_keys=true) }}",
    "{{ 1 < 2 < 3 }} {{ 1 < 3 < 2 }} {{ 3 > 2 == 2 not in [1] }} {{ 2 ** 3 * 2 }} {{ [1, 'b'] < [1, 'c'] }}",
    "{% set d = {512: 'a', 64: 'B', 0: 'c'} %}{% for k, v in d | dictsort %}{{ k + 1 }}{{ v }}{% endfor %}"
    " {{ d[64] }} {{ d.get(0) }} {{ d['0'] is defined }} {{ 64 in d }} {{ d }} {{ d | tojson }}",
    "{% for k, v in {'b': 1, 'A': 3, 'a': 2} | dictsort %}{{ k }}{% endfor %}"
    " {{ {'b': 1, 'A': 3} | dictsort(by='value', reverse=true) | map('first') | join }}",
    "{{ ['b', 'A', 'a', 'B'] | sort }} {{ ['b', 'A', 'a'] | unique | list }} {{ [2, 3, 1] | max }}"
    " {{ messages | sort(attribute='role') | map(attribute='content') | first }} {{ ['b', 'C'] | min }}",
    "{{ '1.5' | float }} {{ -2 | abs }} {{ 'a\\n\\nb\\n' | indent(2) }}|{{ 'a\\nb' | indent('>', true) }}",
    "{{ 1 is sameas true }} {{ true is sameas true }} {{ 6 is divisibleby 3 }}"
    " {{ [1, 2, 3] | select('gt', 1) | list }} {{ 2 is le 1 }}",
    "{{ 'éab'.find('b') }} {{ 'a'.find('b') }} {{ 'aba'.count('a') }} {{ 'aba'.removeprefix('a') }}",
    "{{ dict({'a': 1, 'b': 2}, c=3, **{'a': 4}) }}",
    "{% set a, b = 1, 2 %}{% set t | trim | upper %} x{{ b }} {% endset %}{{ t }}"
    "{% filter lower %}AB{{ a }}{% endfilter %}",
]


def write(name: str, value: Json) -> None:
    (FOLDER / name).write_text(json.dumps(value, ensure_ascii=False, separators=(",", ":")) + "\n", "utf-8")


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    bases = {"bytes": train(byte_level=True), "characters": train(byte_level=False)}
    for name, base in bases.items():
        write(f"{name}.json", base)

    tokenizers = []
    for name, base_name, parts, model in variants(bases["bytes"]):
        base = bases[base_name]
        tokenizer = Tokenizer.from_str(json.dumps(base | parts | {"model": base["model"] | model}))
        ids = [tokenizer.encode(text).ids for text in TEXTS]
        tokenizers.append({"name": name, "base": base_name, "parts": parts, "model": model, "ids": ids})

    chats = []
    for base_name in bases:
        file = str(FOLDER / f"{base_name}.json")
        chat = PreTrainedTokenizerFast(tokenizer_file=file, bos_token="<|start|>", eos_token="<|end|>")
        for name, template in TEMPLATES.items():
            options = {"chat_template": template, "return_dict": False}
            ids = chat.apply_chat_template(CONVERSATION["messages"], tools=CONVERSATION["tools"], **options)
            question = [{"role": "user", "content": "Why?"}]
            prompt = chat.apply_chat_template(question, add_generation_prompt=True, **options)
            chats.append(
                {"name": name, "base": base_name, "template": template, "ids": ids, "prompt": prompt}
            )

    snippets = [
        [snippet, chat.apply_chat_template(CONVERSATION["messages"], chat_template=snippet, tokenize=False)]
        for snippet in SNIPPETS
    ]
    expected = {"texts": TEXTS, "tokenizers": tokenizers, "chats": chats, "snippets": snippets}
    write("expected.json", expected | {"conversation": json.dumps(CONVERSATION)})


if __name__ == "__main__":
    main()

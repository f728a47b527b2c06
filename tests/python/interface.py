#!/usr/bin/env python3
"""Prints what weft_torch offers as JSON: each public name, with its parameters."""

import inspect
import json
from collections.abc import Iterator
from typing import Any

import weft_torch


def parameters_of(function: Any) -> list[str]:
    """As in "x", "eps=1e-06" or, for one that can only be named, "*fp8=False"."""
    return [
        "*" * (parameter.kind == parameter.KEYWORD_ONLY) + str(parameter.replace(annotation=parameter.empty))
        for parameter in inspect.signature(function).parameters.values()
    ]


def entries() -> Iterator[tuple[str, list[str]]]:
    for name in weft_torch.__all__:
        value = getattr(weft_torch, name)
        if inspect.isfunction(value):
            yield name, parameters_of(value)
            continue
        yield name, []
        for member, method in vars(value).items():
            if (
                inspect.isfunction(method)
                and not member.startswith("_")
                and not hasattr(value.__base__, member)
            ):
                yield f"{name}.{member}", parameters_of(method)


if __name__ == "__main__":
    lines = (f"  {json.dumps(name)}: {json.dumps(parameters)}" for name, parameters in sorted(entries()))
    print("{\n" + ",\n".join(lines) + "\n}")

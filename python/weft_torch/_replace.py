"""Gives one module another `forward`."""

import functools
from collections.abc import Callable
from typing import Any

import torch


@functools.cache
def _subclass(base: Any, forward: Callable[..., Any]) -> type:
    @functools.wraps(base.forward)
    def replaced(self: Any, *args: Any, **kwargs: Any) -> Any:
        return forward(self, base.forward, *args, **kwargs)

    names = {"__module__": base.__module__, "__qualname__": base.__qualname__}
    return type(base)(base.__name__, (base,), {"forward": replaced, "weft_replaced": True, **names})


def replace_forward(module: torch.nn.Module, forward: Callable[..., Any]) -> None:
    """`forward` takes the module, its class's own function, and then that function's arguments.

    The module becomes an instance of a subclass with the same name and signature. Unlike a method that is
    bound to the instance, that carries over to copies, and leaves room for the libraries that bind their own.
    """
    if not hasattr(module, "weft_replaced"):
        module.__class__ = _subclass(module.__class__, forward)

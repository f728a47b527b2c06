"""The warning for a module that the fused kernels cannot serve exactly."""

import warnings

import torch


class SlowPathWarning(UserWarning):
    """A module takes a slower path, which gives the right result."""


_given: set[str] = set()


# torch.compile then warns as it traces, and its graph does not break.
@torch.compiler.assume_constant_result
def warn_once(message: str) -> None:
    if message not in _given:
        _given.add(message)
        warnings.warn(f"Weft: {message}", SlowPathWarning, stacklevel=2)

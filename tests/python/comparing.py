"""How the tests compare results."""

import torch
from torch import Tensor


def tolerance(dtype: torch.dtype) -> float:
    """As a share of a tensor's largest value. A bf16 result has been through several roundings of 2⁻⁸."""
    return 1e-4 if dtype == torch.float32 else 2**-5


def assert_close(got: Tensor, expected: Tensor, share: float | None = None, name: str = "") -> None:
    allowed = (share or tolerance(got.dtype)) * expected.detach().abs().max().item()
    torch.testing.assert_close(
        got.double(), expected.double(), rtol=0, atol=allowed, msg=lambda text: f"{name}: {text}"
    )


def weft_operators_behind(result: Tensor) -> set[str]:
    """The names of Weft's operators in the autograd graph of `result`."""
    seen, waiting = set(), [result.grad_fn]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    names = (node.name() for node in seen)
    return {
        name.removeprefix("weft::").removesuffix("Backward") for name in names if name.startswith("weft::")
    }

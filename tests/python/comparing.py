"""How the tests compare results."""

import torch
from torch import Tensor

# As shares of a tensor's largest value. A GPU multiplies f32 as TF32, and a bf16 result has been through
# several roundings of 2⁻⁸ each.
_TOLERANCES = {("cpu", torch.float32): 1e-4, ("cuda", torch.float32): 2**-7}
_BF16_TOLERANCE = 2**-5


def tolerance(device: torch.device, dtype: torch.dtype) -> float:
    return _TOLERANCES.get((device.type, dtype), _BF16_TOLERANCE)


def assert_close(got: Tensor, expected: Tensor, share: float | None = None, name: str = "") -> None:
    allowed = (share or tolerance(got.device, got.dtype)) * expected.detach().abs().max().item()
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
    return {name.split("_weft_")[1].split("_default")[0] for name in names if "_weft_" in name}

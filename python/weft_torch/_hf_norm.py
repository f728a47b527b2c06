"""Finds the modules that compute RMSNorm, by what they do to a sample, and gives them Weft's kernel."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._functions import rms_norm
from ._replace import replace_forward
from ._slow_path import warn_once


class NormForm(NamedTuple):
    eps: float
    # Gemma's norms and others multiply by 1 + weight.
    offset: int
    # Whether a weight of a wider dtype widens the result.
    promotes: bool


def _form_of(module: Any) -> NormForm | None:
    eps = getattr(module, "variance_epsilon", getattr(module, "eps", None))
    if (
        not isinstance(eps, float)
        or not eps > 0
        or list(module.state_dict(keep_vars=True)) != ["weight"]
        or module.weight.dim() != 1
        or len(inspect.signature(type(module).forward).parameters) != 2
    ):
        return None
    width = module.weight.shape[0]
    values = torch.arange(4 * width, dtype=torch.float32, device="cpu").square().sin().view(4, width)
    # The last row is so small that eps decides its result, and a mean tells RMSNorm from LayerNorm.
    x = (values[None, 1:] + 0.5) * values.new_tensor([[1], [30], [eps**0.5]])
    stand_in = copy.copy(module)
    stand_in._parameters = {"weight": values[0]}
    got = type(module).forward(stand_in, x)
    promotes = type(module).forward(stand_in, x.bfloat16()).dtype == torch.float32
    for offset in (0, 1):
        expected = torch.nn.functional.rms_norm(x, (width,), values[0] + offset, eps)
        if got.shape == x.shape and torch.allclose(got, expected, rtol=1e-5, atol=1e-6):
            return NormForm(eps, offset, promotes)
    return None


def _forward(module: Any, own_forward: Callable[..., Tensor], *args: Tensor, **kwargs: Tensor) -> Tensor:
    (x,) = (*args, *kwargs.values())
    eps, offset, promotes = module.weft_form
    weight = module.weight
    if promotes:
        x = x.to(torch.promote_types(x.dtype, weight.dtype))
    return rms_norm(x, weight.float() + offset if offset else weight, eps)


def patch_norms(model: torch.nn.Module) -> None:
    for module in model.modules():
        name = type(module).__name__
        if "RMSNorm" not in name or hasattr(module, "weft_form"):
            continue
        if form := _form_of(module):
            module.weft_form = form
            replace_forward(module, _forward)
        else:
            warn_once(f"{name} keeps its own code, since it is not a plain RMSNorm with a weight.")

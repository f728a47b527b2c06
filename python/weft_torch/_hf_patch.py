"""What transformers has no interface for."""

from typing import TypeVar

import torch

from . import _hf_attention  # noqa: F401  Importing it registers attn_implementation="weft".
from ._hf_experts import fused_experts_of, quantize_experts
from ._hf_loss import patch_loss
from ._hf_norm import patch_norms
from ._hf_rope import patch_rope
from ._quantized import Scheme

Model = TypeVar("Model", bound=torch.nn.Module)


def patch(
    model: Model,
    *,
    norms: bool = True,
    rope: bool = True,
    loss: bool = True,
    fp8: bool = False,
    quantize: Scheme | None = None,
) -> Model:
    """Gives a transformers model Weft's RMSNorm and RoPE, and fuses its head with its loss. Returns it.

    The other two options need `experts_implementation="weft"`. With `fp8`, the experts multiply in
    block-scaled FP8. With `quantize`, their weights are replaced by frozen ones of four bits.
    """
    if fp8 and quantize is not None:
        raise ValueError("patch: fp8 needs float weights, so it excludes quantize")
    if fp8:
        for module in fused_experts_of(model, "fp8"):
            module.weft_fp8 = True
    if quantize is not None:
        for module in fused_experts_of(model, "quantize"):
            quantize_experts(module, quantize)
    if norms:
        patch_norms(model)
    if rope:
        patch_rope(model)
    if loss:
        patch_loss(model)
    return model

"""`attn_implementation="weft"` for transformers.

The mask function finds the sequences of a padded or packed batch, once for all layers. It returns the eager
implementation's mask in deferred form, with those sequences attached. A mask that a model changes or replaces
has lost them, and so takes the slow path.
"""

import functools
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import AttentionMaskInterface, causal_mask_function, eager_mask
from transformers.modeling_utils import AttentionInterface

from ._deferred import Deferred
from ._slow_path import warn_once

_MAX_HEAD_SIZE = 512
# Arguments that change the scores or the result in ways that only the model's eager function knows.
_EAGER_ONLY = ("softcap", "position_bias", "sinks")


class Sequences(NamedTuple):
    """A causal mask, for a batch whose rows are laid end to end."""

    cu_seqlens: Tensor
    window: int


class DeferredMask(Deferred):
    build: Callable[[], Tensor]

    def compute(self) -> Tensor:
        return self.build()


def _find_sequences(
    shape: tuple[int, int], allows: Callable[..., Tensor], padding: Tensor | None, device: torch.device
) -> Tensor | None:
    """cu_seqlens of a mask that transformers has built from causality, windows, chunks, packing and blocks.

    A sequence starts at each token that may not see the one before it. A run of padding becomes a sequence of
    its own. It is None if a token sees the next one, or if padding interrupts a row.
    """
    rows, length = shape
    if allows is causal_mask_function and padding is None:
        return torch.arange(rows + 1, dtype=torch.int32, device=device) * length
    if (
        device.type == "cuda"
        and not torch.compiler.is_compiling()
        and torch.cuda.is_current_stream_capturing()
    ):
        return None
    row = torch.arange(rows, device=device)[:, None]
    later = torch.arange(1, length, device=device)[None]
    starts = ~allows(row, torch.zeros_like(row), later, later - 1).expand(rows, -1)
    irregular = allows(row, torch.zeros_like(row), later - 1, later).any()
    if padding is not None:
        changes = padding[:, 1:] != padding[:, :-1]
        starts = starts | changes
        irregular = irregular | ((changes & padding[:, 1:]).sum(1) + padding[:, 0] > 1).any()
    if torch.compiler.is_compiling():
        torch._assert_async(~irregular, "Weft: compiled attention needs a causal mask and no padding mid-row")
    elif irregular:
        return None
    edge = torch.ones(rows, 1, dtype=torch.bool, device=device)
    return torch.cat([torch.cat([edge, starts], dim=1).flatten(), edge[0]]).nonzero()[:, 0].int()


def mask_for_weft(**arguments: Any) -> Tensor | None:
    rows, length, device = arguments["batch_size"], arguments["q_length"], torch.device(arguments["device"])
    padding = arguments.get("attention_mask")
    offsets = (arguments.get("q_offset", 0), arguments.get("kv_offset", 0))
    cu_seqlens = None
    if (
        arguments["kv_length"] == length
        and all(not isinstance(offset, Tensor) and offset == 0 for offset in offsets)
        and (padding is None or padding.shape == (rows, length))
        # These mark a mask function of the model's own, and a bidirectional mask.
        and not arguments.get("use_vmap")
        and "allow_is_bidirectional_skip" not in arguments
    ):
        cu_seqlens = _find_sequences((rows, length), arguments["mask_function"], padding, device)
    if cu_seqlens is None:
        return eager_mask(**arguments)

    if torch.compiler.is_compiling():
        # The compiler drops what nothing reads.
        mask = eager_mask(**arguments)
    else:
        mask = DeferredMask.make((rows, 1, length, length), arguments["dtype"], device)
        mask.build = functools.partial(eager_mask, **arguments)
    mask.weft_sequences = Sequences(cu_seqlens, arguments.get("local_size") or 0)
    return mask


def _was_changed(mask: Tensor) -> bool:
    """A tensor that was made in inference mode does not count its changes."""
    return mask.is_inference() or mask._version > 0


def _obstacle(query: Tensor, key: Tensor, value: Tensor, mask: Any, dropout: float) -> str | None:
    if key.shape[2] != query.shape[2]:
        return "it has more keys than queries, as with a KV cache"
    # The compiler cannot trace a tensor's count of changes.
    computed = None if torch.compiler.is_compiling() else getattr(mask, "computed", None)
    if not hasattr(mask, "weft_sequences") or (computed is not None and _was_changed(computed)):
        return "its mask is not a causal one over whole sequences"
    if dropout:
        return "it has dropout"
    if max(query.shape[3], value.shape[3]) > _MAX_HEAD_SIZE:
        return f"its heads are wider than {_MAX_HEAD_SIZE}"
    return None


def _eager_function(module: torch.nn.Module, needed_for: str) -> Callable[..., Any]:
    function = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
    if function is None:
        raise ValueError(f"Weft cannot serve {needed_for} in {type(module).__name__}: use eager attention")
    return function


def attention_forward(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Any,
    dropout: float = 0.0,
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[Tensor, Tensor | None]:
    name = type(module).__name__
    if kwargs.get("block_indices") is not None:
        # The model builds the mask of those blocks only for implementations that it knows.
        raise ValueError(f"Weft cannot serve block-sparse attention in {name}: use sdpa or eager attention")
    special = [argument for argument in _EAGER_ONLY if kwargs.get(argument) is not None]
    if kwargs.get("output_attentions"):
        special.append("output_attentions")
    obstacle = _obstacle(query, key, value, attention_mask, dropout)
    sinks = kwargs.get("s_aux")
    if obstacle and sinks is not None:
        special.append("sinks")
    if special or obstacle:
        mask = attention_mask.value() if isinstance(attention_mask, Deferred) else attention_mask
        if special:
            eager = _eager_function(module, special[0])
            warn_once(f"{name} runs its eager attention, since {obstacle or f'it takes {special[0]}'}.")
            return eager(module, query, key, value, mask, dropout=dropout, scaling=scaling, **kwargs)
        warn_once(f"{name} runs PyTorch's SDPA, since {obstacle}.")
        # As in eager attention, the mask alone decides what a query sees.
        return sdpa_attention_forward(module, query, key, value, mask, dropout, scaling, is_causal=False)

    rows, _, length, size = query.shape
    cu_seqlens, window = attention_mask.weft_sequences
    packed = [states.transpose(1, 2).flatten(0, 1) for states in (query, key, value)]
    scale = size**-0.5 if scaling is None else scaling
    out = torch.ops.weft.attention(*packed, sinks, cu_seqlens, length, scale, window)[0]
    # Under a default device, PyTorch 2.11 cannot compile the method of this name.
    return torch.unflatten(out, 0, (rows, length)), None


AttentionInterface.register("weft", attention_forward)
AttentionMaskInterface.register("weft", mask_for_weft)

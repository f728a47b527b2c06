"""Fuses a language model's head with its loss, and leaves the model's own `forward` in charge.

While the model runs with labels, its head returns deferred logits. If they reach the loss function unread,
having at most been scaled, soft-capped or cast, the loss comes from the hidden states. Otherwise they are
computed as usual.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import PreTrainedModel
from transformers.loss.loss_utils import ForCausalLMLoss

from ._deferred import Deferred
from ._functions import linear_cross_entropy
from ._replace import replace_forward
from ._slow_path import warn_once


class Head(NamedTuple):
    """The logits z = scale · hidden · weightᵀ, or with a cap, cap · tanh(z), as of one moment."""

    hidden: Tensor
    weight: Tensor
    scale: float
    weight_version: int
    records_gradients: bool
    cap: float | None = None


class DeferredLogits(Deferred):
    head: Head

    @staticmethod
    def of(head: Head, dtype: torch.dtype) -> "DeferredLogits":
        shape = (*head.hidden.shape[:-1], head.weight.shape[0])
        logits = DeferredLogits.make(shape, dtype, head.hidden.device)
        logits.head = head
        return logits

    def compute(self) -> Tensor:
        hidden, weight, scale, version, records_gradients, cap = self.head
        if not torch.compiler.is_compiling() and _version_of(weight) != version:
            raise RuntimeError(
                "Weft's fused loss computed no logits, and the head's weight has changed since: "
                "read them before the optimizer's step, or use weft_torch.patch(model, loss=False)"
            )
        with torch.set_grad_enabled(records_gradients), torch.autocast(hidden.device.type, enabled=False):
            logits = torch.nn.functional.linear(hidden, weight.to(hidden.dtype))
            logits = logits if scale == 1 else logits * scale
            return (logits if cap is None else logits.tanh() * cap).to(self.dtype)

    def __mul__(self, other: Any) -> Tensor:
        if self.computed is not None or not isinstance(other, int | float) or not other > 0:
            return self.value() * other
        if self.head.cap is None:
            return DeferredLogits.of(self.head._replace(scale=self.head.scale * other), self.dtype)
        return DeferredLogits.of(self.head._replace(cap=self.head.cap * other), self.dtype)

    __rmul__ = __mul__

    def __truediv__(self, other: Any) -> Tensor:
        return self * (1 / other) if isinstance(other, int | float) else self.value() / other

    def tanh(self) -> Tensor:
        if self.computed is not None or self.head.cap is not None:
            return self.value().tanh()
        return DeferredLogits.of(self.head._replace(cap=1.0), self.dtype)

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if function is torch.tanh and not kwargs:
            return args[0].tanh()
        return super().__torch_function__(function, types, args, kwargs)

    def float(self) -> Tensor:
        return DeferredLogits.of(self.head, torch.float32) if self.computed is None else self.value().float()


def _version_of(weight: Tensor) -> int:
    return 0 if torch.compiler.is_compiling() or weight.is_inference() else weight._version


def _head_forward(head: Any, own_forward: Callable[..., Tensor], hidden: Tensor) -> Tensor:
    if not head.weft_defers:
        return own_forward(head, hidden)
    # FSDP and its like take the weight away in such a hook, and tensor parallelism changes the result.
    if head._forward_hooks or type(head.weight) not in (Tensor, torch.nn.Parameter):
        warn_once("the loss is not fused, since the head is sharded or has hooks of its own.")
        return own_forward(head, hidden)
    if torch.is_autocast_enabled(hidden.device.type):
        hidden = hidden.to(torch.get_autocast_dtype(hidden.device.type))
    state = Head(hidden, head.weight, 1.0, _version_of(head.weight), torch.is_grad_enabled())
    return DeferredLogits.of(state, hidden.dtype)


def _model_forward(model: Any, own_forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    head = model.get_output_embeddings()
    head.weft_defers = kwargs.get("labels") is not None and model.loss_function is fused_loss
    try:
        return own_forward(model, *args, **kwargs)
    finally:
        head.weft_defers = False


def fused_loss(
    logits: Tensor,
    labels: Tensor,
    vocab_size: int,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **kwargs: Any,
) -> Tensor:
    """transformers' loss for causal language models."""
    if not isinstance(logits, DeferredLogits) or logits.computed is not None:
        warn_once("the loss is not fused, since the model needs its logits first.")
        return ForCausalLMLoss(logits, labels, vocab_size, num_items_in_batch, ignore_index, shift_labels)
    hidden, weight, scale, *_, cap = logits.head
    # The operator divides by the cap itself.
    scale *= cap or 1
    if shift_labels is None:
        shift_labels = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    loss = linear_cross_entropy(
        (hidden if math.isclose(scale, 1) else hidden * scale).flatten(0, -2),
        weight,
        shift_labels.flatten().to(hidden.device),
        ignore_index=ignore_index,
        soft_cap=cap,
        reduction="mean" if num_items_in_batch is None else "sum",
    )
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch


def _takes_labels(module: torch.nn.Module) -> bool:
    return "labels" in inspect.signature(type(module).forward).parameters


def patch_loss(model: torch.nn.Module) -> None:
    """`model` may be a wrapper, such as PEFT's."""
    owner = next((m for m in model.modules() if isinstance(m, PreTrainedModel) and _takes_labels(m)), None)
    if owner is not None and owner.loss_function is fused_loss:
        return
    head: Any = None if owner is None else owner.get_output_embeddings()
    if owner is None or type(head) is not torch.nn.Linear or head.bias is not None:
        warn_once(f"the loss of {type(model).__name__} is not fused, since it has no plain linear head.")
    elif owner.loss_function is not ForCausalLMLoss:
        warn_once(f"the loss of {type(model).__name__} is not fused, since it is not the causal LM loss.")
    else:
        head.weft_defers = False
        replace_forward(head, _head_forward)
        replace_forward(owner, _model_forward)
        owner.loss_function = fused_loss

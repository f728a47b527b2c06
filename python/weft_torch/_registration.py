"""Makes a PyTorch operator of a native one: its schema, fake implementation, autocast rule and gradient."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from . import _native


class Registered:
    """An operator in `torch.ops`.

    It goes through `torch.library.Library`, with an autograd kernel of its own. Calls through `custom_op` or
    `register_autograd` cost the host far more, and the host bounds an eager training step.
    """

    def __init__(
        self, library: torch.library.Library, schema: str, native: _native.Operator, fake: Callable[..., Any]
    ) -> None:
        self.library = library
        self.name = library.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        self.op = getattr(getattr(torch.ops, library.ns), self.name).default
        self.parameters = [parameter.name for parameter in self.op._schema.arguments]
        for device in ("CPU", "CUDA"):
            library.impl(self.name, native, device)
        torch.library.register_fake(self.op, fake, lib=library)

    def places(self, names: Sequence[str]) -> list[int]:
        return [self.parameters.index(name) for name in names]

    def cast_under_autocast(self, names: Sequence[str]) -> None:
        """Under autocast, these arguments are cast to its dtype, as a matmul's are."""
        places = self.places(names)

        def kernel_for(device: str) -> Callable[..., Any]:
            def kernel(*arguments: Any) -> Any:
                cast = list(arguments)
                with torch.autocast(device, enabled=False):
                    for place in places:
                        if cast[place] is not None and cast[place].is_floating_point():
                            cast[place] = cast[place].to(torch.get_autocast_dtype(device))
                    return self.op(*cast)

            return kernel

        self.library.impl(self.name, kernel_for("cpu"), "AutocastCPU")
        self.library.impl(self.name, kernel_for("cuda"), "AutocastCUDA")

    def differentiate(self, backward: Callable[..., Any], names: Sequence[str], keeps: Sequence[int]) -> None:
        """Gives the first result a gradient by the arguments `names`.

        `backward` takes that result's gradient, the results at `keeps`, all arguments, and a list of which of
        `names` want a gradient. It returns a gradient or None for each of them.
        """
        op, places = self.op, self.places(names)

        def below_autograd(*inputs: Any) -> Any:
            with torch._C._AutoDispatchBelowAutograd():
                return op(*inputs)

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = below_autograd(*inputs)
            results = output if isinstance(output, tuple) else (output,)
            ctx.mark_non_differentiable(*[result for result in results[1:] if result is not None])
            # Otherwise autograd would fill a gradient of each further result with zeros.
            ctx.set_materialize_grads(False)
            values = [*[results[kept] for kept in keeps], *inputs]
            ctx.save_for_backward(*[value if isinstance(value, Tensor) else None for value in values])
            ctx.others = [None if isinstance(value, Tensor) else value for value in values]
            return output

        @once_differentiable
        def gradients(ctx: Any, dout: Tensor | None, *_: None) -> tuple[Any, ...]:
            needs = ctx.needs_input_grad
            found = [None] * len(needs)
            if dout is not None:
                pairs = zip(ctx.saved_tensors, ctx.others, strict=True)
                values = [other if tensor is None else tensor for tensor, other in pairs]
                given = backward(dout, *values, [needs[place] for place in places])
                for place, gradient in zip(places, given if len(places) > 1 else [given], strict=True):
                    found[place] = gradient
            return tuple(found)

        members = {"forward": staticmethod(forward), "backward": staticmethod(gradients)}
        function: Any = type(f"{self.library.ns}::{self.name}", (torch.autograd.Function,), members)

        def kernel(*inputs: Any) -> Any:
            return function.apply(*inputs) if torch.is_grad_enabled() else below_autograd(*inputs)

        self.library.impl(self.name, kernel, "Autograd")

    def refuse_gradient(self) -> None:
        """Otherwise PyTorch would only warn, and go on without the gradient."""

        def refuse(*_: Any) -> None:
            raise RuntimeError(f"{self.name} has no gradient: give `Operators::add` a backward function")

        torch.library.register_autograd(self.op, refuse, lib=self.library)

"""Times the attention layers of transformers' DeepSeek-V4 at their published sizes, forward and backward."""

from collections.abc import Iterator
from typing import Any

import torch
from gpu_workloads import DEVICE, Row, milliseconds, normal

TOKENS = 8192
LAYER_TYPES = {"csa": "compressed_sparse_attention", "hca": "heavily_compressed_attention"}


def attention_and_arguments(layer_type: str) -> tuple[torch.nn.Module, dict[str, Any]]:
    """The layer, with the masks and the angles that its model gives it."""
    import transformers

    config = transformers.DeepseekV4Config(
        num_hidden_layers=1, layer_types=[layer_type], vocab_size=256, n_routed_experts=8, use_cache=False
    )
    with torch.device(DEVICE):
        model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16).to(torch.bfloat16)
    attention = model.layers[0].self_attn
    arguments: dict[str, Any] = {}
    hook = attention.register_forward_pre_hook(
        lambda _module, _positional, named: arguments.update(named), with_kwargs=True
    )
    with torch.no_grad():
        model(torch.randint(256, [1, TOKENS], device=DEVICE))
    hook.remove()
    arguments.pop("hidden_states", None)
    return attention, arguments


def measure(layer_type: str) -> Row:
    attention, arguments = attention_and_arguments(layer_type)
    x = normal(1, TOKENS, 4096).requires_grad_()
    dout = normal(*x.shape)

    def work() -> None:
        attention(x, **arguments)[0].backward(dout)
        attention.zero_grad()
        x.grad = None

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    peak = torch.cuda.max_memory_allocated() - before
    return {"ms": milliseconds(work), "peak_gib": peak / 2**30}


def hybrid() -> Iterator[Row]:
    for name, layer_type in LAYER_TYPES.items():
        yield {"peer": "transformers", "layer": name, "tokens": TOKENS, **measure(layer_type)}

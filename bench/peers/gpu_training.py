"""Times whole training steps of moe-1.3b: bf16 parameters, f32 masters and moments, clipping and AdamW."""

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch
from gpu_moe import MoeLayer
from gpu_workloads import DEVICE, MOE_1_3B, ModelShape, Row, weight
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

WARM_UP_STEPS = 3
TIMED_STEPS = 6


def rms_norm(width: int) -> torch.nn.Module:
    return torch.nn.RMSNorm(width, eps=1e-6, device=DEVICE, dtype=torch.bfloat16)


def rope(x: torch.Tensor, cosines: torch.Tensor, sines: torch.Tensor) -> torch.Tensor:
    first, second = x.float().chunk(2, dim=3)
    return torch.cat([first * cosines - second * sines, second * cosines + first * sines], dim=3).to(x.dtype)


def mean_cross_entropy(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    return functional.cross_entropy(logits.flatten(end_dim=1).float(), targets.flatten())


class DecoderLayer(torch.nn.Module):
    def __init__(self, shape: ModelShape) -> None:
        super().__init__()
        hidden, attention = shape.moe.hidden, shape.attention
        self.head_size = attention.head_size
        self.head_counts = [attention.heads, attention.kv_heads, attention.kv_heads]
        self.attention_norm = rms_norm(hidden)
        self.qkv = weight(sum(self.head_counts) * self.head_size, hidden)
        self.q_norm = rms_norm(self.head_size)
        self.k_norm = rms_norm(self.head_size)
        self.output = weight(hidden, attention.heads * self.head_size)
        self.moe_norm = rms_norm(hidden)
        self.moe = MoeLayer(shape.moe)

    def forward(self, x: torch.Tensor, cosines: torch.Tensor, sines: torch.Tensor) -> torch.Tensor:
        heads = functional.linear(self.attention_norm(x), self.qkv).unflatten(2, (-1, self.head_size))
        q, k, v = heads.split(self.head_counts, dim=2)
        q = rope(self.q_norm(q), cosines, sines)
        k = rope(self.k_norm(k), cosines, sines)
        attended = functional.scaled_dot_product_attention(
            q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), is_causal=True, enable_gqa=True
        )
        x = x + functional.linear(attended.transpose(1, 2).flatten(2), self.output)
        return x + self.moe(self.moe_norm(x).flatten(end_dim=1)).view(x.shape)


class CompiledDecoder(torch.nn.Module):
    """Compiles each layer, which then share their code, and the tied head with its loss."""

    def __init__(self, shape: ModelShape) -> None:
        super().__init__()
        self.table = weight(shape.vocabulary, shape.moe.hidden)
        self.layers = torch.nn.ModuleList(DecoderLayer(shape) for _ in range(shape.layers))
        self.final_norm = rms_norm(shape.moe.hidden)
        head_size = shape.attention.head_size
        frequencies = 1e4 ** (torch.arange(0, head_size, 2, device=DEVICE) / -head_size)
        angles = torch.arange(shape.attention.length, device=DEVICE).view(-1, 1, 1) * frequencies
        self.rotation = (torch.cos(angles), torch.sin(angles))
        for layer in self.layers:
            layer.compile(dynamic=False)
        self.compiled_head = torch.compile(self.head)

    def head(self, x: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return mean_cross_entropy(functional.linear(self.final_norm(x), self.table), targets)

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        x = functional.embedding(inputs, self.table)
        for layer in self.layers:
            x = layer(x, *self.rotation)
        return self.compiled_head(x, targets)


class MasterAdamW:
    def __init__(self, model: torch.nn.Module) -> None:
        self.parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
        self.masters = [parameter.detach().float() for parameter in self.parameters]
        self.gradients = [torch.empty_like(master) for master in self.masters]
        for master, gradient in zip(self.masters, self.gradients, strict=True):
            master.grad = gradient
        self.adamw = torch.optim.AdamW(self.masters, lr=1e-4, fused=True)

    def step(self, loss: torch.Tensor) -> None:
        torch._foreach_copy_(self.gradients, torch.autograd.grad(loss, self.parameters))
        with torch.no_grad():
            torch.nn.utils.clip_grad_norm_(self.masters, max_norm=1.0)
            self.adamw.step()
            torch._foreach_copy_(self.parameters, self.masters)


def time_steps(
    peer: str,
    model: torch.nn.Module,
    loss_of: Callable[[torch.Tensor, torch.Tensor], torch.Tensor],
    batch: int = MOE_1_3B.attention.batch,
    length: int = MOE_1_3B.attention.length,
    vocabulary: int = MOE_1_3B.vocabulary,
) -> Row:
    optimizer = MasterAdamW(model)
    torch.cuda.reset_peak_memory_stats()

    def seconds_of_a_step() -> float:
        text = torch.randint(vocabulary, (batch, length + 1), device=DEVICE)
        torch.cuda.synchronize()
        start = time.perf_counter()
        optimizer.step(loss_of(text[:, :-1], text[:, 1:]))
        torch.cuda.synchronize()
        return time.perf_counter() - start

    warm_up = [seconds_of_a_step() for _ in range(WARM_UP_STEPS)]
    seconds = statistics.median(seconds_of_a_step() for _ in range(TIMED_STEPS))
    return {
        "work": "train",
        "shape": "moe-1.3b",
        "peer": peer,
        "ms": 1e3 * seconds,
        "tokens_per_s": round(batch * length / seconds),
        "first_step_s": warm_up[0],
        "peak_gib": torch.cuda.max_memory_allocated() / 2**30,
    }


def train() -> Iterator[Row]:
    model = CompiledDecoder(MOE_1_3B)
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        yield time_steps("torch-compile", model, model)


def transformers_model(experts: str = "grouped_mm", attn: str = "sdpa") -> torch.nn.Module:
    # Only these commands need transformers.
    import transformers

    vocabulary, layers, attention, moe = MOE_1_3B
    config = transformers.Qwen3MoeConfig(
        vocab_size=vocabulary,
        tie_word_embeddings=True,
        num_hidden_layers=layers,
        num_attention_heads=attention.heads,
        num_key_value_heads=attention.kv_heads,
        head_dim=attention.head_size,
        hidden_size=moe.hidden,
        moe_intermediate_size=moe.inner,
        num_experts=moe.experts,
        num_experts_per_tok=moe.top_k,
        norm_topk_prob=True,
        use_cache=False,
    )
    with torch.device(DEVICE):
        model: torch.nn.Module = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, experts_implementation=experts, attn_implementation=attn
        )
    return model


def generate() -> Iterator[Row]:
    """256 tokens drawn after each prompt of 16."""
    # cuDNN would plan again for every length, which is slower.
    torch.backends.cuda.enable_cudnn_sdp(False)
    model: Any = transformers_model().eval()
    for texts in (1, 64):
        prompts = torch.randint(MOE_1_3B.vocabulary, (texts, 16), device=DEVICE)
        options = {"do_sample": True, "top_k": 0, "use_cache": True, "pad_token_id": 0}
        model.generate(prompts, max_new_tokens=8, **options)
        start = time.perf_counter()
        model.generate(prompts, max_new_tokens=256, **options)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        row: Row = {"work": "generate", "shape": str(texts), "peer": "transformers"}
        yield row | {"ms": 1e3 * seconds, "tokens_per_s": round(256 * texts / seconds)}
    torch.backends.cuda.enable_cudnn_sdp(True)


def train_hf() -> Iterator[Row]:
    model = transformers_model()
    yield time_steps(
        "transformers", model, lambda inputs, targets: mean_cross_entropy(model(inputs).logits, targets)
    )

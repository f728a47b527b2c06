import copy
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from comparing import assert_close, tolerance, weft_operators_behind
from families import assert_matches, assert_same_gradients, batch, gradients_of, loss_of, tiny_model

import weft_torch
from weft_torch import SlowPathWarning

pytestmark = pytest.mark.usefixtures("device")
ALL_FUSED = {"experts", "attention", "rms_norm", "rope", "linear_cross_entropy"}


def pair(family: str = "qwen3_moe", **fields: Any) -> tuple[Any, Any]:
    """A patched model, and its eager twin."""
    return weft_torch.patch(tiny_model(family, "weft", **fields)), tiny_model(family, "eager", **fields)


# Between them they have a window, latent attention, sinks, biases, transposed and interleaved weights, no
# gate, norms that add 1 to their weight, and scaled and soft-capped logits.
@pytest.mark.parametrize(
    "family", ["mixtral", "deepseek_v3", "gpt_oss", "granitemoe", "nemotron_h", "gemma4"]
)
@pytest.mark.filterwarnings("ignore:.*keeps its own code")
def test_family_matches_eager(family: str) -> None:
    model, eager = pair(family)
    # Nemotron-H has no RoPE, DeepSeek-V3's is interleaved, and Gemma 4 turns q and k apart.
    fused = ALL_FUSED - {"rope"} if family in ("nemotron_h", "deepseek_v3", "gemma4") else ALL_FUSED
    for kind in ("full", "padded", "packed"):
        assert assert_matches(model, eager, batch(kind)) == fused


@pytest.mark.parametrize(("family", "is_fused"), [("glm4_moe", True), ("ernie4_5_moe", False)])
def test_partial_rope_is_fused_and_interleaved_rope_is_not(family: str, is_fused: bool) -> None:
    model, eager = pair(family, num_hidden_layers=2)
    assert ("rope" in assert_matches(model, eager, batch("packed"))) == is_fused
    assert not weft_operators_behind(loss_of(eager, batch("full")))


def test_rope_with_the_tokens_before_the_heads_keeps_its_own_code(monkeypatch: pytest.MonkeyPatch) -> None:
    def by_token(q: torch.Tensor, k: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> Any:
        return q * cos[:, :, None], k * sin[:, :, None]

    monkeypatch.setattr(transformers.models.mixtral.modeling_mixtral, "apply_rotary_pos_emb", by_token)
    # With as many heads as tokens, the shapes do not show the order.
    model, eager = pair("mixtral", num_hidden_layers=1, num_key_value_heads=4)
    inputs = {name: value[:, :4] for name, value in batch("full").items()}
    assert "rope" not in assert_matches(model, eager, inputs)


def test_rope_takes_other_angles_in_each_half() -> None:
    model, eager = pair(num_hidden_layers=1)
    for each in (model, eager):
        each.model.rotary_emb.register_forward_hook(
            lambda _module, _inputs, tables: tuple(table * torch.linspace(0.5, 1.5, 32) for table in tables)
        )
    assert "rope" in assert_matches(model, eager, batch("packed"))


def test_from_pretrained_and_back(tmp_path: Path, device: str) -> None:
    eager = tiny_model("qwen3_moe", "eager", output_router_logits=True)
    eager.save_pretrained(tmp_path / "first")
    load = transformers.AutoModelForCausalLM.from_pretrained
    model = load(tmp_path / "first", experts_implementation="weft", attn_implementation="weft").to(device)
    assert assert_matches(model, eager, batch("padded")) == {"experts", "attention"}

    weft_torch.patch(model).save_pretrained(tmp_path / "second")
    for name in ("config.json", "model.safetensors"):
        assert (tmp_path / "second" / name).read_bytes() == (tmp_path / "first" / name).read_bytes()
    assert assert_matches(copy.deepcopy(weft_torch.patch(model)), eager, batch("full")) == ALL_FUSED


@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing(reentrant: bool) -> None:
    model, eager = pair()
    model.train().gradient_checkpointing_enable({"use_reentrant": reentrant})
    assert_matches(model, eager, batch("packed"))


def losses_under_autocast(model: Any, eager: Any, device: str) -> tuple[torch.Tensor, torch.Tensor]:
    with torch.autocast(device, torch.bfloat16):
        loss = loss_of(model, batch("padded"))
    return loss, loss_of(eager, batch("padded"))


def test_autocast(device: str) -> None:
    # With all experts chosen, rounding cannot change a choice.
    model, eager = pair(num_experts=2)
    loss, expected = losses_under_autocast(model, eager, device)
    assert weft_operators_behind(loss) == ALL_FUSED
    assert_close(loss, expected, tolerance(torch.bfloat16))
    assert gradients_of(model, loss).keys() == gradients_of(eager, expected).keys()


@pytest.mark.skip(reason="a router's gradient misses the bound: see docs/pytorch.md")
def test_gradients_under_autocast(device: str) -> None:
    model, eager = pair(num_experts=2)
    loss, expected = losses_under_autocast(model, eager, device)
    share = tolerance(torch.bfloat16)
    assert_same_gradients(gradients_of(model, loss), gradients_of(eager, expected), share)


@pytest.mark.parametrize("kind", ["full", "padded", "packed"])
def test_the_model_compiles_as_one_graph(kind: str) -> None:
    model, eager = pair(num_hidden_layers=1)
    graphs = []

    def backend(graph: torch.fx.GraphModule, inputs: Any) -> Any:
        graphs.append(graph.code)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    model.compile(fullgraph=True, backend=backend)
    assert_matches(model, eager, batch(kind))
    (code,) = graphs
    assert all(f"weft.{name}(" in code for name in ALL_FUSED - {"rope"})


def test_each_layer_compiles_as_one_graph() -> None:
    model, eager = pair(num_hidden_layers=1)
    model.model.layers[0].compile(fullgraph=True, backend="aot_eager")
    assert_matches(model, eager, batch("packed"))


def test_logits_are_computed_when_read() -> None:
    model, eager = pair("granitemoe")
    inputs = batch("full")
    assert_close(model(**inputs).logits + 0, eager(**inputs).logits)
    assert type(model(inputs["input_ids"]).logits) is torch.Tensor

    logits = model(**inputs).logits
    model.lm_head.weight.detach().mul_(2)
    with pytest.raises(RuntimeError, match="the head's weight has changed"):
        logits.argmax(-1)


def test_the_loss_takes_the_trainers_count() -> None:
    model, eager = pair()
    assert_matches(model, eager, batch("padded") | {"num_items_in_batch": torch.tensor(200)})


def assert_one_warning(text: str, model: Any, eager: Any, inputs: dict[str, torch.Tensor]) -> set[str]:
    with pytest.warns(SlowPathWarning, match=text) as given:
        assert_matches(model, eager, inputs)
        used = assert_matches(model, eager, inputs)
    assert sum(issubclass(warning.category, SlowPathWarning) for warning in given) == 1
    return used


def test_an_activation_that_no_formula_holds() -> None:
    used = assert_one_warning("activation cannot be fused", *pair(hidden_act="mish"), batch("full"))
    assert used == ALL_FUSED - {"experts"} | {"grouped_mm"}


def test_the_modules_own_gate_decides() -> None:
    model, eager = pair()
    for layer in (*model.model.layers, *eager.model.layers):
        layer.mlp.experts.act_fn = torch.nn.Tanh()
    assert assert_matches(model, eager, batch("full")) == ALL_FUSED


def test_padding_in_the_middle_of_a_row() -> None:
    inputs = batch("padded")
    inputs["attention_mask"][0, 7:9] = 0
    assert "attention" not in assert_one_warning("SDPA, since its mask", *pair(), inputs)


def test_soft_capped_attention() -> None:
    model, eager = pair("gemma2", attn_logit_softcapping=0.1)
    assert "attention" not in assert_one_warning(
        "eager attention, since it takes softcap", model, eager, batch("full")
    )


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss"])
def test_generation(family: str) -> None:
    model, eager = pair(family)
    inputs = {name: value[::2] for name, value in batch("padded").items() if name != "labels"}
    options = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
    with pytest.warns(SlowPathWarning, match="KV cache"):
        got = model.generate(**inputs, **options)
    assert_close(torch.stack(got.logits), torch.stack(eager.generate(**inputs, **options).logits))


def test_quantized_experts_are_their_rounded_weights() -> None:
    model, eager = pair("gpt_oss", intermediate_size=64)
    weft_torch.patch(model, quantize="nf4")
    for layer in eager.model.layers:
        for weight in (layer.mlp.experts.gate_up_proj, layer.mlp.experts.down_proj):
            weight.requires_grad_(False).copy_(weft_torch.quantize(weight.mT).dequantize().mT)
    assert "quantized_experts" in assert_matches(model, eager, batch("full"))


def test_patch_names_what_an_option_needs() -> None:
    with pytest.raises(ValueError, match='needs a model with experts_implementation="weft"'):
        weft_torch.patch(tiny_model("qwen3_moe", "eager"), fp8=True)
    with pytest.raises(ValueError, match="cannot use quantize, since its activation"):
        weft_torch.patch(tiny_model("qwen3_moe", "weft", hidden_act="mish"), quantize="nf4")

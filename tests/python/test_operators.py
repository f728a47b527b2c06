from collections.abc import Callable
from typing import Any

import cases
import pytest
import torch
from cases import OPERATORS, VARIANTS, Case
from comparing import assert_close, tolerance
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

import weft_torch

pytestmark = pytest.mark.usefixtures("device")
each_operator = pytest.mark.parametrize("name", OPERATORS)


def both_passes(function: Callable[..., Tensor], inputs: list[Tensor]) -> list[Tensor]:
    out = function(*inputs)
    # These are exact in bf16.
    dout = (torch.arange(out.numel()) * 7 % 11 - 4).view(out.shape).to(out.dtype)
    return [out, *torch.autograd.grad(out, [tensor for tensor in inputs if tensor.requires_grad], dout)]


def assert_matches_reference(
    case: Case,
    inputs: list[Tensor],
    function: Callable[..., Tensor] | None = None,
    share: float | None = None,
) -> None:
    got = both_passes(function or case.weft, inputs)
    exact = [tensor.detach().double().requires_grad_(tensor.requires_grad) for tensor in inputs]
    for place, pair in enumerate(zip(got, both_passes(case.reference, exact), strict=True)):
        assert_close(*pair, share or tolerance(inputs[0].dtype), name=f"result {place}")


def assert_same_bits(got: list[Tensor], expected: list[Tensor]) -> None:
    torch.testing.assert_close(got, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", OPERATORS | VARIANTS)
def test_f32_matches_the_reference(name: str) -> None:
    case = (OPERATORS | VARIANTS)[name]()
    assert_matches_reference(case, case.inputs())


@each_operator
def test_bf16_matches_the_reference(name: str) -> None:
    case = OPERATORS[name]()
    assert_matches_reference(case, case.inputs(torch.bfloat16))


def test_fp8_is_near_the_reference_and_is_not_bf16(device: str) -> None:
    if device == "cuda" and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    results = []
    for fp8 in (False, True):
        torch.manual_seed(0)
        case = cases.experts(cases.GATED, fp8=fp8)
        inputs = case.inputs(torch.bfloat16)
        results.append(case.weft(*inputs))
    # The reference rounds the forward pass's operands, but not the gradients, which lose up to 2⁻⁴ twice.
    assert_close(results[1], case.reference(*(tensor.double() for tensor in inputs)))
    assert_matches_reference(case, inputs, share=2**-3)
    assert not torch.equal(*results)


@each_operator
def test_any_strides(name: str) -> None:
    def strided(tensor: Tensor) -> Tensor:
        """Its dimensions lie in reverse order, with gaps, from an odd address on."""
        room = tensor.new_zeros(*reversed(tensor.shape), 2)[..., 1]
        return room.permute(*reversed(range(tensor.dim()))).copy_(tensor.detach()).requires_grad_()

    case = OPERATORS[name]()
    assert_matches_reference(case, [strided(tensor) for tensor in case.inputs()])


def test_broadcast_and_overlapping_views() -> None:
    x = torch.randn(40).unfold(0, 8, 2).requires_grad_()
    out = weft_torch.rms_norm(x, torch.ones(1).expand(8))
    expected = torch.nn.functional.rms_norm(x, (8,), eps=1e-6)
    assert_close(out, expected)
    # The gradient of a sum has strides of 0.
    assert_close(*(torch.autograd.grad(result.sum(), x)[0] for result in (out, expected)))


@each_operator
def test_each_input_alone_may_want_a_gradient(name: str) -> None:
    case = OPERATORS[name]()
    inputs = case.inputs()
    for place, expected in enumerate(both_passes(case.weft, inputs)[1:]):
        alone = [tensor.detach().requires_grad_(i == place) for i, tensor in enumerate(inputs)]
        assert_close(both_passes(case.weft, alone)[1], expected)


class CallRecorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[Any, Any]] = []

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op.namespace == "weft":
            self.calls.append((op, args))
        return op(*args, **(kwargs or {}))


@each_operator
def test_opcheck(name: str) -> None:
    case = OPERATORS[name]()
    with CallRecorder() as recorder:
        both_passes(case.weft, case.inputs())
    forward, backward = recorder.calls
    assert forward[0].name() == f"weft::{name}"

    def leaves(arguments: Any, differentiable: bool) -> tuple[Any, ...]:
        return tuple(
            value.detach().requires_grad_(differentiable and value.requires_grad)
            if isinstance(value, Tensor)
            else value
            for value in arguments
        )

    torch.library.opcheck(forward[0], leaves(forward[1], True))
    torch.library.opcheck(
        backward[0], leaves(backward[1], False), test_utils=("test_schema", "test_faketensor")
    )


@pytest.mark.parametrize("name", [*OPERATORS, "geglu"])
def test_compiles_as_one_graph(name: str) -> None:
    case = (OPERATORS | VARIANTS)[name]()
    assert_matches_reference(
        case, case.inputs(), torch.compile(case.weft, fullgraph=True, backend="aot_eager")
    )


@each_operator
def test_autocast(name: str, device: str) -> None:
    case = OPERATORS[name]()
    inputs = case.inputs()
    under_autocast = torch.autocast(device, torch.bfloat16)(case.weft)
    stays_f32 = name in ("route", "rms_norm", "linear_cross_entropy")
    assert under_autocast(*inputs).dtype == (torch.float32 if stays_f32 else torch.bfloat16)
    assert_matches_reference(case, inputs, under_autocast, tolerance(torch.bfloat16))


@each_operator
def test_activation_checkpointing(name: str) -> None:
    case = OPERATORS[name]()
    inputs = case.inputs()
    recomputed = both_passes(lambda *tensors: checkpoint(case.weft, *tensors, use_reentrant=False), inputs)
    assert_same_bits(recomputed, both_passes(case.weft, inputs))


@each_operator
def test_cuda_graph_capture(name: str, device: str) -> None:
    if device == "cpu":
        pytest.skip("only a GPU has graphs")
    case = OPERATORS[name]()
    inputs = case.inputs(torch.bfloat16)

    def step() -> list[Tensor]:
        return both_passes(case.weft, [tensor.detach().requires_grad_() for tensor in inputs])

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        replayed = step()
    inputs[0].detach().normal_()
    graph.replay()
    assert_same_bits(replayed, step())


def test_a_result_may_be_changed_in_place() -> None:
    x = torch.randn(3, 8, requires_grad=True)
    out = torch.ops.weft.rms_norm(x, torch.ones(8), 1e-6).mul_(x)
    expected = torch.nn.functional.rms_norm(x, (8,), eps=1e-6) * x
    assert_close(*(torch.autograd.grad(result.sum(), x)[0] for result in (out, expected)))


def test_no_tokens() -> None:
    x, gate_up, down = (torch.randn(shape, requires_grad=True) for shape in [(0, cases.HIDDEN), *cases.GATED])
    out = weft_torch.experts(x, torch.zeros(0, 2, dtype=torch.long), torch.zeros(0, 2), gate_up, down)
    out.sum().backward()
    assert out.shape == x.shape
    assert not gate_up.grad.any() and not down.grad.any()


def test_quantized_weights_survive_a_cast() -> None:
    weights = torch.randn(cases.GATED[1])
    quantized = weft_torch.quantize(weights)
    before = quantized.dequantize()
    # The widest gap between two of NF4's values is 0.304 of a block's largest.
    assert_close(before, weights, share=0.16)
    assert torch.equal(quantized.bfloat16().dequantize(), before)


def test_errors_are_pythons_own() -> None:
    x, ids, weights = torch.randn(5, 16), torch.zeros(5, 1, dtype=torch.long), torch.ones(5, 1)
    gate_up, down, heads = torch.randn(2, 16, 16), torch.randn(2, 16, 8), torch.randn(5, 2, 16)
    with pytest.raises(ValueError, match=r"experts: down has shape \[2, 15, 8\]"):
        weft_torch.experts(x, ids, weights, gate_up, down[:, 1:])
    with pytest.raises(TypeError, match="ids is f32, needs integers"):
        weft_torch.experts(x, weights, weights, gate_up, down)
    with pytest.raises(TypeError, match="cos is not among the functions"):
        weft_torch.experts(x, ids, weights, gate_up, down, activation=lambda gate, up: torch.cos(gate) * up)
    with pytest.raises(ValueError, match="is no formula"):
        torch.ops.weft.experts(x, ids, weights, gate_up, down, None, "mul gate", False, False, False)
    with pytest.raises(TypeError, match="Weft has no torch.float64"):
        weft_torch.rms_norm(x.double(), x[0])
    with pytest.raises(ValueError, match="the score is 'best'"):
        torch.ops.weft.route(x, None, 1, "best", False, 1.0, 1, 1, False)
    with pytest.raises(ValueError, match="cu_seqlens needs to run from 0 to 5"):
        weft_torch.attention(heads, heads, heads, torch.tensor([0, 4], device="cpu"))
    with pytest.raises(ValueError, match="on meta"):
        weft_torch.quantize(down.to("meta"))

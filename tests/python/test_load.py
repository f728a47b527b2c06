import subprocess
from pathlib import Path
from typing import Any

import pytest
import torch
from comparing import assert_close

import weft_torch

SAMPLE = Path(__file__).parents[2] / "docs/samples/torch_operator.cc"

# The sample, and two more operators: one that is tuned, and one that returns its argument.
SOURCE = """
#define weft_define_operators define_sample
#include "sample.h"
#undef weft_define_operators

#include "weft/jit/tune/tuner.h"

struct Block {
  int64_t size;
};
std::string to_string(const Block& block) { return std::to_string(block.size); }

void add_kernel(In x, Out y, int64_t size) {
  for (Scalar first : tiles(x.size(0), size)) y.store({first}, x.load({first}, {size}) + ADDED);
}

std::array<Tensor, 2> tuned(const Tensor& x, bool explore) {
  const Tensor y = Tensor::empty(x.shape(), x.dtype(), x.device());
  int64_t trials = 0;
  const tune::Scope scope({.mode = explore ? tune::Mode::explore : tune::Mode::off,
                           .budget_seconds = 0.01,
                           .on_report = [&](const tune::Report& report) { trials = report.trials.size(); }});
  tune::run({.name = "add", .sizes = x.shape(), .inputs = {x}, .outputs = {y}},
            std::vector<Block>{{64}, {256}},
            [&](const Block& block, const tune::Tensors& to) { launch(add_kernel, x, to[0], block.size); });
  return {y, Tensor::zeros({trials}, i32, x.device())};
}

extern "C" void weft_define_operators(python::Operators& operators) {
  define_sample(operators);
  operators.add("tuned", tuned);
  operators.add("same", [](const Tensor& x) { return x; });
}
"""


@pytest.fixture(scope="module")
def source(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("a folder with spaces")
    (folder / "sample.h").write_bytes(SAMPLE.read_bytes())
    (folder / "operators.cc").write_text(SOURCE)
    return folder / "operators.cc"


@pytest.fixture(scope="module")
def loaded(source: Path) -> Any:
    return weft_torch.load(source, flags=["-O0", "-DADDED=3"])


def test_the_sample_has_a_gradient_and_compiles(loaded: Any, device: str) -> None:
    a, b = (torch.randn(300, requires_grad=True) for _ in range(2))
    compiled = torch.compile(lambda a, b: loaded.product(a, b, 3.0), fullgraph=True, backend="aot_eager")
    out = compiled(a, b)
    out.sum().backward()
    assert_close(out, 3 * a * b)
    assert_close(a.grad, 3 * b)
    assert_close(b.grad, 3 * a)
    torch.library.opcheck(loaded.product, (a, b.detach(), 3.0))


def test_the_autotuner_serves_it(loaded: Any, device: str) -> None:
    x = torch.randn(1000)
    y, trials = loaded.tuned(x, True)
    assert torch.equal(y, x + 3)
    assert len(trials) == 2
    assert len(loaded.tuned(x, True)[1]) == 0


def test_a_result_never_shares_memory(loaded: Any, device: str) -> None:
    x = torch.randn(4, 6).T
    y = loaded.same(x)
    assert torch.equal(y, x)
    assert y.is_contiguous() and y.data_ptr() != x.data_ptr()


def test_a_missing_gradient_is_an_error(loaded: Any) -> None:
    with pytest.raises(RuntimeError, match="same has no gradient"):
        loaded.same(torch.randn(3, requires_grad=True)).sum().backward()


def test_it_is_built_again_only_after_a_change(
    loaded: Any, source: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    commands, run = [], subprocess.run

    def record(command: list[str], **options: Any) -> Any:
        commands.append(command)
        return run(command, **options)

    monkeypatch.setattr(subprocess, "run", record)
    assert weft_torch.load(source, flags=["-O0", "-DADDED=3"]) is loaded
    assert not any("-shared" in command for command in commands)

    source.with_name("sample.h").write_text("int broken = undeclared_name;")
    with pytest.raises(RuntimeError, match="undeclared_name"):
        weft_torch.load(source, flags=["-O0", "-DADDED=3"])


def test_errors_name_what_is_missing(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    with pytest.raises(FileNotFoundError, match="missing.cc"):
        weft_torch.load(tmp_path / "missing.cc")
    (tmp_path / "empty.cc").touch()
    with pytest.raises(ValueError, match="needs to define `void weft_define_operators"):
        weft_torch.load(tmp_path / "empty.cc")
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(RuntimeError, match="there is no no-such-compiler"):
        weft_torch.load(tmp_path / "empty.cc")

// Random integer programs, which mix the language's features in ways that no one thought to write.
#include <algorithm>
#include <random>
#include <vector>

#include "weft/dsl/verifier.h"
#include "weft/jit/cpu/cpu_runtime.h"
#include "weft/jit/cpu/llvm.h"
#include "weft/jit/passes/optimize.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"

namespace weft::test {
namespace {

using namespace dsl;

constexpr int kVariables = 4;
constexpr int64_t kSide = 32;

/// Traces the program of one seed, over a few variables that its statements read and assign.
class Author {
 public:
  Author(uint32_t seed, In in, InOut state, Scalar steer)
      : random_(seed), in_(in), state_(state), steer_(steer) {
    const Shape common = shape();
    variables_.reserve(kVariables);
    for (int i = 0; i < kVariables; ++i) variables_.push_back(load(in_, i < 2 ? common : shape()));
  }

  void write(const Out& out) {
    statements(5, 2);
    for (int i = 0; i < kVariables; ++i) out[i].store({0, 0}, variables_[i]);
  }

 private:
  int below(int64_t end) { return static_cast<int>(random_() % end); }
  int64_t extent() { return kSide >> below(6) * below(2) >> below(2); }
  Shape shape() { return {std::max<int64_t>(extent(), 1), std::max<int64_t>(extent(), 1)}; }
  Indices origin() { return {steer_ * below(2) * 8 - below(2), below(3) * below(2) * 8}; }

  template <class AnyView>
  Tile load(const AnyView& view, const Shape& shape) {
    const Indices at = origin();
    return view.load(at, shape, below(2));
  }

  /// Repeats or cuts `tile` to `shape`.
  Tile fitted(const Tile& tile, const Shape& shape) {
    if (element_count(tile.shape()) == element_count(shape)) return tile.reshape(shape);
    const int axis = tile.extent(0) != shape[0] ? 0 : 1;
    const int64_t has = tile.extent(axis);
    if (has > shape[axis])
      return fitted(tile.slice(axis, below(has / shape[axis]) * shape[axis], shape[axis]), shape);
    Shape wider = tile.shape();
    wider[axis] = shape[axis];
    return fitted(has == 1 ? tile.broadcast(wider) : concat(tile, ~tile, axis), shape);
  }

  Tile expression(const Shape& s, int depth) {
    if (depth == 0) return fitted(variables_[below(kVariables)], s);
    const Tile a = expression(s, depth - 1);
    const int axis = below(2);
    switch (below(13)) {
      case 0: return a * 3 + expression(s, depth - 1);
      case 1: return where(a % 2 == 0, a + 1, expression(s, depth - 1));
      case 2: return a ^ expression({s[1], s[0]}, depth - 1).transposed();
      case 3: return a - sum(expression(s, depth - 1), axis);
      case 4: return cumsum(a, axis);
      case 5: return a + load(state_, s);
      case 6: return a + in_.load({expression({s[0], 1}, depth - 1) & 63, steer_}, s);
      case 7: return axis == 0 ? split(join(a, a * 5)).second : fitted(join(a, -a), s);
      case 8: return lookup(expression({1, 8}, depth - 1).reshape({8}), a) + iota(s[1]);
      case 9: return product(a, depth);
      case 10: return a.to(i8).to(i32) * below(3) + below(2);
      default: return fitted(expression(shape(), depth - 1), s);
    }
  }

  Tile product(const Tile& start, int depth) {
    const int64_t k = shape()[0];
    const DType dtype = below(2) == 0 ? f32 : bf16;
    const auto operand = [&](const Shape& s) {
      if (below(2) == 0) return (expression(s, depth - 1) & 7).to(dtype);
      return below(2) == 0 ? load(in_, s).to(dtype) : load(in_, {s[1], s[0]}).to(dtype).transposed();
    };
    const Tile a = operand({start.extent(0), k});
    return dot(a, operand({k, start.extent(1)}), start & 255).to(i32);
  }

  void statements(int count, int depth) {
    for (int i = 0; i < count; ++i) {
      Tile& target = variables_[below(kVariables)];
      const int kind = below(depth > 0 ? 6 : 4);
      if (kind < 3) {
        target = expression(target.shape(), kind);
      } else if (kind == 3) {
        const Tile value = expression(shape(), 1);
        state_.store(origin(), value);
      } else if (kind == 4) {
        for (Scalar step : range(steer_).pipelined(below(3))) {
          statements(3, depth - 1);
          target += step;
        }
      } else {
        when(steer_ > below(3), [&] { statements(2, depth - 1); }, [&] { statements(below(2), depth - 1); });
      }
    }
  }

  std::mt19937 random_;
  In in_;
  InOut state_;
  Scalar steer_;
  std::vector<Tile> variables_;
};

void random_program(In in, InOut state, Out out, uint32_t seed) {
  for (Scalar i : grid(out.size(0)).warps(2 << seed % 3)) Author(seed, in, state[i], i).write(out[i]);
}

/// Interprets kernels after the shared passes.
class OptimizingInterpreter final : public jit::HostRuntime {
 public:
  OptimizingInterpreter() : HostRuntime(Device::interpreter().info()) {}

  std::unique_ptr<jit::Executable> compile(const ir::Kernel& kernel) override {
    const ir::Kernel optimized = jit::optimize(kernel);
    ir::verify(optimized);
    return jit::interpreter_runtime().compile(optimized);
  }
};

void expect_agreement(Device device, Device oracle, uint32_t first_seed, uint32_t count) {
  for (uint32_t seed = first_seed; seed < first_seed + count; ++seed) {
    const auto run = [&](Device where) {
      const Tensor state = whole_numbers({4, 40, 44}, -99, 99, seed).to(where, i32);
      const Tensor out = Tensor::zeros({4, kVariables, kSide, kSide}, i32, where);
      launch(random_program, whole_numbers({44, 40}, -9, 9, seed).to(where, i32), state, out, seed);
      return std::pair{state, out};
    };
    const auto [state, out] = run(oracle);
    EXPECT_THAT(run(device), testing::Pair(IsExactly(state), IsExactly(out))) << "seed " << seed;
  }
}

Device optimizing_interpreter() {
  static auto& runtime = *new OptimizingInterpreter;
  return Device(runtime);
}

TEST_P(EveryBackend, RandomProgramsAgreeWithTheOptimizedInterpreter) {
  expect_agreement(device(), optimizing_interpreter(), 0, 8);
}

TEST(RandomPrograms, KeepTheirMeaningThroughThePasses) {
  expect_agreement(optimizing_interpreter(), Device::interpreter(), 100, 100);
}

TEST(RandomPrograms, RunWithTheLoopShapesOfEveryVectorUnit) {
  const jit::cpu::Target host = jit::cpu::host_target();
  // The first is the architecture's baseline. The others are shaped for NEON, AVX2 and AVX-512.
  const std::vector<jit::cpu::Target> targets{{"generic", "", 16, 16},
                                              {host.processor, host.features, 16, 32},
                                              {host.processor, host.features, 32, 16},
                                              {host.processor, host.features, 64, 32}};
  static auto& runtimes = *new std::vector<std::unique_ptr<jit::Runtime>>;
  uint32_t seed = 200;
  for (const jit::cpu::Target& target : targets) {
    runtimes.push_back(std::make_unique<jit::cpu::CpuRuntime>(target, 3));
    expect_agreement(Device(*runtimes.back()), Device::interpreter(), seed += 1000, 6);
  }
}

}  // namespace
}  // namespace weft::test

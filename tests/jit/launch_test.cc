#include <atomic>
#include <latch>
#include <thread>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/host_runtime.h"
#include "weft/jit/runtime/stream.h"
#include "weft/tests/dsl/probe.h"
#include "weft/tests/support/backends.h"
#include "weft/tests/support/matchers.h"
#include "weft/tests/support/tensors.h"

namespace weft::test {
namespace {

using namespace dsl;
using testing::HasSubstr;

void affine(In x, Scalar factor, std::optional<In> bias, Scalar negate, Out y) {
  for (Scalar i : tiles(y.size(0), 64)) {
    const Tile scaled = x.load({i}, {64}) * where(negate, -factor, factor);
    y.store({i}, bias ? scaled + bias->load({i}, {64}) : scaled);
  }
}

/// Interprets kernels, and counts them.
class CompileCounter final : public jit::HostRuntime {
 public:
  /// Never destroyed, since compiled kernels are kept by their runtime's address.
  static CompileCounter& make() { return *new CompileCounter; }

  std::unique_ptr<jit::Executable> compile(const ir::Kernel& kernel) override {
    ++compiled;
    return jit::interpreter_runtime().compile(kernel);
  }

  std::atomic<int> compiled = 0;

 private:
  CompileCounter() : HostRuntime(Device::interpreter().info()) {}
};

TEST_P(EveryBackend, LaunchPassesScalarsAndOptionalViews) {
  const Array values = whole_numbers({100}, -9, 9, 1);
  const Tensor x = values.to(device());
  const Tensor y = Tensor::empty({100}, f32, device());
  launch(affine, x, 0.5, Tensor(), false, y);
  EXPECT_THAT(y, IsExactly(0.5 * values));
  launch(affine, x, -3, x, true, y);
  EXPECT_THAT(y, IsExactly(4 * values));
  launch(affine, x, int64_t{1} << 40, Tensor(), false, y);
  EXPECT_THAT(y, IsExactly(0x1p40 * values));
  launch(affine, x, 7.0, Tensor(), false, y.slice(0, 0, 0));
  EXPECT_THAT(y, IsExactly(0x1p40 * values));
}

TEST_P(EveryBackend, ACapturedValueIsPartOfTheKernel) {
  const Tensor y = Tensor::empty({}, f32, device());
  for (const double factor : {2, 3, 2}) {
    const auto scale = [factor](In x, Out out) {
      for ([[maybe_unused]] Scalar i : grid(1)) out.store_at({}, x.at({}) * factor);
    };
    launch(scale, scalar(1, device()), y);
    EXPECT_THAT(y, IsExactly(Array({}, {factor})));
  }
}

TEST_P(EveryBackend, ThreadsLaunchAtOnceOnTheirOwnStreams) {
  const Array values = whole_numbers({5000}, -9, 9, 1);
  std::vector<std::jthread> threads;
  for (int factor = 1; factor <= 4; ++factor) {
    threads.emplace_back([&, factor] {
      const StreamScope scope{Stream(device())};
      const Tensor x = values.to(device());
      Tensor total = Tensor::zeros(x.shape(), f32, device());
      for (int i = 0; i < 20; ++i) {
        const Tensor next = Tensor::empty(x.shape(), f32, device());
        launch(affine, x, factor, total, false, next);
        total = next;
      }
      EXPECT_THAT(total, IsExactly(20 * factor * values));
    });
  }
}

TEST_P(EveryBackend, ThreadsCompileAndLaunchAtOnceOnOneStream) {
  const Array values = whole_numbers({300}, -9, 9, 1);
  std::latch start(2);
  std::vector<std::jthread> threads;
  for (const int first : {11, 12}) {
    threads.emplace_back([&, first] {
      const Tensor x = values.to(device());
      const Tensor y = Tensor::empty(x.shape(), f32, device());
      start.arrive_and_wait();
      // Each factor is a new kernel, and both threads want the last.
      for (const int factor : {first, 13}) {
        const auto scale = [factor](In from, Out to) {
          for (Scalar i : tiles(to.size(0), 64)) to.store({i}, from.load({i}, {64}) * factor);
        };
        launch(scale, x, y);
        EXPECT_THAT(y, IsExactly(factor * values));
      }
    });
  }
}

TEST_P(EveryBackend, WorkGoesToAStreamOfTheCallers) {
  if (!is_gpu(GetParam())) {
    EXPECT_EQ(Stream::current(device()).native_handle(), nullptr);
    EXPECT_THAT(message_of<DeviceError>([&] { Stream::wrap(nullptr, device()); }),
                HasSubstr("no native streams"));
    return;
  }
  const Array values = whole_numbers({5000}, -9, 9, 1);
  const Tensor x = values.to(device(), f16);
  const Tensor y = Tensor::zeros(x.shape(), f32, device());
  device().synchronize();
  const Stream callers(device());
  const Stream wrapped = Stream::wrap(callers.native_handle(), device());
  EXPECT_EQ(wrapped.native_handle(), callers.native_handle());
  {
    // The kernel is new, and yet it is on the caller's stream when `launch` returns.
    const StreamScope scope(wrapped);
    launch(affine, x, 3, x, true, y);
  }
  const StreamScope scope(callers);
  EXPECT_THAT(y, IsExactly(-2 * values));
}

TEST_P(EveryBackend, ATileBeyondAGpusRegistersIsRefused) {
  const auto kernel = [](InOut x) {
    for (Scalar i : tiles(x.size(0), 1 << 20)) x.store({i}, x.load({i}, {1 << 20}) + 1);
  };
  const Tensor x = Tensor::zeros({3}, f32, device());
  const std::string refusal = message_of<ResourceError>([&] { launch(kernel, x); });
  if (device().is_cuda()) {
    EXPECT_THAT(refusal, HasSubstr("gives a GPU thread 8192 elements"));
  } else {
    EXPECT_THAT(x, IsExactly(Array::filled({3}, 1)));
  }
}

TEST_P(EveryBackend, AStreamWaitsForAnother) {
  const Array values = whole_numbers({5000}, -9, 9, 1);
  const Stream main = Stream::current(device());
  const Stream side(device());
  const Tensor x = values.to(device());
  const Tensor y = Tensor::empty(x.shape(), f32, device());
  {
    const StreamScope scope(side);
    EXPECT_EQ(&Stream::current(device()).queue(), &side.queue());
    side.wait_for(main);
    EXPECT_GT(side.time([&] { launch(affine, x, 3, x, false, y); }), 0);
    launch(affine, x, 5, x, false, y);
  }
  EXPECT_EQ(&Stream::current(device()).queue(), &main.queue());
  main.wait_for(side);
  EXPECT_THAT(y, IsExactly(6 * values));
}

TEST(Launch, SizesAndScalarsDoNotRecompile) {
  CompileCounter& runtime = CompileCounter::make();
  const Tensor x = Tensor::zeros({2048}, f32, Device(runtime));
  const Tensor y = Tensor::zeros({2048}, f32, Device(runtime));
  for (int64_t count = 1025; count <= 2048; ++count) {
    launch(affine, x.slice(0, 0, count), count, Tensor(), count % 3 == 0, y.slice(0, 0, count));
  }
  // With and without a last vector that is whole.
  EXPECT_EQ(runtime.compiled, 2);
  launch(affine, Tensor::zeros({2048}, bf16, Device(runtime)), 1, Tensor(), false, y);
  EXPECT_EQ(runtime.compiled, 3);
}

TEST(Launch, RacingThreadsCompileAKernelOnce) {
  CompileCounter& runtime = CompileCounter::make();
  std::vector<std::jthread> threads(8);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      launch(affine, Tensor::zeros({8}, f32, Device(runtime)), 1, Tensor(), false,
             Tensor::empty({8}, f32, Device(runtime)));
    });
  }
  threads.clear();
  EXPECT_EQ(runtime.compiled, 1);
}

TEST(Launch, RefusesArgumentsThatCouldCorruptMemory) {
  const Tensor x = Tensor::zeros({8}, f32, Device::interpreter());
  const auto run = [](const Tensor& in, const Tensor& out) {
    return [=] { launch(affine, in, 1, Tensor(), false, out); };
  };
  EXPECT_THAT(message_of<ValueError>(run(x, x)),
              HasSubstr("affine: argument 4 is written and overlaps argument 0"));
  EXPECT_THAT(message_of<ValueError>(run(x.slice(0, 0, 5), x.slice(0, 4, 8))), HasSubstr("overlaps"));
  EXPECT_THAT(message_of<ValueError>(run(x.slice(0, 1, 5), x.slice(0, 0, 1).broadcast({4}))),
              HasSubstr("repeats its elements"));
  EXPECT_THAT(message_of<ValueError>(run(Tensor(), x)), HasSubstr("argument 0 is an absent tensor"));
  EXPECT_THAT(message_of<DeviceError>(run(x, x.to(Device::cpu()))), HasSubstr("is on cpu"));
  EXPECT_THAT(message_of<TraceError>(run(Tensor::zeros({2, 4}, f32, x.device()), x)),
              HasSubstr("the view has rank 2"));
  EXPECT_NO_THROW(run(x.reshape({4, 2}).select(1, 0), x.reshape({4, 2}).select(1, 1))());
}

TEST(Launch, RefusesMoreInstancesThanItsIndicesCount) {
  const auto kernel = [](In x, Out total) {
    for (const auto [i, j] : grid(x.size(0), x.size(0))) total.atomic_add_at({}, x.at({i}) * x.at({j}));
  };
  const Device device = Device::interpreter();
  EXPECT_THAT(
      message_of<ValueError>([&] { launch(kernel, Tensor::zeros({65536}, f32, device), scalar(0, device)); }),
      testing::ContainsRegex("launch_test.cc:[0-9]+: .* 65536 \\* 65536, which needs to be below 2"));
}

TEST(Launch, RefusesABoundThatTheHostCannotCompute) {
  const auto kernel = [](In count, Out out) {
    for (Scalar i : grid(count.at({0}))) out.store_at({i}, 1);
  };
  const Device device = Device::interpreter();
  EXPECT_THAT(message_of<TraceError>([&] { launch(kernel, integers({1}, device), integers({0}, device)); }),
              HasSubstr("may depend only on sizes and scalar arguments"));
}

}  // namespace
}  // namespace weft::test

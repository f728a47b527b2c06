// What the host pays for a kernel: its first call, and each later launch.
#include <functional>
#include <string>
#include <vector>

#include "weft/bench/gpu_timing.h"
#include "weft/bench/private_cache.h"
#include "weft/jit/launch.h"
#include "weft/jit/runtime/clock.h"
#include "weft/jit/tune/tuner.h"

namespace weft::bench {
namespace {

using namespace dsl;

void add_one(InOut x, int64_t extent) {
  for (Scalar i : tiles(x.size(0), extent)) x.store({i}, x.load({i}, {extent}) + 1);
}

/// The README's kernel, which no other benchmark compiles.
void matmul_relu(In a, In b, Out c) {
  for (auto [m, n] : tiles(c.size(0), 128, c.size(1), 128)) {
    Tile acc = zeros({128, 128});
    for (Scalar k : range(0, a.size(1), 64).pipelined(3)) {
      acc = dot(a.load({m, k}, {128, 64}), b.load({k, n}, {64, 128}), acc);
    }
    c.store({m, n}, maximum(acc, 0.0F).to(c.dtype()));
  }
}

void time_once(benchmark::State& state, Device device, int calls, const std::function<void()>& call) {
  device.synchronize();
  const double start = jit::seconds_now();
  for (int i = 0; i < calls; ++i) call();
  device.synchronize();
  for ([[maybe_unused]] auto once : state) state.SetIterationTime((jit::seconds_now() - start) / calls);
}

/// Tracing, then compiling or loading, and a small launch. The label says which: run the program twice with
/// one new $WEFT_CACHE_DIR for both.
void first_call(benchmark::State& state, Device device) {
  const DType dtype = device.is_cuda() ? bf16 : f32;
  const Tensor a = Tensor::from_floats(std::vector<float>(size_t{128} * 128, 1), {128, 128}, dtype, device);
  const Tensor c = Tensor::zeros(a.shape(), dtype, device);
  // Starting the compiler is not counted.
  launch(add_one, Tensor::zeros({1}, f32, device), 1);
  device.synchronize();
  const int64_t known = tune::cache_summary().compiled_kernels;
  time_once(state, device, 1, [&] { launch(matmul_relu, a, a, c); });
  state.SetLabel(tune::cache_summary().compiled_kernels == known ? "warm" : "cold");
  if (c.to_floats().back() != 128) state.SkipWithError("wrong result");
}

/// `add` adds one to a small tensor.
void time_calls(benchmark::State& state, Device device, const std::function<void(const Tensor&)>& add) {
  constexpr int kCalls = 20000;
  const Tensor x = Tensor::zeros({1024}, f32, device);
  add(x);
  time_once(state, device, kCalls, [&] { add(x); });
  if (x.to_floats().back() != kCalls + 1) state.SkipWithError("wrong result");
}

void launches(benchmark::State& state, Device device) {
  time_calls(state, device, [](const Tensor& x) { launch(add_one, x, 1024); });
}

/// The same through the tuner, with a stored winner or with none.
void tuned_launches(benchmark::State& state, Device device, bool stored) {
  const PrivateCache cache;
  const tune::Scope scope(
      {.mode = stored ? tune::Mode::explore : tune::Mode::cache_only, .budget_seconds = 0.01});
  const std::vector<int64_t> extents{1024, 128, 256, 512, 2048, 4096};
  time_calls(state, device, [&](const Tensor& x) {
    tune::run({.name = "add_one", .counts = x.shape(), .outputs = {x}}, extents,
              [](int64_t extent, const tune::Tensors& to) { launch(add_one, to[0], extent); });
  });
}

[[maybe_unused]] const bool kCompilingRegistered = [] {
  const auto add = [](const std::string& name, auto time, auto... arguments) {
    const auto on_cpu = [=](benchmark::State& state) { time(state, Device::cpu(), arguments...); };
    const auto on_gpu = [=](benchmark::State& state) {
      if (const auto device = gpu_or_skip(state)) time(state, *device, arguments...);
    };
    benchmark::RegisterBenchmark(("cpu/" + name).c_str(), on_cpu)->Apply(timed_once);
    benchmark::RegisterBenchmark(("gpu_" + name).c_str(), on_gpu)->Apply(timed_once);
  };
  add("first_call", first_call);
  add("launch", launches);
  add("launch_tunable/default", tuned_launches, false);
  add("launch_tunable/stored", tuned_launches, true);
  return true;
}();

}  // namespace
}  // namespace weft::bench

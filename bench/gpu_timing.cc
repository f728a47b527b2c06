#include "weft/bench/gpu_timing.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/profile.h"
#include "weft/jit/runtime/stream.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/elementwise/fill.h"

namespace weft::bench {

std::optional<Device> gpu_or_skip(benchmark::State& state) {
  try {
    return Device::cuda();
  } catch (const DeviceError& error) {
    state.SkipWithError(error.what());
    return std::nullopt;
  }
}

Tensor random_tensor(const Shape& shape, DType dtype, Device device, float deviation) {
  if (is_fp8(dtype)) return ops::cast(random_tensor(shape, f32, device, deviation), dtype);
  static uint64_t seed = 0;
  Tensor tensor = Tensor::empty(shape, dtype, device);
  ops::fill_normal(tensor, {.seed = ++seed, .deviation = deviation});
  return tensor;
}

double median_seconds(Device device, const std::function<void()>& work) {
  using std::chrono::steady_clock;
  using namespace std::chrono_literals;
  constexpr int64_t kFlushBytes = 256'000'000;
  const Stream stream = Stream::current(device);
  const auto sample_for = [&](steady_clock::duration duration) {
    std::vector<double> seconds;
    for (const auto end = steady_clock::now() + duration; seconds.size() < 3 || steady_clock::now() < end;) {
      Tensor::zeros({kFlushBytes}, u8, device);
      seconds.push_back(stream.time(work));
    }
    return seconds;
  };
  stream.time(work);
  sample_for(50ms);
  std::vector<double> seconds = sample_for(300ms);
  std::ranges::sort(seconds);
  return seconds[seconds.size() / 2];
}

double time_on_gpu(benchmark::State& state, Device device, const std::function<void()>& work) {
  const double median = median_seconds(device, work);
  for ([[maybe_unused]] auto once : state) state.SetIterationTime(median);
  return median;
}

void timed_once(benchmark::internal::Benchmark* benchmark) {
  benchmark->Iterations(1)->UseManualTime()->Unit(benchmark::kMicrosecond);
}

void report_flops(benchmark::State& state, double operations, double seconds) {
  state.counters["TFLOP/s"] = operations / seconds / 1e12;
}

void print_profile(const std::function<void()>& work) {
  constexpr int kRuns = 3;
  if (std::getenv("WEFT_BENCH_PROFILE") == nullptr) return;
  const Profile profile;
  for (int run = 0; run < kRuns; ++run) work();
  for (const auto& [kernel, shapes, launches, seconds, info] : profile.rows()) {
    absl::PrintF("  %8.3f ms %4d x %7.1f us  %-26s %.60s\n", seconds / kRuns * 1e3, launches / kRuns,
                 seconds / static_cast<double>(launches) * 1e6, kernel, shapes);
  }
}

}  // namespace weft::bench

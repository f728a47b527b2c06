// A whole training step of moe-1.3b.
#include <algorithm>
#include <chrono>
#include <vector>

#include "weft/bench/gpu_timing.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

namespace weft::bench {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// As for the peers: nine steps on random tokens by the wall clock, and the median of the last six.
void training_step(benchmark::State& state) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  device->release_cached_memory();
  device->reset_peak_memory();
  const train::ModelSource source = train::ModelSource::open("moe-1.3b");
  const auto model = source.load({*device, bf16});
  train::Trainer trainer(*model, {});
  const auto random_batch = [&](int seed) {
    return train::random_batch(source.recipe.batch, source.recipe.seq, source.config->vocabulary, seed);
  };
  std::vector<double> seconds;
  for (int step = 0; step < 9; ++step) {
    const train::Batch batch = random_batch(step);
    device->synchronize();
    const auto start = Clock::now();
    const train::PendingStep pending = trainer.step(batch, 1e-4);
    state.counters["host_ms"] = seconds_since(start) * 1e3;
    state.counters["loss"] = pending.wait().loss;
    seconds.push_back(seconds_since(start));
  }
  state.counters["first_step_s"] = seconds.front();
  state.counters["peak_GiB"] = static_cast<double>(device->memory_use().peak_allocated) / (1 << 30);
  state.counters["reserved_GiB"] = static_cast<double>(device->memory_use().peak_reserved) / (1 << 30);
  std::sort(seconds.begin() + 3, seconds.end());
  for ([[maybe_unused]] auto once : state) state.SetIterationTime((seconds[5] + seconds[6]) / 2);
  print_profile([&] { static_cast<void>(trainer.step(random_batch(0), 1e-4).wait()); });
}

BENCHMARK(training_step)->Name("gpu_train/moe-1.3b")->Apply(timed_once);

}  // namespace
}  // namespace weft::bench

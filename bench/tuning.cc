// Default against tuned, for each kernel of a model's forward and backward passes. Both are timed anew after
// the tuning, in turns, so a winner's luck in its trials does not count.
#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <map>
#include <string>
#include <vector>

#include "weft/bench/gpu_timing.h"
#include "weft/bench/private_cache.h"
#include "weft/jit/runtime/profile.h"
#include "weft/jit/tune/tuner.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

namespace weft::bench {
namespace {

constexpr int kRounds = 9;
using Samples = std::array<double, kRounds>;

double median_ms(Samples seconds) {
  std::ranges::sort(seconds);
  return seconds[kRounds / 2] * 1e3;
}

void compare(benchmark::State& state, const std::string& preset, Device device, DType dtype) {
  const PrivateCache cache;
  const train::ModelSource source = train::ModelSource::open(preset);
  const auto model = source.load({device, dtype});
  train::Trainer trainer(*model, {});
  const train::Batch batch =
      train::random_batch(source.recipe.batch, source.recipe.seq, source.config->vocabulary, 0);
  const auto passes = [&](tune::Mode mode) {
    const tune::Scope scope({.mode = mode, .budget_seconds = 0.25});
    static_cast<void>(trainer.compute_gradients(batch).wait());
  };
  passes(tune::Mode::explore);

  // By kernel: with the defaults, and with the winners.
  std::map<std::string, std::array<Samples, 2>> times;
  for (int round = 0; round < kRounds; ++round) {
    for (const bool tuned : {false, true}) {
      const Profile profile;
      passes(tuned ? tune::Mode::cache_only : tune::Mode::off);
      for (const Profile::Row& row : profile.rows()) {
        for (const std::string& name : {row.kernel, std::string("(all)")})
          times[name][tuned ? 1 : 0][round] += row.seconds;
      }
    }
  }
  absl::FPrintF(stderr, "  %-32s %10s %10s\n", "kernel", "default ms", "tuned ms");
  for (const auto& [kernel, both] : times)
    absl::FPrintF(stderr, "  %-32s %10.3f %10.3f\n", kernel, median_ms(both[0]), median_ms(both[1]));
  const auto& [defaults, winners] = times.at("(all)");
  for ([[maybe_unused]] auto once : state) state.SetIterationTime(median_ms(defaults) / 1e3);
  state.counters["tuned_ms"] = median_ms(winners);
  state.counters["gain"] = median_ms(defaults) / median_ms(winners);
}

void on_cpu(benchmark::State& state) { compare(state, "moe-tiny", Device::cpu(), f32); }

void on_gpu(benchmark::State& state) {
  if (const auto device = gpu_or_skip(state)) compare(state, "moe-1.3b", *device, bf16);
}

BENCHMARK(on_cpu)->Name("cpu/tuning/moe-tiny")->Apply(timed_once);
BENCHMARK(on_gpu)->Name("gpu_tuning/moe-1.3b")->Apply(timed_once);

}  // namespace
}  // namespace weft::bench

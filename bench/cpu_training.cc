// Training moe-tiny on all cores, on the text file that $WEFT_BENCH_TEXT names. peers/cpu_peers.py times
// transformers on the same work.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/stream.h"
#include "weft/train/data/packing.h"
#include "weft/train/data/reader.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

namespace weft::bench {
namespace {

/// The median step. The first holds all compilation: point $WEFT_CACHE_DIR at an empty folder to time that.
void time_steps(benchmark::State& state, const nn::Path& text) {
  constexpr int kSteps = 100;
  constexpr int kWarmupSteps = 20;
  const train::ModelSource source = train::ModelSource::open("moe-tiny");
  const train::Tokenizer tokenizer(source.config->vocabulary);
  const train::PackedRows rows(
      train::CorpusReader(tokenizer, {.vocabulary = source.config->vocabulary}).read(std::array{text}),
      source.recipe.seq);
  if (rows.size() < kSteps * source.recipe.batch)
    return state.SkipWithError("the text is too short to fill every step");
  train::ShuffledBatches batches(rows, source.recipe.batch, 0);
  const auto model = source.load({Device::cpu(), f32});
  train::Trainer trainer(*model, {});

  std::vector<double> seconds;
  for (int step = 1; step <= kSteps; ++step) {
    const double rate = source.recipe.learning_rate * std::min(step, kWarmupSteps) / kWarmupSteps;
    seconds.push_back(Stream::current(Device::cpu()).time([&] {
      state.counters["loss"] = trainer.step(batches.next(), rate).wait().loss;
    }));
  }
  state.counters["first_step_s"] = seconds.front();
  std::ranges::sort(seconds);
  for ([[maybe_unused]] auto once : state) state.SetIterationTime(seconds[kSteps / 2]);
  state.counters["tokens/s"] =
      static_cast<double>(source.recipe.batch * source.recipe.seq) / seconds[kSteps / 2];
}

void moe_tiny(benchmark::State& state) {
  const char* text = std::getenv("WEFT_BENCH_TEXT");
  if (text == nullptr) return state.SkipWithError("set WEFT_BENCH_TEXT to a text file");
  try {
    time_steps(state, text);
  } catch (const UserError& error) {
    state.SkipWithError(error.what());
  }
}

BENCHMARK(moe_tiny)
    ->Name("cpu/train/moe-tiny")
    ->UseManualTime()
    ->Iterations(1)
    ->Unit(benchmark::kMillisecond);

}  // namespace
}  // namespace weft::bench

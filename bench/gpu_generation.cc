// Generation with moe-1.3b, by the wall clock.
#include <chrono>
#include <cstdint>
#include <vector>

#include "weft/bench/gpu_timing.h"
#include "weft/train/generate.h"
#include "weft/train/model_source.h"

namespace weft::bench {
namespace {

/// The argument is the number of texts. Each has a prompt of 16 tokens, and draws up to 256 more.
void generation(benchmark::State& state) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  const auto model = train::ModelSource::open("moe-1.3b").load({*device, bf16});
  std::vector<train::Prompt> prompts;
  prompts.reserve(state.range(0));
  for (int32_t text = 0; text < state.range(0); ++text)
    prompts.push_back({std::vector(16, 100 + text), text});
  int64_t tokens = 0;
  const auto run = [&](int64_t max_tokens) {
    tokens = 0;
    train::generate_batch(
        *model, prompts, {.max_tokens = max_tokens, .batch = state.range(0)},
        [&](size_t /*number*/, const train::Completion& done) { tokens += std::ssize(done.tokens); });
  };
  // The first run compiles.
  run(256);
  const auto start = std::chrono::steady_clock::now();
  run(256);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  for ([[maybe_unused]] auto once : state) state.SetIterationTime(taken.count());
  state.counters["tokens/s"] = static_cast<double>(tokens) / taken.count();
  print_profile([&] { run(16); });
}

BENCHMARK(generation)->Name("gpu_generate")->Arg(1)->Arg(64)->Apply(timed_once);

}  // namespace
}  // namespace weft::bench

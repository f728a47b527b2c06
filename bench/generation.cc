// Generation by the wall clock: moe-1.3b on a GPU, and the folder that $WEFT_BENCH_MODEL names on the CPU.
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "weft/bench/gpu_timing.h"
#include "weft/train/generate.h"
#include "weft/train/model_source.h"

namespace weft::bench {
namespace {

/// The argument is the number of texts. Each has a prompt of 16 tokens, and draws up to `length` more.
void time_generation(benchmark::State& state, const char* name, const nn::Placement& placement,
                     int64_t length) {
  const auto model = train::ModelSource::open(name).load(placement);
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
  run(length);
  const auto start = std::chrono::steady_clock::now();
  run(length);
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  for ([[maybe_unused]] auto once : state) state.SetIterationTime(taken.count());
  state.counters["tokens/s"] = static_cast<double>(tokens) / taken.count();
  print_profile([&] { run(16); });
}

void on_gpu(benchmark::State& state) {
  if (const auto device = gpu_or_skip(state)) time_generation(state, "moe-1.3b", {*device, bf16}, 256);
}

void on_cpu(benchmark::State& state) {
  const char* folder = std::getenv("WEFT_BENCH_MODEL");
  if (folder == nullptr) return state.SkipWithError("set WEFT_BENCH_MODEL to a model's folder");
  time_generation(state, folder, {Device::cpu(), f32}, 64);
}

BENCHMARK(on_gpu)->Name("gpu_generate")->Arg(1)->Arg(64)->Apply(timed_once);
BENCHMARK(on_cpu)->Name("cpu/generate")->Arg(1)->Arg(4)->Apply(timed_once);

}  // namespace
}  // namespace weft::bench

// Whole training steps: moe-1.3b and its variants, and adapters on the published shapes in bench/models.
#include <algorithm>
#include <chrono>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "weft/bench/gpu_timing.h"
#include "weft/optim/muon.h"
#include "weft/train/model_source.h"
#include "weft/train/trainer.h"

namespace weft::bench {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Variant {
  std::string model = "moe-1.3b";
  std::optional<train::Recipe> recipe;
  nn::Adaptation adaptation;
  /// Fields of the model's config, with their values in JSON, in an order that keeps it valid.
  std::vector<std::pair<std::string, std::string>> fields;
  bool muon = false;
  bool fp8 = false;
  bool graph = false;
  bool recompute = false;
};

/// As `weft train --optimizer muon` has it.
optim::Rule muon_rule(nn::LanguageModel& model) {
  std::set<nn::ParameterId> matrices;
  for (const nn::Parameter& parameter : model.trainable_parameters()) {
    if (parameter.value().rank() >= 2) matrices.insert(parameter.id());
  }
  matrices.erase(model.head_weight().id());
  return optim::with_masters(
      optim::muon_with_adamw(std::move(matrices), {.weight_decay = 0.1F, .stacks = true}, train::kUsualAdam));
}

/// As for the peers: nine steps on random tokens by the wall clock, and the median of the last six.
void training_step(benchmark::State& state, const Variant& variant) {
  const auto device = gpu_or_skip(state);
  if (!device) return;
  device->release_cached_memory();
  device->reset_peak_memory();
  train::ModelSource source = train::ModelSource::open(variant.model);
  for (const auto& [name, value] : variant.fields) source.set_field(name, value);
  source.recipe = variant.recipe.value_or(source.recipe);
  source.adapt(variant.adaptation);
  const auto model = source.load({*device, bf16});
  train::TrainerOptions options{
      .recompute = variant.recompute, .fp8 = variant.fp8, .graph_seq = variant.graph ? source.recipe.seq : 0};
  if (variant.muon) options.rule = muon_rule(*model);
  train::Trainer trainer(*model, options);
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

BENCHMARK_CAPTURE(training_step, plain, {})->Name("gpu_train/moe-1.3b")->Apply(timed_once);
BENCHMARK_CAPTURE(training_step, graph, {.graph = true})->Name("gpu_train/graph")->Apply(timed_once);
BENCHMARK_CAPTURE(training_step, fp8, {.fp8 = true})->Name("gpu_train/fp8")->Apply(timed_once);
BENCHMARK_CAPTURE(training_step, muon, {.muon = true})->Name("gpu_train/muon")->Apply(timed_once);
BENCHMARK_CAPTURE(training_step, adapters, {.adaptation = {.lora = nn::LoraOptions()}})
    ->Name("gpu_train/adapters")
    ->Apply(timed_once);
BENCHMARK_CAPTURE(
    training_step, wide_heads,
    {.fields = {{"head_dim", "256"}, {"num_key_value_heads", "2"}, {"num_attention_heads", "4"}}})
    ->Name("gpu_train/wide_heads")
    ->Apply(timed_once);

[[maybe_unused]] const bool kAdaptersRegistered = [] {
  const auto add = [](const std::string& model, const std::string& form, const nn::Adaptation& adaptation) {
    const Variant variant{.model = "bench/models/" + model + ".json",
                          .recipe = {{.batch = 1, .seq = 4096}},
                          .adaptation = adaptation,
                          .recompute = true};
    benchmark::RegisterBenchmark(("gpu_adapters/" + model + "/" + form).c_str(), training_step, variant)
        ->Apply(timed_once);
  };
  add("qwen3-30b-half", "experts", {.lora = nn::LoraOptions()});
  add("qwen3-30b-half", "nf4", {.experts = nn::Quantization(), .lora = nn::LoraOptions()});
  for (const char* model : {"gpt-oss-20b", "qwen3.5-35b-half"})
    add(model, "attention", {.lora = nn::LoraOptions(), .targets = {"attention"}});
  return true;
}();

}  // namespace
}  // namespace weft::bench

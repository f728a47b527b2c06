#include "weft/jit/tune/tuner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <optional>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/stream.h"
#include "weft/jit/tune/results.h"
#include "weft/jit/tune/scratch.h"

namespace weft::tune {
namespace {

using Outcome = Trial::Outcome;

thread_local const Options* innermost_options = nullptr;

Mode mode_from_environment() {
  const char* text = std::getenv("WEFT_TUNE");
  const std::string name = text == nullptr ? "" : text;
  if (name.empty() || name == "cache") return Mode::cache_only;
  if (name == "explore") return Mode::explore;
  if (name == "off") return Mode::off;
  throw ValueError("WEFT_TUNE is '" + name + "', needs one of cache|explore|off");
}

template <class Visit>
void for_each_tensor(const Problem& problem, const Visit& visit) {
  std::ranges::for_each(problem.inputs, visit);
  std::ranges::for_each(problem.outputs, visit);
}

/// As in "matmul [1024] up to [16384] bf16:1 bf16:0 f32:1", where each tensor has its contiguous dimension.
std::string key_of(const Problem& problem) {
  Shape buckets = problem.counts;
  for (int64_t& count : buckets) count = next_power_of_two(count);
  std::string key = absl::StrCat(problem.name, " ", to_string(problem.sizes), " up to ", to_string(buckets));
  for_each_tensor(problem, [&](const Tensor& tensor) {
    const Shape& strides = tensor.strides();
    const auto contiguous = strides.rend() - std::find(strides.rbegin(), strides.rend(), 1) - 1;
    key += tensor.defined() ? absl::StrCat(" ", to_string(tensor.dtype()), ":", contiguous) : " -";
  });
  return key;
}

/// Configurations round at different places, in the coarsest type that they handle.
float tolerance_of(const Problem& problem) {
  float tolerance = 1e-4F;
  for_each_tensor(problem, [&](const Tensor& tensor) {
    if (tensor.defined() && is_half(tensor.dtype()))
      tolerance = std::max(tolerance, tensor.dtype() == f16 ? 0x1p-9F : 0x1p-6F);
  });
  return tolerance;
}

/// Drops the candidates that do not fit the device, or disagree with the reference.
std::vector<Trial> screen(const Problem& problem, const Candidates& candidates, const Scratch& scratch) {
  const Scratch expected(problem.outputs);
  candidates.run(0, expected.tensors());
  std::vector<Trial> trials{{candidates.describe(0)}};
  // Nothing waits for the device in this pass, so a GPU's candidates all compile at once.
  for (size_t i = 1; i < candidates.count; ++i) {
    trials.push_back({candidates.describe(i)});
    try {
      candidates.run(i, scratch.tensors());
    } catch (const ResourceError&) {
      trials[i].outcome = Outcome::does_not_fit;
    } catch (const OutOfMemoryError&) {
      trials[i].outcome = Outcome::does_not_fit;
    }
  }
  for (size_t i = 1; i < candidates.count; ++i) {
    if (trials[i].outcome != Outcome::timed) continue;
    scratch.reset();
    candidates.run(i, scratch.tensors());
    if (!scratch.agrees_with(expected, tolerance_of(problem))) trials[i].outcome = Outcome::disagrees;
  }
  return trials;
}

/// Candidates take turns, so that a clock which drifts with heat slows all of them alike.
void time_trials(std::vector<Trial>& trials, const Candidates& candidates, const Scratch& scratch,
                 double budget_seconds) {
  constexpr int kMostRounds = 50;
  using Clock = std::chrono::steady_clock;
  const Stream stream = Stream::current(scratch.tensors().front().device());
  const auto end = Clock::now() + std::chrono::duration<double>(budget_seconds);
  std::vector<std::vector<double>> samples(trials.size());
  for (int round = 0; round == 0 || (round < kMostRounds && Clock::now() < end); ++round) {
    for (size_t i = 0; i < trials.size(); ++i) {
      if (trials[i].outcome != Outcome::timed) continue;
      scratch.reset();
      samples[i].push_back(stream.time([&] { candidates.run(i, scratch.tensors()); }));
    }
  }
  for (size_t i = 0; i < trials.size(); ++i) {
    std::ranges::sort(samples[i]);
    if (!samples[i].empty()) trials[i].seconds = samples[i][samples[i].size() / 2];
  }
}

Report explore(const Problem& problem, const Candidates& candidates, double budget_seconds) {
  // A smaller gain over the reference is likely to be noise.
  constexpr double kMargin = 0.98;
  const Scratch scratch(problem.outputs);
  Report report{.key = key_of(problem),
                .operations = problem.operations,
                .trials = screen(problem, candidates, scratch)};
  for_each_tensor(problem, [&](const Tensor& tensor) {
    report.bytes += tensor.defined() ? static_cast<double>(tensor.bytes()) : 0;
  });
  time_trials(report.trials, candidates, scratch, budget_seconds);
  double best = kMargin * report.trials.front().seconds;
  for (size_t i = 1; i < report.trials.size(); ++i) {
    if (report.trials[i].outcome != Outcome::timed || report.trials[i].seconds >= best) continue;
    best = report.trials[i].seconds;
    report.winner = i;
  }
  return report;
}

}  // namespace

Scope::Scope(Options options)
    : options_(std::move(options)), outer_(std::exchange(innermost_options, &options_)) {}
Scope::~Scope() { innermost_options = outer_; }

const Options& Scope::current() {
  if (innermost_options != nullptr) return *innermost_options;
  static const Options from_environment{.mode = mode_from_environment()};
  return from_environment;
}

size_t choose(const Problem& problem, const Candidates& candidates) {
  if (candidates.count == 0) throw ValueError(problem.name + ": there is no configuration to choose from");
  if (problem.outputs.empty()) throw ValueError(problem.name + ": a tuned operator needs an output");
  const Options& options = Scope::current();
  if (options.mode == Mode::off || candidates.count == 1) return 0;

  const DeviceInfo& device = problem.outputs.front().device().info();
  Result result{absl::StrCat(device.name, " (", device.target, ", ", device.processors, ")"),
                key_of(problem)};
  if (const std::optional<std::string> stored = find_result(result.device, result.key)) {
    for (size_t i = 0; i < candidates.count; ++i) {
      if (candidates.describe(i) == *stored) return i;
    }
  }
  const bool has_work =
      std::ranges::any_of(problem.outputs, [](const Tensor& output) { return output.elements() > 0; });
  if (options.mode != Mode::explore || !has_work) return 0;

  const Report report = explore(problem, candidates, options.budget_seconds);
  result.configuration = report.trials[report.winner].configuration;
  store_result(result);
  if (options.on_report) options.on_report(report);
  return report.winner;
}

}  // namespace weft::tune

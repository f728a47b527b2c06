#include "weft/jit/tune/tuner.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <chrono>
#include <optional>
#include <unordered_map>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/environment.h"
#include "weft/jit/runtime/meta_device.h"
#include "weft/jit/runtime/profile.h"
#include "weft/jit/runtime/rehearsal.h"
#include "weft/jit/runtime/stream.h"
#include "weft/jit/tolerance.h"
#include "weft/jit/tune/result_table.h"
#include "weft/jit/tune/scratch.h"

namespace weft::tune {
namespace {

using detail::Candidates;
using Outcome = Trial::Outcome;

thread_local const Options* innermost_options = nullptr;

Mode mode_from_environment() {
  const std::string name = jit::environment("WEFT_TUNE");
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

std::vector<KernelInfo> kernels_launched(const std::function<void()>& work) {
  const Profile profile;
  work();
  std::vector<KernelInfo> kernels;
  for (const Profile::Row& row : profile.rows()) kernels.push_back({row.kernel, row.resources});
  return kernels;
}

Trial try_candidate(const Problem& problem, const Candidates& candidates, size_t number,
                    const Scratch& scratch, const Scratch& expected) {
  Trial trial{candidates.describe(number)};
  scratch.reset();
  try {
    trial.kernels = kernels_launched([&] { candidates.run(number, scratch.tensors()); });
  } catch (const ResourceError&) {
    return {trial.configuration, Outcome::does_not_fit};
  } catch (const OutOfMemoryError&) {
    return {trial.configuration, Outcome::does_not_fit};
  }
  const double tolerance =
      std::max(jit::rounding_tolerance(problem.inputs), jit::rounding_tolerance(problem.outputs));
  if (!scratch.agrees_with(expected, tolerance)) trial.outcome = Outcome::disagrees;
  return trial;
}

/// Marks the candidates that do not fit the device, or disagree with the reference.
std::vector<Trial> screen(const Problem& problem, const Candidates& candidates, const Scratch& scratch) {
  const Scratch expected(problem.outputs);
  std::vector<Trial> trials{{.configuration = candidates.describe(0),
                             .kernels = kernels_launched([&] { candidates.run(0, expected.tensors()); })}};
  std::vector<std::function<void()>> runs;
  for (size_t i = 1; i < candidates.count; ++i)
    runs.emplace_back([&, i] { candidates.run(i, scratch.tensors()); });
  jit::rehearse(std::move(runs));
  for (size_t i = 1; i < candidates.count; ++i)
    trials.push_back(try_candidate(problem, candidates, i, scratch, expected));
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
  for (size_t i = 0; i < candidates.count; ++i) {
    if (candidates.describe(i).empty())
      throw ValueError(absl::StrCat(problem.name, ": `to_string` gives no text for configuration ", i));
  }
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

/// Describing a candidate takes time, so the search starts where that configuration was last found.
std::optional<size_t> number_of(const std::string& configuration, const Candidates& candidates) {
  thread_local std::unordered_map<std::string, size_t> last_places;
  size_t& place = last_places[configuration];
  for (size_t tried = 0; tried < candidates.count; ++tried, ++place) {
    place %= candidates.count;
    if (candidates.describe(place) == configuration) return place;
  }
  return std::nullopt;
}

const Options& current_options() {
  if (innermost_options != nullptr) return *innermost_options;
  static const Options from_environment{.mode = mode_from_environment()};
  return from_environment;
}

Mode current_mode() {
  const Mode mode = current_options().mode;
  return mode == Mode::explore && ResultTable::instance().is_adopted() ? Mode::cache_only : mode;
}

}  // namespace

Scope::Scope(Options options)
    : options_(std::move(options)), outer_(std::exchange(innermost_options, &options_)) {}
Scope::~Scope() { innermost_options = outer_; }

bool detail::has_choice(const std::string& name) {
  const Mode mode = current_mode();
  return mode == Mode::explore || (mode == Mode::cache_only && ResultTable::instance().has_any(name));
}

size_t detail::choose(const Problem& problem, const Candidates& candidates) {
  if (candidates.count == 0) throw ValueError(problem.name + ": there is no configuration to choose from");
  if (problem.outputs.empty() || !problem.outputs.front().defined())
    throw ValueError(problem.name + ": a tuned operator needs a first output");
  if (candidates.count == 1 || !has_choice(problem.name)) return 0;

  const DeviceInfo& device = problem.outputs.front().device().info();
  Result result{absl::StrCat(device.name, " (", device.target, ", ", device.processors, ")"),
                key_of(problem)};
  if (const std::optional<std::string> stored = ResultTable::instance().find(result.device, result.key)) {
    if (const std::optional<size_t> number = number_of(*stored, candidates)) return *number;
  }
  const bool has_work = std::ranges::any_of(
      problem.outputs, [](const Tensor& output) { return output.defined() && output.elements() > 0; });
  if (current_mode() != Mode::explore || !has_work || jit::is_rehearsing()) return 0;
  // Nothing runs there, and the winner would be stored under the name of a real device.
  if (jit::is_meta(problem.outputs.front().device())) return 0;

  const Options& options = current_options();
  const Report report = explore(problem, candidates, options.budget_seconds);
  result.configuration = report.trials[report.winner].configuration;
  ResultTable::instance().store(result);
  if (options.on_report) options.on_report(report);
  return report.winner;
}

}  // namespace weft::tune

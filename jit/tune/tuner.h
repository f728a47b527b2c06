// The autotuner, which picks the fastest of an operator's configurations and caches that choice.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "weft/jit/runtime/kernel_info.h"
#include "weft/jit/runtime/tensor.h"

namespace weft::tune {

using Tensors = std::vector<Tensor>;

/// One call of an operator. Calls share a winner if they agree in the device, the name, the sizes, the
/// counts' next powers of two, and their tensors' dtypes and contiguous dimensions.
struct Problem {
  std::string name;
  Shape sizes;
  /// Sizes that vary from call to call, such as a number of tokens.
  Shape counts;
  /// Any of them may be absent.
  Tensors inputs;
  /// All that the operator writes and the caller keeps. Any but the first may be absent.
  Tensors outputs;
  /// Floating-point operations, for reports.
  double operations = 0;
};

/// The result of trying one configuration.
struct Trial {
  enum class Outcome : uint8_t { timed, does_not_fit, disagrees };

  std::string configuration;
  Outcome outcome = Outcome::timed;
  /// The median, if it was timed.
  double seconds = 0;
  /// What it launches, if it was timed.
  std::vector<KernelInfo> kernels;
};

/// One problem's tuning.
struct Report {
  /// As in "matmul [1024] up to [16384] bf16:1 bf16:0 f32:1", where each tensor has its contiguous dimension.
  std::string key;
  double operations = 0;
  /// The size of the inputs and outputs, each counted once.
  double bytes = 0;
  /// The reference comes first.
  std::vector<Trial> trials;
  /// The fastest one's index in `trials`.
  size_t winner = 0;
};

enum class Mode : uint8_t {
  cache_only,  ///< Use a stored winner, else the reference.
  explore,     ///< Use a stored winner, else find one.
  off,         ///< Use the reference.
};

struct Options {
  Mode mode = Mode::cache_only;
  /// The time for measuring one problem's candidates, each of which is timed at least once. Compiling is not
  /// counted.
  double budget_seconds = 1;
  /// Called after each problem is tuned.
  std::function<void(const Report&)> on_report;
};

/// Sets this thread's options while it lives. Outside any, the mode is $WEFT_TUNE: cache, explore or off.
class Scope {
 public:
  explicit Scope(Options options);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope();

 private:
  Options options_;
  const Options* outer_;
};

// What `run` is made of, and no part of the interface.
namespace detail {

/// A list of configurations with their type erased.
struct Candidates {
  size_t count = 0;
  std::function<std::string(size_t)> describe;
  std::function<void(size_t, const Tensors& outputs)> run;
};

/// The number of the candidate to use. See `run`.
size_t choose(const Problem& problem, const Candidates& candidates);

/// Whether `choose` may give anything but the reference for an operator of this name. It is cheap.
bool has_choice(const std::string& name);

}  // namespace detail

/// Calls `operate(configuration, problem.outputs)` once, with the best of `space`.
///
/// The first configuration is the reference. `to_string(configuration)` is what is stored, so it is not empty
/// and tells them apart. `operate` may allocate and launch several kernels, and must write only to the
/// outputs that it is given: trials get copies of them. A trial may end in an exception at any launch.
template <class Config, class Operate>
void run(const Problem& problem, const std::vector<Config>& space, const Operate& operate) {
  using std::to_string;
  if (!space.empty() && !detail::has_choice(problem.name)) return operate(space.front(), problem.outputs);
  const detail::Candidates candidates{space.size(), [&](size_t i) { return to_string(space[i]); },
                                      [&](size_t i, const Tensors& outputs) { operate(space[i], outputs); }};
  operate(space[detail::choose(problem, candidates)], problem.outputs);
}

/// The same for a space that takes time to list: `list()` gives it, with `reference` first, and is called
/// only if there is a choice.
template <class Config, std::invocable List, class Operate>
void run(const Problem& problem, const Config& reference, const List& list, const Operate& operate) {
  if (!detail::has_choice(problem.name)) return operate(reference, problem.outputs);
  run(problem, list(), operate);
}

}  // namespace weft::tune

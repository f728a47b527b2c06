#include "weft/train/cli/optimizer_flags.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "weft/optim/master.h"
#include "weft/optim/muon.h"

namespace weft::train {
namespace {

/// What Muon updates. The rows of an embedding or a head are not one linear map.
std::set<nn::ParameterId> linear_maps(const distributed::ShardedBackbone& model) {
  std::set<nn::ParameterId> ids;
  for (const nn::Parameter& parameter : model.trainable_parameters()) {
    const nn::Role role = parameter.role();
    if (role == nn::Role::matrix || role == nn::Role::router || role == nn::Role::adapter)
      ids.insert(parameter.id());
  }
  return ids;
}

}  // namespace

optim::Rule make_rule(const TrainArguments& arguments, const distributed::ShardedBackbone& model) {
  optim::AdamOptions adam = arguments.adam;
  adam.moments = arguments.moments == "bf16" ? bf16 : f32;
  if (arguments.optimizer == "muon") {
    const optim::MuonOptions muon{.weight_decay = adam.weight_decay.value(), .stacks = true};
    return optim::with_masters(optim::muon_with_adamw(linear_maps(model), muon, adam));
  }
  return optim::with_masters(arguments.optimizer == "adam" ? optim::adam(adam) : optim::adamw(adam));
}

double peak_rate(const TrainArguments& arguments, const Recipe& recipe) {
  constexpr double kMuonRate = 0.02;
  return arguments.learning_rate.value_or(arguments.optimizer == "muon" ? kMuonRate : recipe.learning_rate);
}

int64_t whole_steps(double steps) {
  // 0.07 of 100 steps is 7, though the product is a little more.
  return static_cast<int64_t>(std::ceil(std::min(steps * (1 - 1e-12), 0x1p53)));
}

optim::Schedule make_schedule(const TrainArguments& arguments, const Recipe& recipe) {
  const auto share_of_steps = [&](double share) {
    return whole_steps(share * static_cast<double>(arguments.steps));
  };
  const int64_t warmup = arguments.warmup_ratio ? share_of_steps(*arguments.warmup_ratio) : arguments.warmup;
  const double peak = peak_rate(arguments, recipe);
  if (arguments.schedule == "constant") return optim::with_warmup(warmup, optim::constant(peak));
  const double last = arguments.least_rate.value_or(peak / 10);
  if (last > peak) throw ValueError(absl::StrCat("--min-lr is ", last, ", needs to be at most --lr, ", peak));
  // The peak is the last step of the warm-up, or else the first step.
  const int64_t after_peak = std::max<int64_t>(arguments.steps - std::max<int64_t>(warmup, 1), 1);
  const int64_t falling =
      arguments.schedule == "wsd" ? std::min(share_of_steps(arguments.decay_ratio), after_peak) : after_peak;
  const auto decay = arguments.schedule == "cosine" ? optim::cosine : optim::linear;
  return optim::with_warmup(warmup, optim::with_plateau(after_peak - falling, decay(peak, last, falling)));
}

}  // namespace weft::train

#include "weft/train/cli/optimizer_flags.h"

#include <algorithm>
#include <set>

#include "weft/optim/master.h"
#include "weft/optim/muon.h"

namespace weft::train {
namespace {

/// The layers' matrices and stacks of experts. The rows of an embedding or a head are not one linear map.
std::set<nn::ParameterId> layer_matrices(const distributed::ShardedBackbone& model) {
  std::set<nn::ParameterId> ids;
  for (const auto& [name, parameter, piece] : model.shards()) {
    const size_t rank = piece.whole_shape().size();
    if ((rank == 2 || rank == 3) && !name.starts_with("embedding")) ids.insert(parameter.id());
  }
  ids.erase(model.backbone().head_weight().id());
  return ids;
}

}  // namespace

optim::Rule make_rule(const TrainArguments& arguments, const distributed::ShardedBackbone& model) {
  const optim::AdamOptions& adam = arguments.adam;
  if (arguments.optimizer == "muon") {
    const optim::MuonOptions muon{.weight_decay = adam.weight_decay.value(), .stacks = true};
    return optim::with_masters(optim::muon_with_adamw(layer_matrices(model), muon, adam));
  }
  return optim::with_masters(arguments.optimizer == "adam" ? optim::adam(adam) : optim::adamw(adam));
}

double peak_rate(const TrainArguments& arguments, const Recipe& recipe) {
  constexpr double kMuonRate = 0.02;
  return arguments.learning_rate.value_or(arguments.optimizer == "muon" ? kMuonRate : recipe.learning_rate);
}

optim::Schedule make_schedule(const TrainArguments& arguments, const Recipe& recipe) {
  const double peak = peak_rate(arguments, recipe);
  if (arguments.schedule == "constant") return optim::with_warmup(arguments.warmup, optim::constant(peak));
  // The peak is the last step of the warm-up, or else the first step.
  const int64_t falling = std::max<int64_t>(arguments.steps - std::max<int64_t>(arguments.warmup, 1), 1);
  const auto decay = arguments.schedule == "cosine" ? optim::cosine : optim::linear;
  return optim::with_warmup(arguments.warmup, decay(peak, peak / 10, falling));
}

}  // namespace weft::train

// An optimizer is a rule and the states that it has built up. Rules wrap each other:
//
//     Optimizer optimizer(with_masters(adamw({.weight_decay = 0.1F})));
//     optimizer.step(parameters, learning_rate, clip_by_global_norm(parameters, 1));
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "weft/ops/optimizer/gradient_norm.h"
#include "weft/ops/optimizer/operands.h"
#include "weft/optim/state.h"  // IWYU pragma: export

namespace weft::optim {

/// Describes a full parameter, of which the optimizer may hold only a shard.
struct Whole {
  Shape shape;
  /// These all-gather a tensor of the shard's shape into one of the full shape, and cut this rank's part from
  /// one.
  std::function<Tensor(const Tensor& part)> gather = std::identity();
  std::function<Tensor(const Tensor& whole)> cut = std::identity();
  /// Whether every rank's shard consists of whole entries of the first dimension, such as whole experts.
  bool keeps_entries_whole = false;
};
using Wholes = std::function<Whole(nn::ParameterId)>;

/// One parameter's share of a step.
struct Update {
  nn::ParameterId id;
  ops::Weights weights;
  ops::ScaledGradient gradient;
  double learning_rate;
  Whole whole;
  /// Puts a few numbers on the parameter's device. Parameters that ask for the same ones share the upload.
  std::function<Tensor(std::span<const float>)> upload;
  nn::Role role = nn::Role::undeclared;
};

/// Changes `update.weights` and `state` in place, without waiting for the device.
using Rule = std::function<void(Update update, State& state)>;

class Optimizer {
 public:
  /// Without `wholes`, each parameter is whole.
  explicit Optimizer(Rule rule, Wholes wholes = {});

  /// Takes each parameter's gradient and updates its value in place, so tied parameters are updated once. One
  /// with no gradient is skipped entirely: no decay and no step count. Does not wait for the device.
  void step(std::span<const nn::Parameter> parameters, double learning_rate,
            const ops::GradientClip& clip = {});

  /// Call it on finding that `clip.skip` was set in the last step. That changed no tensor, and this takes
  /// back its step counts, which are on the host.
  void discount_last_step();

  [[nodiscard]] const States& states() const { return states_; }
  void set_states(States states);

 private:
  Rule rule_;
  Wholes wholes_;
  States states_;
  std::vector<nn::ParameterId> last_updated_;
};

}  // namespace weft::optim

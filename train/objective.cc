#include "weft/train/objective.h"

#include <utility>

#include "weft/nn/autograd/tape.h"

namespace weft::train {

using distributed::ForwardOptions;
using distributed::ShardedBackbone;

TrainingObjective cross_entropy_objective(const ops::CrossEntropyOptions& options) {
  return {[options](const ShardedBackbone& model, const MicroBatch& micro, const ForwardOptions& forward) {
            return ObjectiveResult{
                forward_packed_causal(model, micro.ids, micro.labels, micro.layout,
                                      {.forward = forward, .cross_entropy = options, .shift = false})};
          },
          &Batch::targets, /*is_static=*/true};
}

TrainingObjective log_prob_objective(LogProbLoss loss) {
  return {[loss = std::move(loss)](const ShardedBackbone& model, const MicroBatch& micro,
                                   const ForwardOptions& forward) {
    ObjectiveResult result;
    const auto losses = [&](const nn::Variable& log_probs) {
      LossTerms terms = loss(log_probs, micro);
      result.metrics = std::move(terms.metrics);
      return terms.losses;
    };
    result.loss = forward_packed_log_probs(model, micro.ids, micro.labels, micro.layout, losses, forward);
    return result;
  }};
}

Tensor target_log_probs(const ShardedBackbone& model, const MicroBatch& micro) {
  const nn::Tape::Pause no_gradients;
  Tensor kept;
  forward_packed_log_probs(model, micro.ids, micro.labels, micro.layout, [&](const nn::Variable& log_probs) {
    kept = log_probs.value();
    return log_probs;
  });
  return kept;
}

}  // namespace weft::train

#include "weft/train/dpo.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/nn/autograd/tape.h"
#include "weft/nn/math.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/activate.h"

namespace weft::train {
namespace {

using nn::Variable;

int64_t count_pairs(const Batch& batch) {
  for (int64_t row = 1; row <= batch.row_count(); ++row) {
    const auto documents =
        std::ranges::lower_bound(batch.documents, batch.rows[row]) - batch.documents.begin();
    if (documents % 2 != 0) {
      throw ShapeError(absl::StrCat("DPO: sequence ", row - 1,
                                    " of the batch has an odd number of documents, needs whole pairs"));
    }
  }
  return (std::ssize(batch.documents) - 1) / 2;
}

/// [2·pairs] as [pairs, 2].
Variable in_pairs(const Variable& x) {
  const Shape shape = x.value().shape();
  const Tensor pairs = x.value().reshape({shape.front() / 2, 2});
  if (!nn::Tape::tracks(x)) return Variable(pairs);
  return nn::Tape::record(
      pairs, [shape, dx = x.gradient()](const Tensor& dout) { dx.add_shared(dout.reshape(shape)); });
}

LossTerms preference_loss(const Variable& log_probs, const Tensor& reference, const MicroBatch& micro,
                          float beta) {
  // Subtracting token by token keeps the digits that the difference of two long sums would lose.
  const Variable log_ratios =
      nn::segment_sum(nn::subtract(log_probs, Variable(reference)), micro.layout.boundaries());
  const std::vector<Variable> rewards = nn::split_columns(in_pairs(nn::scale(log_ratios, beta)), {1, 1});
  const Variable margins = nn::subtract(rewards[0], rewards[1]);
  return {.losses = nn::scale(nn::log_sigmoid(margins), -1),
          .metrics = {{"reward_accuracy",
                       ops::activate([](const dsl::Tile& x) { return (x > 0).to(f32); }, {margins.value()})},
                      {"reward_margin", margins.value()},
                      {"chosen_reward", rewards[0].value()},
                      {"rejected_reward", rewards[1].value()}}};
}

}  // namespace

TrainingObjective dpo_objective(distributed::ShardedBackbone reference, float beta) {
  ops::Check("DPO").positive("beta", beta);
  const auto forward = [reference = std::move(reference), beta](const distributed::ShardedBackbone& model,
                                                                const MicroBatch& micro,
                                                                const distributed::ForwardOptions& options) {
    // First, so that its activations are freed before the model's are made.
    const Tensor reference_log_probs = target_log_probs(reference, micro);
    return log_prob_objective([&](const Variable& log_probs, const MicroBatch& /*micro*/) {
             return preference_loss(log_probs, reference_log_probs, micro, beta);
           })
        .forward(model, micro, options);
  };
  return {.forward = forward, .count = count_pairs, .is_static = true};
}

}  // namespace weft::train

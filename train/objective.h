// What a trainer minimizes. A loss of the targets' log-probabilities takes a few lines:
//
//     TrainingObjective objective = log_prob_objective([](const nn::Variable& log_probs, const MicroBatch&) {
//       return LossTerms{.losses = nn::scale(log_probs, -1), .metrics = {{"p", nn::exp(log_probs).value()}}};
//     });
//
// The loss and each metric are sums over a step's micro-batches and ranks, divided by one count of the whole
// step. So micro-batches and meshes change no result, as long as each term depends on one sequence of the
// batch alone.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "weft/distributed/losses.h"
#include "weft/train/data/batch.h"

namespace weft::train {

/// Every micro-batch gives the same names in the same order, on every rank, even if it has no tokens.
struct MetricTerms {
  std::string name;
  /// Floats of any shape, which are summed.
  Tensor values;
};

struct NamedValue {
  std::string name;
  double value = 0;
};

struct ObjectiveResult {
  distributed::Loss loss;
  std::vector<MetricTerms> metrics;
};

struct TrainingObjective {
  /// Runs one micro-batch through the model, with a function of distributed/losses.h and the given options.
  /// Every rank calls it, under a tape when training. A rank that has run out of sequences has no tokens.
  std::function<ObjectiveResult(const distributed::ShardedBackbone& model, const MicroBatch& micro,
                                const distributed::ForwardOptions& options)>
      forward;
  /// What a batch adds to the count, such as its targets or its pairs.
  std::function<int64_t(const Batch& batch)> count = &Batch::targets;
  /// Whether `forward` takes the same steps for every micro-batch, on its tokens alone. With a model that
  /// `has_static_graph`, ranks then exchange nothing on the host during a step.
  bool is_static = false;
};

/// The default. The head's kernel gives the loss and its gradients in one pass over the logits.
TrainingObjective cross_entropy_objective(const ops::CrossEntropyOptions& options = {});

struct LossTerms {
  /// f32 of any shape, such as one for each token or for each document. They are summed.
  nn::Variable losses;
  std::vector<MetricTerms> metrics;
};

/// `log_probs` is f32 [tokens], and 0 where `micro.labels` is `kIgnored`.
using LogProbLoss = std::function<LossTerms(const nn::Variable& log_probs, const MicroBatch& micro)>;

/// A loss of the targets' log-probabilities. It is divided by the count of targets, unless `count` is
/// replaced.
TrainingObjective log_prob_objective(LogProbLoss loss);

/// f32 [tokens]: those log-probabilities with no gradient and no dropout, as of a reference model. Every rank
/// calls this, and not from inside another pass of the same model.
Tensor target_log_probs(const distributed::ShardedBackbone& model, const MicroBatch& micro);

}  // namespace weft::train

// The forward pass and loss of any sharded backbone. Each rank differentiates its own sum over the count of
// all ranks, and gradients are summed, so every mesh computes what one process does.
//
//     nn::Tape tape;
//     const Loss loss = forward_causal(model, tokens, labels);
//     tape.backward();
//     model.finish_gradients();
//
// Every rank makes the call, with its own tokens (i32), and none waits for its device. A failed gather is a
// CollectiveError, a failed callback an ObjectiveError, and a scope that cannot be completed a LossError.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "weft/distributed/sharded_model.h"

namespace weft::distributed {

/// Scalars on the model's device. "Global" means summed over the data-parallel ranks.
struct Loss {
  Tensor local_sum;     ///< f32
  Tensor global_sum;    ///< f32
  Tensor local_count;   ///< i64
  Tensor global_count;  ///< i64
  /// f32: what the sums are multiplied by. It is 1 over the denominator, or 0 if that is 0.
  Tensor scale;

  /// global_sum · scale. Waits for the device.
  [[nodiscard]] double value() const;
};

struct ForwardOptions {
  /// boolean, of the tokens' shape: false hides a token from the model. It drops no label.
  Tensor valid;
  /// For gradient accumulation: the denominator of all micro-batches and ranks, in place of this pass's. A
  /// loss gives its gradients as soon as it is computed, so this is needed beforehand.
  std::optional<double> window_total;
  nn::RouterStatistics routers;
  /// Turns on activation checkpointing: see `nn::Recompute`.
  bool recompute = false;
  /// Attention takes all visible entries, and not only those that its indexer picks.
  bool indexer_warmup = false;
  /// Asks for the indexers' loss, f32 [documents], and gives it its gradient.
  std::function<void(const nn::Variable& losses)> on_indexer_loss;
  /// f32 []: 1 over `window_total`, in its place, for a pass that a Graph replays.
  Tensor window_scale;
};

struct CausalOptions {
  ForwardOptions forward;
  ops::CrossEntropyOptions cross_entropy;
  /// Pairs each token with the next one's label, within its document. False pairs it with its own.
  bool shift = true;
};

/// The cross entropy of `tokens` and `labels` [B,T], which are not empty.
Loss forward_causal(const ShardedBackbone& model, const Tensor& tokens, const Tensor& labels,
                    const CausalOptions& options = {});
/// The same for packed documents [N], of which there may be none.
Loss forward_packed_causal(const ShardedBackbone& model, const Tensor& tokens, const Tensor& labels,
                           const ops::PackedLayout& layout, const CausalOptions& options = {});

/// Gives f32 terms of any shape, whose sum is the loss, from the targets' log-probabilities (f32 [N]).
using LogProbTerms = std::function<nn::Variable(const nn::Variable& log_probs)>;

/// The caller's own loss of packed documents [N], of which there may be none. `targets` (i32 [N]) are already
/// shifted. One of -100 has the log-probability 0, and the others are counted as for cross entropy.
Loss forward_packed_log_probs(const ShardedBackbone& model, const Tensor& tokens, const Tensor& targets,
                              const ops::PackedLayout& layout, const LogProbTerms& terms,
                              const ForwardOptions& options = {});

/// All of one shape. The loss is Σ values over the global Σ normalizers.
struct ObjectiveTerms {
  nn::Variable values;  ///< f32
  Tensor normalizers;   ///< f32
  Tensor valid;         ///< boolean. It only feeds the counts.
};

struct ObjectiveInput {
  /// [tokens, H], sequence after sequence.
  nn::Variable hidden;
  /// f32, for each sequence or document, or absent. The objective gives it its weight.
  nn::Variable indexer_loss;
  /// The model, whose head is gathered during the call: see `logits` and `head_weight`.
  nn::Backbone& head;
};

using Objective = std::function<ObjectiveTerms(const ObjectiveInput&)>;

struct ObjectiveOptions {
  ForwardOptions forward;
  bool indexer_warmup = false;
};

/// The caller's own loss, of `tokens` [B,T], which are not empty.
Loss forward_objective(const ShardedBackbone& model, const Tensor& tokens, const Objective& objective,
                       const ObjectiveOptions& options = {});
/// The same for packed documents [N], of which there may be none.
Loss forward_packed_objective(const ShardedBackbone& model, const Tensor& tokens,
                              const ops::PackedLayout& layout, const Objective& objective,
                              const ObjectiveOptions& options = {});

}  // namespace weft::distributed

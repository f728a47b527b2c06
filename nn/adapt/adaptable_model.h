#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "weft/nn/adapt/adapter.h"
#include "weft/nn/models/language_model.h"

namespace weft::nn {

/// The two ends that Weft's own models have in common: an embedding, and a head that may carry an adapter.
/// A derived model's `members` visits them.
class AdaptableModel : public LanguageModel {
 public:
  AdaptableModel(const ModelConfig& config, const Placement& placement);

  Parameter& head_weight() override { return head; }
  Unit head_unit() override;
  Variable logits(const Variable& hidden) override;
  Tensor head_cross_entropy(const Variable& hidden, const Tensor& labels, const Tensor& scale,
                            const ops::CrossEntropyOptions& options) override;
  Variable head_log_probs(const Variable& hidden, const Tensor& targets) override;

  Parameter embedding;
  Parameter head;  ///< Tied to `embedding` if the config says so.
  /// One or none. It leaves a tied embedding as it is.
  std::vector<Adapter> head_adapters;

  /// Whoever leaves only part of the vocabulary in the two tables replaces these.
  std::function<decltype(nn::embedding)> look_up = nn::embedding;
  std::function<decltype(cross_entropy)> head_loss = cross_entropy;
  std::function<decltype(token_log_probs)> log_probs = token_log_probs;
  std::function<decltype(linear)> head_logits = linear;

 private:
  /// The two operands of one matmul that gives the logits with an adapter's update, so that they still never
  /// exist whole.
  [[nodiscard]] std::pair<Variable, Variable> head_operands(const Variable& hidden) const;
};

}  // namespace weft::nn

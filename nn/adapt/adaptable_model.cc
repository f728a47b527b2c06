#include "weft/nn/adapt/adaptable_model.h"

#include "weft/nn/elementwise.h"

namespace weft::nn {

AdaptableModel::AdaptableModel(const ModelConfig& config, const Placement& placement)
    : LanguageModel(placement),
      embedding(placement.declare({config.vocabulary, config.hidden})),
      head(config.tied_head ? embedding : placement.declare({config.vocabulary, config.hidden})) {}

Unit AdaptableModel::head_unit() {
  return head_adapters.empty() ? Unit(Unit::Kind::head, head)
                               : Unit(Unit::Kind::head, head, head_adapters.front());
}

Variable AdaptableModel::logits(const Variable& hidden) {
  Variable out = head_logits(hidden, head);
  for (const Adapter& adapter : head_adapters) out = add(out, head_logits(adapter.reduce(hidden), adapter.b));
  return out;
}

Tensor AdaptableModel::head_cross_entropy(const Variable& hidden, const Tensor& labels, const Tensor& scale,
                                          const ops::CrossEntropyOptions& options) {
  const auto [x, weight] = head_operands(hidden);
  return head_loss(x, weight, labels, scale, options);
}

Variable AdaptableModel::head_log_probs(const Variable& hidden, const Tensor& targets) {
  const auto [x, weight] = head_operands(hidden);
  return log_probs(x, weight, targets, {});
}

std::pair<Variable, Variable> AdaptableModel::head_operands(const Variable& hidden) const {
  if (head_adapters.empty()) return {hidden, head};
  const Adapter& adapter = head_adapters.front();
  return {join_columns({hidden, adapter.reduce(hidden)}), join_columns({head, adapter.b})};
}

}  // namespace weft::nn

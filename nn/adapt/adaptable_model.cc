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
  if (head_adapters.empty()) return head_loss(hidden, head, labels, scale, options);
  // One wider product gives the logits with their update, so they still never exist whole.
  const Adapter& adapter = head_adapters.front();
  return head_loss(join_columns({hidden, adapter.reduce(hidden)}), join_columns({head, adapter.b}), labels,
                   scale, options);
}

}  // namespace weft::nn

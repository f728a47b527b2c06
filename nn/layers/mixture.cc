#include "weft/nn/layers/mixture.h"

#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"

namespace weft::nn {

Mixture::Mixture(const MixtureShape& shape, const Placement& placement)
    : routing(shape.routing),
      has_f32_logits(shape.has_f32_logits),
      router(placement.declare({shape.experts, shape.hidden})),
      experts(shape.experts, shape.hidden, shape.expert_width, placement) {
  if (shape.has_selection_bias)
    selection_bias = Parameter::buffer(Tensor::unbacked({shape.experts}, f32, placement.device));
  if (shape.shared_width > 0) shared.emplace(shape.hidden, shape.shared_width, placement);
}

void Mixture::members(const Visitor& visit) {
  visit("router", router);
  if (selection_bias.value().defined()) visit("selection_bias", selection_bias);
  visit("experts", experts);
  if (shared) visit("shared", *shared);
}

Variable Mixture::forward(const Variable& x, const RouterStatistics& statistics) const {
  return mix(x, route(logits(x), routing, statistics, selection_bias.value()));
}

Variable Mixture::forward_to(const Tensor& ids, const Variable& x, RouterStatistics statistics) const {
  // No gradient can balance choices that the router did not make.
  statistics.balance = {};
  return mix(x, route_to(ids, logits(x), routing.weighting(), statistics));
}

Variable Mixture::logits(const Variable& x) const {
  return has_f32_logits ? linear_in_f32(x, router) : linear(x, router);
}

Variable Mixture::mix(const Variable& x, const Routed& routed) const {
  const Routed inside{routed.ids, region.enter(routed.weights)};
  const Variable out = region.leave(experts.forward(region.enter(x), inside));
  return shared ? add(out, shared->forward(x)) : out;
}

}  // namespace weft::nn

#include "weft/nn/layers/mixture.h"

#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"
#include "weft/nn/recompute.h"

namespace weft::nn {

Mixture::Mixture(const MixtureShape& shape, const Placement& placement)
    : routing(shape.routing),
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
  return mix(
      x, route(linear(x, router), routing, Recompute::repeating() ? statistics.gradients_only() : statistics,
               selection_bias.value()));
}

Variable Mixture::mix(const Variable& x, const Routed& routed) const {
  const Routed inside{routed.ids, region.enter(routed.weights)};
  const Variable out = region.leave(experts.forward(region.enter(x), inside));
  return shared ? add(out, shared->forward(x)) : out;
}

}  // namespace weft::nn

#include "weft/nn/layers/parallel_mixture.h"

#include <cmath>

#include "weft/nn/elementwise.h"
#include "weft/nn/functions.h"

namespace weft::nn {

ParallelMixture::ParallelMixture(const ParallelMixtureShape& shape, const ParameterFactory& factory)
    : norm_epsilon_(shape.norm_epsilon),
      dense_norm_(factory.norm(shape.dense.hidden)),
      dense_(shape.dense, factory),
      dense_output_norm_(factory.norm(shape.dense.hidden)),
      router_norm_(factory.norm(shape.dense.hidden)),
      mixture_norm_(factory.norm(shape.dense.hidden)),
      mixture_(shape.mixture, factory),
      mixture_output_norm_(factory.norm(shape.dense.hidden)) {}

void ParallelMixture::members(const Visitor& visit) {
  visit("dense_norm", dense_norm_);
  dense_.visit_in_layer(visit);
  visit("dense_output_norm", dense_output_norm_);
  visit("router_norm", router_norm_);
  visit("mixture_norm", mixture_norm_);
  mixture_.visit_in_layer(visit);
  visit("mixture_output_norm", mixture_output_norm_);
}

Variable ParallelMixture::forward(const Variable& x, LayerContext& context) const {
  const auto normalized = [&](const Variable& rows, const Variable& weight) {
    return rms_norm(rows, {}, weight, norm_epsilon_).out;
  };
  const Variable dense = dense_.forward(normalized(x, dense_norm_), context);
  const Variable router_gain = scale(router_norm_, 1 / std::sqrt(static_cast<float>(mixture_.shape.hidden)));
  const Variable router_input = normalized(x, router_gain);
  const Variable routed = mixture_.forward(normalized(x, mixture_norm_), router_input, context);
  const Variable dense_part = normalized(dense, dense_output_norm_);
  return add(dense_part, normalized(routed, mixture_output_norm_));
}

}  // namespace weft::nn

#pragma once

#include <optional>

#include "weft/nn/layers/mixture.h"

namespace weft::nn {

struct ParallelMixtureShape {
  using Layer = class ParallelMixture;

  MlpShape dense;
  MixtureShape mixture;
  float norm_epsilon = 0;
};

/// Gemma 4's feed-forward: a dense MLP beside routed experts, each between two norms of its own. The router
/// has a third norm of the input, so that input is the residual stream itself.
class ParallelMixture : public Sublayer {
 public:
  ParallelMixture(const ParallelMixtureShape& shape, const ParameterFactory& factory);
  void members(const Visitor& visit) override;
  void visit_in_layer(const Visitor& visit) override { visit("parallel", *this); }
  std::optional<RouterInfo> router_info() override { return mixture_.router_info(); }
  Variable forward(const Variable& x, LayerContext& context) const override;

 private:
  float norm_epsilon_;
  Parameter dense_norm_;
  Mlp dense_;
  Parameter dense_output_norm_;
  Parameter router_norm_;
  Parameter mixture_norm_;
  Mixture mixture_;
  Parameter mixture_output_norm_;
};

}  // namespace weft::nn

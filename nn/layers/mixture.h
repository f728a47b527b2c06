#pragma once

#include <cstdint>
#include <optional>

#include "weft/nn/layers/mlp.h"
#include "weft/nn/layers/routed_experts.h"

namespace weft::nn {

struct MixtureShape {
  using Layer = struct Mixture;

  int64_t hidden = 0;
  int64_t experts = 0;
  int64_t expert_width = 0;
  /// 0 for no shared expert.
  int64_t shared_width = 0;
  /// Whether the shared expert's output is weighed by the sigmoid of one more logit.
  bool has_shared_gate = false;
  bool has_selection_bias = false;
  /// Whether the router's logits stay in f32, whatever the model's dtype.
  bool has_f32_logits = false;
  ops::RouteOptions routing;
  ops::Activation activation = ops::Swiglu();
  /// On the router and on both projections of the routed experts.
  bool has_biases = false;
  /// Whether each expert has a learned factor on its routing weights.
  bool has_expert_scales = false;
  /// Above 0, a table of this many token ids chooses the experts (hash routing). The router still weighs
  /// them.
  int64_t hashed_vocabulary = 0;
};

/// A router, its experts, and perhaps one more that all tokens share.
struct Mixture : Sublayer {
  Mixture(const MixtureShape& shape, const ParameterFactory& factory);
  void members(const Visitor& visit) override;
  void visit_in_layer(const Visitor& visit) override;
  void set_parallel_hooks(const ParallelHooks& hooks) override { region = hooks.region; }
  std::optional<RouterInfo> router_info() override;
  Variable forward(const Variable& x, LayerContext& context) const override { return forward(x, x, context); }
  /// With another input for the router than for the experts.
  Variable forward(const Variable& x, const Variable& router_input, LayerContext& context) const;

  MixtureShape shape;
  Parameter router;          ///< [E,H]
  Parameter router_bias;     ///< [E], or absent.
  Parameter expert_scales;   ///< [E], or absent.
  Parameter selection_bias;  ///< An f32 buffer [E], or absent.
  Parameter expert_table;    ///< i64 [V,k], or absent.
  RoutedExperts experts;
  /// [E,H], or absent. It is added outside the experts, so every rank has all of it.
  Parameter down_bias;
  std::optional<Mlp> shared;
  Parameter shared_gate;  ///< [1,H], or absent.
  /// Around the routed experts.
  Region region;
  /// If present, these i32 [T,k] are the choices, as when another run's routing is replayed.
  Tensor replayed_choices;

 private:
  [[nodiscard]] Routed choose(const Variable& x, const BackboneInput& input) const;
};

}  // namespace weft::nn

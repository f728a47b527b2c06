#pragma once

#include <cstdint>
#include <optional>

#include "weft/nn/layers/feed_forward.h"
#include "weft/nn/layers/routed_experts.h"

namespace weft::nn {

struct MixtureShape {
  int64_t hidden = 0;
  int64_t experts = 0;
  int64_t expert_width = 0;
  /// 0 for no shared expert.
  int64_t shared_width = 0;
  bool has_selection_bias = false;
  /// Whether the router's logits stay in f32, whatever the model's dtype.
  bool has_f32_logits = false;
  ops::RouteOptions routing;
};

/// A router, its experts, and perhaps one more that all tokens share.
struct Mixture : Module {
  Mixture(const MixtureShape& shape, const Placement& placement);
  void members(const Visitor& visit) override;

  [[nodiscard]] Variable forward(const Variable& x, const RouterStatistics& statistics) const;
  /// With the experts `ids` [T,k] in place of the router's choice. It still weighs them.
  [[nodiscard]] Variable forward_to(const Tensor& ids, const Variable& x, RouterStatistics statistics) const;

  ops::RouteOptions routing;
  bool has_f32_logits;
  Parameter router;          ///< [E,H]
  Parameter selection_bias;  ///< An f32 buffer [E], or absent.
  RoutedExperts experts;
  std::optional<FeedForward> shared;

  /// Around the routed experts. A part has some of each one's inner width.
  Region region;

 private:
  [[nodiscard]] Variable logits(const Variable& x) const;
  [[nodiscard]] Variable mix(const Variable& x, const Routed& routed) const;
};

}  // namespace weft::nn

// Top-k routing of T tokens among E experts. Selection has no gradient.
#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/moe/router_weights.h"

namespace weft::ops {

/// The experts form `count` equal, consecutive groups. A token chooses within its best `selected` ones.
struct ExpertGroups {
  int64_t count = 1;
  int64_t selected = 1;
  /// A group counts as the sum of its two best experts, not as its best.
  bool top_two = false;

  bool operator==(const ExpertGroups&) const = default;
};

struct RouteOptions {
  int64_t top_k = 1;
  /// These three mean what they do in `Weighting`.
  bool renormalize = false;
  RouterScore score = RouterScore::softmax;
  float scale = 1;
  ExpertGroups groups;

  [[nodiscard]] Weighting weighting() const { return {score, renormalize, scale}; }
  bool operator==(const RouteOptions&) const = default;
};

struct Routing {
  Tensor ids;      ///< i32 [T,k], the best first. A tie goes to the lower id, among groups too.
  Tensor weights;  ///< [T,k]
};

/// Routes by float `logits` [T,E], and rounds the weights to their dtype. `bias` (f32 [E]) is added to the
/// scores that choose, and never to a weight. A token's ids are distinct and in range whatever the values.
/// Under softmax, a row with a NaN, a +inf or only -inf gets ids 0..k-1 and NaN weights.
Routing route(const Tensor& logits, const RouteOptions& options, const Tensor& bias = {});

/// `route` by sigmoid scores, whatever `options.score` says: DeepSeek-V3's router.
Routing route_sigmoid_grouped(const Tensor& logits, const Tensor& bias, const RouteOptions& options);

/// The same ids, with f32 weights that are computed again from the logits.
Routing into_training(const Routing& routing, const Tensor& logits, const Weighting& weighting);

/// `route` and `into_training` in one pass.
Routing route_for_training(const Tensor& logits, const RouteOptions& options, const Tensor& bias = {});

}  // namespace weft::ops

// SwiGLU experts, unfused. Models use fused_experts.h, which is faster and keeps less.
#pragma once

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/moe/projection.h"

namespace weft::ops {

/// A gradient that is not wanted is absent from the result.
struct ExpertsWanted {
  bool input = true;
  bool gate = true;
  bool up = true;
  bool down = true;
};

struct ExpertsGradients {
  Tensor input;  ///< [R,H], for each dispatched row.
  Tensor gate;   ///< These three are f32.
  Tensor up;
  Tensor down;
};

/// y = down · swiglu(gate · x, up · x)
class SwiGluExperts {
 public:
  /// What backward needs.
  struct Cache {
    ExpertRows x;
    Tensor gate;  ///< The pre-activations, [R,I].
    Tensor up;
  };
  struct TrainingResult {
    Tensor y;  ///< [R,H]
    Cache cache;
  };

  /// `gate` and `up` are [E,I,H] and `down` is [E,H,I], all of one float dtype. No size is 0.
  SwiGluExperts(Tensor gate, Tensor up, Tensor down);

  /// The whole layer on tokens x [T,H]: `route`, dispatch, the experts and combine.
  [[nodiscard]] Tensor forward(const Tensor& x, const Tensor& logits, const RouteOptions& options,
                               GroupedStrategy strategy = GroupedStrategy::automatic) const;
  /// The same with `route_sigmoid_grouped`.
  [[nodiscard]] Tensor forward_sigmoid_grouped(const Tensor& x, const Tensor& logits, const Tensor& bias,
                                               const RouteOptions& options,
                                               GroupedStrategy strategy = GroupedStrategy::automatic) const;

  /// The experts alone.
  [[nodiscard]] TrainingResult forward_training(const ExpertRows& x,
                                                GroupedStrategy strategy = GroupedStrategy::automatic) const;
  [[nodiscard]] ExpertsGradients backward(const Tensor& dy, const Cache& cache, ExpertsWanted wanted = {},
                                          GroupedStrategy strategy = GroupedStrategy::automatic) const;

 private:
  void check_inputs(const Tensor& x, const Tensor& logits) const;
  [[nodiscard]] Tensor layer(const Tensor& x, const Routing& routing, GroupedStrategy strategy) const;

  Tensor gate_;
  Tensor up_;
  Tensor down_;
};

}  // namespace weft::ops

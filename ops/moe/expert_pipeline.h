// The one expert layer behind `fused_experts`, `packed_experts`, `SwiGluExperts` and the models. Its three
// parts are the weights (float or packed), the activation and the adapters.
//
// The arrangement is SonicMoE's. The GEMMs gather tokens as they load them, so there is no dispatched copy,
// and only the pre-activations are kept: the backward pass recomputes the activations from them. It applies
// the routing weights after dout·down, so their gradient needs no saved output of the experts.
#pragma once

#include <functional>
#include <variant>
#include <vector>

#include "weft/ops/matmul/lora.h"
#include "weft/ops/moe/activation_kernels.h"
#include "weft/ops/quant/packed_experts.h"

namespace weft::ops {

/// [E,N,K], as floats or packed.
using ExpertMatrix = std::variant<Tensor, PackedProjection>;

struct ExpertProjection {
  /// One matrix, or for `gate_up` one for each input of the activation.
  std::vector<ExpertMatrix> weights;
  /// Those of `gate_up` cover whole inputs of the activation.
  std::vector<Lora> adapters;
};

struct Experts {
  ExpertProjection gate_up;  ///< [E,P·I,H], for an activation of P inputs.
  ExpertProjection down;     ///< [E,H,I]
  Activation activation = Swiglu();
  /// For float weights with no activation fused to them.
  GroupedStrategy strategy = GroupedStrategy::automatic;
  /// Multiplies float and FP8 weights in block-scaled FP8. Their gradients' GEMMs stay in the tokens' dtype,
  /// since FP8 tensor cores would need transposed copies of both operands.
  bool fp8 = false;
  /// Float [E,P·I], or absent. A bias of `down` needs no grouped GEMM: see `spread_choices`.
  Tensor gate_up_bias;
};

/// Throws unless the experts fit the float tokens x [T,H], the plan and `routing`, f32 [T,k].
void check_experts(Check& check, const Experts& experts, const Tensor& x, const DispatchPlan& plan,
                   const Tensor& routing);

/// What the backward pass needs of the forward pass.
struct SavedByExperts {
  /// One [R,P·I], or P of [R,I].
  std::vector<Tensor> preactivations;
  LowRankTerms gate_up_terms;
  LowRankTerms down_terms;

  /// The pre-activations as P of [R,I], however they are kept.
  [[nodiscard]] std::vector<Tensor> inputs_of(const Activation& activation) const;
};

struct ExpertsResult {
  Tensor out;
  SavedByExperts saved;
};

/// An empty list wants none of its gradients. Only float weights have one.
struct ProjectionDestinations {
  std::vector<Destination> weights;
  std::vector<LoraDestinations> adapters;
};

/// Work that the caller runs later, in this order.
using DeferredWork = std::vector<std::function<void()>>;

struct ExpertsDestinations {
  ProjectionDestinations gate_up;
  ProjectionDestinations down;
  bool wants_input = true;
  Destination gate_up_bias;
  /// Under expert parallelism the plan has only some of the choices, and the weights' gradients are left to
  /// run while the tokens' gradients travel. Null otherwise.
  DeferredWork* deferred = nullptr;
};

/// The whole layer, from tokens [T,H] to tokens, on checked arguments. The backward pass reads x only for the
/// gradients of `gate_up` and of its adapters.
ExpertsResult run_experts(const Experts& experts, const Tensor& x, const DispatchPlan& plan,
                          const Tensor& routing);
FusedExpertsGradients run_experts_backward(const Experts& experts, const Tensor& dout, const Tensor& x,
                                           const DispatchPlan& plan, const Tensor& routing,
                                           const SavedByExperts& saved, const ExpertsDestinations& to);

/// The same without the sums over a token's choices: the result and the input's gradient are [R,H].
ExpertsResult run_expert_rows(const Experts& experts, const GemmRows& x);
FusedExpertsGradients run_expert_rows_backward(const Experts& experts, const GemmRows& dout,
                                               const GemmRows& x, const RowWeights& routing,
                                               const SavedByExperts& saved, const ExpertsDestinations& to);

}  // namespace weft::ops

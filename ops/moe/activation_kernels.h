// The expert pipeline's kernels that contain the activation. With float weights it is the epilogue of a GEMM.
// Otherwise it is a pass of its own over the GEMM's result. P is the number of the activation's inputs.
#pragma once

#include <vector>

#include "weft/ops/fp8/quantize.h"
#include "weft/ops/matmul/low_rank.h"
#include "weft/ops/moe/activation.h"

namespace weft::ops {

enum class Fp8Use : uint8_t {
  none,
  gemm,
  /// The epilogue also quantizes the activations, if its tiles allow.
  gemm_and_result,
};

struct Activated {
  Tensor preactivations;  ///< [R,P·I]
  GemmRows activations;   ///< [R,I]
};

/// x·gate_upᵀ and its activation, for gathered rows and `gate_up` [E,P·I,H]. Each term covers whole inputs of
/// the activation. Weights with no scales are floats, and those with scales need whole blocks in each part.
Activated gemm_and_activate(const GemmRows& rows, const Fp8Weights& gate_up, const LowRankTerms& terms,
                            const Activation& activation, Fp8Use fp8);

/// Each row's routing weight is weights[choices[row]]. If they are absent, all weights are 1.
struct RowWeights {
  /// f32 [parts,weights]: room for terms of the weights' gradient, which is zero for one that no row has.
  [[nodiscard]] Tensor empty_gradient(int64_t parts) const {
    return (has_gaps ? Tensor::zeros : Tensor::empty)({parts, weights.size(0)}, f32, weights.device());
  }

  Tensor choices;
  Tensor weights;
  /// Whether some weights have no row: see `plan_owned_dispatch`.
  bool has_gaps = false;
};

/// The tensors that the activation's backward writes.
struct ActivationGradients {
  Tensor preactivations;  ///< [R,P,I]
  /// [R,I]: the activations times their routing weights, for the gradients of the down projection.
  Tensor weighted;
  Tensor routing;  ///< f32, like RowWeights::weights.
  /// `preactivations` as [R,P·I] in FP8, or absent.
  Fp8Rows quantized;
};

/// From `dactivations` [R,I], the gradient before the routing weights, and P `preactivations` [R,I].
/// `out.weighted` may be absent, and `out.routing` is if the weights are.
void activation_backward(const Tensor& dactivations, const std::vector<Tensor>& preactivations,
                         const RowWeights& routing, const Activation& activation,
                         const ActivationGradients& out);

/// The same from dout·down, for gathered rows, `down` [E,H,I] and `preactivations` [R,P,I]. Only
/// `out.weighted` may be absent. If `dout` is FP8, so is the GEMM, and if its tiles allow, the result is the
/// pre-activations' gradient [R,P·I] in FP8.
Fp8Rows gemm_and_activation_backward(const GemmRows& dout, const Fp8Weights& down, const LowRankTerms& terms,
                                     const Tensor& preactivations, const RowWeights& routing,
                                     const Activation& activation, const ActivationGradients& out);

}  // namespace weft::ops

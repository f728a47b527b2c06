// The gates of Gated DeltaNet: the two that the delta rule reads, and the one on its output.
#pragma once

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"

namespace weft::ops {

/// Both are [T,groups,n], for groups·n heads, and share a dtype.
struct GateLogits {
  Tensor b;
  Tensor a;
};

/// Both are [heads]. Checkpoints call them A_log and dt_bias.
struct DecayWeights {
  Tensor log_rate;
  Tensor step_bias;
};

/// Both are f32 [T,heads], and contiguous.
struct DeltaGates {
  Tensor log_decay;  ///< −exp(log_rate) · softplus(a + step_bias)
  Tensor beta;       ///< σ(b)
};

DeltaGates delta_gates(const GateLogits& logits, const DecayWeights& weights);
/// Writes `dlogits`, which are like `logits`.
void delta_gates_backward(const DeltaGates& dgates, const GateLogits& logits, const DecayWeights& weights,
                          const GateLogits& dlogits, const Destination& dlog_rate,
                          const Destination& dstep_bias);

/// RMSNorm over each head, times SiLU(gate). x and `gate` are [T,groups,n,d], and all heads share `weight`
/// [d].
Tensor gated_rms_norm(const Tensor& x, const Tensor& gate, const Tensor& weight, float epsilon);
/// Gives x's gradient, and writes `dgate`.
Tensor gated_rms_norm_backward(const Tensor& dout, const Tensor& x, const Tensor& gate, const Tensor& weight,
                               float epsilon, const Tensor& dgate, const Destination& dweight);

}  // namespace weft::ops

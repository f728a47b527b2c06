// The differentiable functions that models are made of. Each is one fused operator or a few, and one
// step of the tape. Activations are [T,width], for T tokens.
#pragma once

#include <cstdint>
#include <optional>

#include "weft/nn/attention.h"  // IWYU pragma: export
#include "weft/nn/autograd/variable.h"
#include "weft/nn/routing.h"
#include "weft/ops/loss/cross_entropy.h"
#include "weft/ops/moe/activation.h"
#include "weft/ops/moe/dispatch_plan.h"
#include "weft/ops/moe/swiglu.h"

namespace weft::nn {

/// The rows of `table` that `ids` names. The `padding` row gets no gradient from this look-up.
Variable embedding(const Variable& table, const Tensor& ids, std::optional<int64_t> padding = {});

/// x · weightᵀ
Variable linear(const Variable& x, const Variable& weight);
/// The same in f32, not rounded to the operands' dtype. Its gradient is in theirs.
Variable linear_in_f32(const Variable& x, const Variable& weight);

struct Normalized {
  Variable out;
  Variable sum;  ///< x + residual
};

/// Adds the residual, which may be absent, and normalizes the sum.
Normalized rms_norm(const Variable& x, const Variable& residual, const Variable& weight, float epsilon);

/// SwiGLU experts, with `gate_up` [E,2I,H] and `down` [E,H,I].
Variable experts(const Variable& x, const Routed& routed, const Variable& gate_up, const Variable& down);
/// The same, for top-k choices that are already sorted by expert, and their `routing` weights.
Variable experts(const Variable& x, const ops::DispatchPlan& plan, const Variable& routing,
                 const Variable& gate_up, const Variable& down, float swiglu_limit = ops::kNoSwigluLimit);
/// Experts with another activation. If it takes one tile, they have no gate, and `gate_up` is [E,I,H].
Variable experts(const Variable& x, const Routed& routed, const Variable& gate_up, const Variable& down,
                 const ops::Activation& activation);

/// f32 []: the summed cross entropy of the logits hidden · headᵀ. Under a tape, `scale` (f32, of one
/// element) times that sum is a loss; without one, `scale` may be absent.
Tensor cross_entropy(const Variable& hidden, const Variable& head, const Tensor& labels,
                     const Tensor& scale = {}, const ops::CrossEntropyOptions& options = {});

/// f32 [T]: the log-probability of each of `targets` (i32 [T]) under the logits hidden · headᵀ, or 0 for an
/// ignored one. Neither pass holds more than a chunk of logits. With label smoothing it is the smoothed one.
Variable token_log_probs(const Variable& hidden, const Variable& head, const Tensor& targets,
                         const ops::CrossEntropyOptions& options = {});

}  // namespace weft::nn

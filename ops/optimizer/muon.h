// Muon's three stages. The first is elementwise, and so is one form of the last, so they can run on shards.
#pragma once

#include "weft/ops/optimizer/operands.h"

namespace weft::ops {

struct MomentumRule {
  float beta = 0.95F;
  /// Whether the direction is g + beta·m, rather than m.
  bool nesterov = true;
  /// Whether g is scaled by 1 - beta, so that m is a moving average.
  bool average = false;
};

/// Updates the f32 `momentum` to beta·m + g, and writes the `direction`, in any float dtype. Both are
/// contiguous.
void advance_momentum(const ScaledGradient& gradient, const Tensor& momentum, const MomentumRule& rule,
                      const Tensor& direction);

/// Two stacks of matrices, that have yet to be multiplied.
struct Factors {
  Tensor left;
  Tensor right;

  [[nodiscard]] Factors slice(int64_t begin, int64_t end) const {
    return {left.slice(0, begin, end), right.slice(0, begin, end)};
  }
  [[nodiscard]] Tensor multiplied() const;
};

/// Brings the singular values of each matrix of a contiguous float stack [G,M,N] close to 1, by five
/// Newton-Schulz steps with Keller Jordan's coefficients. The GEMMs and the result are in `dtype`. The stack
/// is only read, and let go after the first step. The last GEMM is left to the caller.
Factors orthogonalize(Tensor stack, DType dtype);

/// p = c[0]·p - c[1]·direction, for `coefficients` c (f32 [2]).
void descend(const Weights& weights, const ScaledGradient& direction, const Tensor& coefficients);
/// The same in the epilogue of the GEMM that gives the direction, unless `skip` says not to: see
/// ScaledGradient.
void descend(const Weights& weights, const Factors& direction, const Tensor& skip,
             const Tensor& coefficients);

}  // namespace weft::ops

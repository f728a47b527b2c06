// Small differentiable functions of activations [T,width], for what lies between the fused ones.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/nn/autograd/variable.h"
#include "weft/ops/moe/swiglu.h"

namespace weft::nn {

Variable add(const Variable& a, const Variable& b);

/// Adds `bias` [width] to each row.
Variable add_bias(const Variable& x, const Variable& bias);

/// A factor of 1 costs nothing.
Variable scale(const Variable& x, float factor);

/// gate · σ(gate) · up, where the first half of the columns is the gate.
Variable swiglu(const Variable& gate_up, float limit = ops::kNoSwigluLimit);

/// Views of consecutive columns. The widths add up to x's.
std::vector<Variable> split_columns(const Variable& x, const std::vector<int64_t>& widths);

/// Puts one or more variables side by side.
Variable join_columns(const std::vector<Variable>& parts);

}  // namespace weft::nn

#pragma once

#include <array>
#include <cstdint>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/optimizer/gradient_norm.h"

namespace weft::ops {

struct AdamWOptions {
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float epsilon = 1e-8F;
  float weight_decay = 1e-4F;
};

/// Contiguous f32 tensors, shaped like their parameter.
struct AdamWState {
  /// If it is absent, the parameter is updated in its own dtype.
  Tensor master;
  Tensor first_moment;
  Tensor second_moment;
};

/// What changes from step to step, for the caller to upload: the learning rate, 1 - beta1^step and
/// 1 - beta2^step. The first step is 1.
std::array<float, 3> adamw_coefficients(double learning_rate, int64_t step, const AdamWOptions& options);

/// One AdamW step on a contiguous float parameter, in one pass over memory. `gradient` is contiguous,
/// of any float dtype, and `coefficients` (f32 [3]) holds `adamw_coefficients`. If `clip` is given, its
/// factor scales the gradient, and its skip flag leaves the parameter and the state as they are.
void adamw_update(const Tensor& parameter, const Tensor& gradient, const AdamWState& state,
                  const Tensor& coefficients, const AdamWOptions& options, const GradientClip& clip = {});

}  // namespace weft::ops

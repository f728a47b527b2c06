// Adam and AdamW.
#pragma once

#include <optional>

#include "weft/optim/optimizer.h"  // IWYU pragma: export

namespace weft::optim {

struct AdamOptions {
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float epsilon = 1e-8F;
  /// By default 0 for Adam, and 1e-4 for AdamW.
  std::optional<float> weight_decay;
  /// Whether norms' weights and biases decay too: see `nn::is_vector`.
  bool decay_vectors = true;
  /// Divides by the largest second moment so far, rather than by the present one.
  bool amsgrad = false;
  /// For AdamW: no decay where the weight and its first moment differ in sign.
  bool cautious = false;
  /// f32, or bf16 with stochastic rounding. A state with the other is converted at its next step.
  DType moments = f32;
};

/// Adam adds its weight decay to the gradient, as L2 regularization.
Rule adam(const AdamOptions& options = {});
/// AdamW has decoupled weight decay, which shrinks the weights directly.
Rule adamw(const AdamOptions& options = {});

}  // namespace weft::optim

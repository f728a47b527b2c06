#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "weft/jit/compare.h"  // IWYU pragma: export
#include "weft/nn/autograd/variable.h"

namespace weft::nn {

struct GradientCheckOptions {
  /// How far an element x moves each way, as a share of max(|x|, 1).
  double step = 0x1p-8;
  /// As for `check_close`.
  double tolerance = 5e-3;
  /// Of a larger input, about this many elements are tried: the first, the last, and others at random.
  int64_t elements = 256;
};

/// The same as the overload below, for a function that takes its inputs as a list.
void check_gradients(const std::function<Variable(std::span<const Variable>)>& function,
                     std::span<const Tensor> inputs, const GradientCheckOptions& options = {});

/// Compares the gradients that `function`, of one Variable for each input, records on the tape with central
/// differences, and throws a MismatchError if they differ. Float inputs and the result must be f32, and the
/// function smooth within a step of the inputs. Other inputs are held constant. None is changed.
///
///     check_gradients(layer_norm, {x, weight, bias});
template <class Function, size_t kCount>
void check_gradients(const Function& function, const Tensor (&inputs)[kCount],
                     const GradientCheckOptions& options = {}) {
  check_gradients(
      [&](std::span<const Variable> variables) { return jit::call_with<kCount>(function, variables); },
      std::span<const Tensor>(inputs), options);
}

}  // namespace weft::nn

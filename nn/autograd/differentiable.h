#pragma once

#include <concepts>
#include <string>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/nn/autograd/tape.h"  // IWYU pragma: export

namespace weft::nn {

/// Makes a function of Variables, which records itself on the tape, from two functions of tensors:
///
///     Tensor forward(inputs...)
///     std::vector<Tensor> backward(dout, inputs...)
///
/// `backward` gives one gradient for each input, or an absent tensor where there is none. It must not write
/// its arguments. The inputs are kept until it has run; to keep less, or more, use `Tape::record`.
template <class Forward, class Backward>
auto differentiable(Forward forward, Backward backward) {
  return [=](const std::derived_from<Variable> auto&... inputs) {
    const Tensor out = forward(inputs.value()...);
    if (!Tape::tracks(inputs...)) return Variable(out);
    return Tape::record(out, [backward, inputs...](const Tensor& dout) {
      const std::vector<Tensor> gradients = backward(dout, inputs.value()...);
      if (gradients.size() != sizeof...(inputs)) {
        throw ValueError("differentiable: backward gave " + std::to_string(gradients.size()) +
                         " gradients, needs one for each of " + std::to_string(sizeof...(inputs)) +
                         " inputs");
      }
      auto next = gradients.begin();
      for (const Gradient& sum : {inputs.gradient()...}) {
        // Shared, since backward may hand on `dout`, or give one tensor twice.
        if (const Tensor& gradient = *next++; gradient.defined()) sum.add_shared(gradient);
      }
    });
  };
}

}  // namespace weft::nn

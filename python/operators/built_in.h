// Weft's own operators, in the form that weft_torch/_operators.py registers. A backward function takes the
// gradient of the first result, the results that it needs, the forward function's arguments, and which of the
// differentiable ones want a gradient. It returns a gradient or an absent tensor for each of those.
#pragma once

#include <vector>

#include "weft/python/operator.h"

namespace weft::python {

using Wanted = std::vector<bool>;

/// Room for the gradient of `input`, or an absent tensor.
inline Tensor gradient_of(const Tensor& input, bool wanted = true) {
  return wanted && input.defined() ? Tensor::empty_like(input) : Tensor();
}

inline Tensor if_wanted(const Tensor& gradient, bool wanted) { return wanted ? gradient : Tensor(); }

/// Ids or labels as i32. Throws DTypeError unless they are integers.
Tensor as_indices(const char* op, const char* name, const Tensor& indices);

void add_experts(Operators& operators);
void add_routing(Operators& operators);
void add_token_mixers(Operators& operators);
void add_norm_and_loss(Operators& operators);
void add_rope(Operators& operators);
void add_built_in(Operators& operators);

}  // namespace weft::python

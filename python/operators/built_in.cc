#include "weft/python/operators/built_in.h"

#include <absl/strings/str_cat.h>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::python {

Tensor as_indices(const char* op, const char* name, const Tensor& indices) {
  if (!is_integer(indices.dtype()))
    throw DTypeError(absl::StrCat(op, ": ", name, " is ", to_string(indices.dtype()), ", needs integers"));
  return ops::cast(indices, i32);
}

void add_built_in(Operators& operators) {
  add_experts(operators);
  add_routing(operators);
  add_token_mixers(operators);
  add_norm_and_loss(operators);
  add_rope(operators);
}

}  // namespace weft::python

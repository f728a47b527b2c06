// What the operators' tests share.
#pragma once

#include <string>

#include "weft/dsl/error.h"               // IWYU pragma: export
#include "weft/tests/support/backends.h"  // IWYU pragma: export
#include "weft/tests/support/matchers.h"  // IWYU pragma: export
#include "weft/tests/support/tensors.h"   // IWYU pragma: export

namespace weft::test {

/// A tensor whose values do not matter, for the tests of errors.
inline Tensor blank(const Shape& shape, DType dtype = f32) {
  return Tensor::zeros(shape, dtype, Device::interpreter());
}

/// For SCOPED_TRACE.
inline std::string describe(DType dtype, const Shape& sizes) {
  return to_string(dtype) + " " + to_string(sizes);
}

}  // namespace weft::test

// Plain host versions of what several operators do.
#pragma once

#include <cstdint>
#include <vector>

#include "weft/tests/support/array.h"

namespace weft::test::reference {

Array matmul(const Array& a, const Array& b);
Array transposed(const Array& matrix);

/// The part at `index` of the first dimension, and the parts [begin, end).
Array at(const Array& x, int64_t index);
Array rows(const Array& x, int64_t begin, int64_t end);
/// Row r of the result is row indices[r] of the matrix x.
Array gathered(const Array& x, const Array& indices);
/// Arrays end to end, as one of `shape`.
Array joined(const std::vector<Array>& parts, const Shape& shape);

/// Over the last dimension.
Array softmax(Array x);
Array rms_norm(Array x, const Array& weight, double epsilon);

double swiglu(double gate, double up);

}  // namespace weft::test::reference

#pragma once

#include <cstdint>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// Sets every element of a tensor of any dtype and strides. For integers, `value` is one that the dtype
/// holds.
void fill(const Tensor& out, double value);

/// An endless sequence of normal numbers that is the same on every device, up to rounding.
struct NormalSequence {
  uint64_t seed = 0;
  float mean = 0;
  float deviation = 1;
  /// The first element to draw: a shard gives its place in the whole tensor.
  int64_t offset = 0;
};

/// Fills a contiguous float tensor in row-major order.
void fill_normal(const Tensor& out, const NormalSequence& sequence);

/// As NormalSequence, for numbers that are uniform in ±bound.
struct UniformSequence {
  uint64_t seed = 0;
  float bound = 1;
  int64_t offset = 0;
};

/// As `fill_normal`.
void fill_uniform(const Tensor& out, const UniformSequence& sequence);

}  // namespace weft::ops

// In a kernel: Sinkhorn's iterations, which bring small matrices near to doubly stochastic ones.
#pragma once

#include <cstdint>

#include "weft/dsl/kernel.h"

namespace weft::ops {

struct Sinkhorn {
  enum class Form : uint8_t {
    /// Log-softmax down the columns and then along the rows, each time; at last the exponential.
    logarithmic,
    /// A softmax down the columns, plus epsilon, takes the place of the first column step. The other steps
    /// divide by a sum plus epsilon.
    dividing,
  };

  Form form = Form::logarithmic;
  int64_t iterations = 20;
  float epsilon = 0;

  bool operator==(const Sinkhorn&) const = default;
};

// Tiles are [rows, columns, matrices], so that a CPU's vectors run across the matrices. The first n rows and
// columns count.

dsl::Tile sinkhorn(const dsl::Tile& logits, int64_t n, const Sinkhorn& options);

/// The logits' gradient. `trail` is f32 scratch [iterations, the tile's elements].
dsl::Tile sinkhorn_gradient(const dsl::Tile& dout, const dsl::Tile& logits, int64_t n,
                            const Sinkhorn& options, const dsl::InOut& trail);

}  // namespace weft::ops

#pragma once

#include <cstdint>

#include "weft/dsl/kernel.h"

namespace weft::ops {

/// In a kernel: the [tokens, width] of one head. A tile's extents are powers of two, so a width such as 192
/// is several tiles side by side, here 128 and 64, and no padding is multiplied.
class HeadBlock {
 public:
  /// In f32.
  static HeadBlock zeros(int64_t tokens, int64_t width);
  /// The tokens from `first` on of a view [tokens, channels].
  static HeadBlock load(const dsl::In& sequence, const dsl::Scalar& first, int64_t tokens, int64_t width);
  void store(const dsl::Out& sequence, const dsl::Scalar& first) const;

  /// this · otherᵀ: a row for each of this block's tokens, and a column for each of the other's.
  [[nodiscard]] dsl::Tile dot_transposed(const HeadBlock& other) const;
  /// A column with each token's dot product with the same token of `other`.
  [[nodiscard]] dsl::Tile dot_rows(const HeadBlock& other) const;
  /// Adds weights · other, with the weights rounded to the other's dtype.
  void add_dot(const dsl::Tile& weights, const HeadBlock& other);
  /// By a scalar or a column.
  void scale(const dsl::Tile& factor);

 private:
  dsl::Tiles parts_;
};

}  // namespace weft::ops

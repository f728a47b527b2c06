#pragma once

#include <cstdint>
#include <optional>

#include "weft/dsl/ir.h"
#include "weft/jit/cuda/layout/layout.h"

namespace weft::jit::cuda {

/// The widest row that TMA and the tensor cores swizzle, which is also the width of the banks.
constexpr int kPanelBytes = 128;
/// The period of that swizzle.
constexpr int kSharedAlignment = 1024;

/// Where a tile's elements lie in shared memory.
struct SharedTile {
  int element_bytes = 0;
  /// From an element's index to its byte offset, before the swizzle.
  BitMap offsets;
  /// 32, 64 or 128: the 16-byte pieces of a row this long are permuted by the row's number, so that
  /// a column's pieces fall into different banks. 0 for none.
  int swizzle = 0;

  /// The form that TMA writes and wgmma reads: the last axis is cut into panels of at most
  /// kPanelBytes, and each panel holds all rows.
  static SharedTile panels(const Shape& shape, int element_bytes);
  /// The same for a matrix's transpose, so that its columns are contiguous.
  static SharedTile column_panels(const Shape& matrix, int element_bytes);

  [[nodiscard]] int bytes() const;
  /// The same memory as the result of a reshape or a transpose.
  [[nodiscard]] SharedTile seen_through(const BitMap& source_bits) const {
    return {element_bytes, compose(source_bits, offsets), swizzle};
  }
  /// For a matrix of this shape in panels, the axis that is contiguous.
  [[nodiscard]] std::optional<int> contiguous_axis(const Shape& matrix) const;

  bool operator==(const SharedTile&) const = default;
};

}  // namespace weft::jit::cuda

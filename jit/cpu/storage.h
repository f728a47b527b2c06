#pragma once

#include <optional>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/jit/cpu/position.h"

namespace weft::jit::cpu {

/// Where a tile's elements lie: in one block, or in rows that a table of pointers finds. A table lets a
/// loaded tile stay in its tensor, with gathered rows and padding rows as cheap as any other.
struct Storage {
  DType dtype = f32;
  /// The block, or the table.
  Reg base;
  /// In elements, within the block or the row.
  Strides strides;
  /// In entries of the table; empty for a block.
  Strides row_strides;
  /// If not empty, an i64 for each axis, from which on all elements are padding: zeros that were
  /// loaded, or places that will not be stored.
  Regs used_extents;
  /// The tile is a cast of the elements that lie here.
  bool converted = false;

  static Storage dense(const ir::Type& type, const Reg& block) {
    return {type.dtype, block, dense_strides(type.shape)};
  }

  /// The places with strides 1, 2, 4, ...
  [[nodiscard]] Places contiguous_places() const;

  /// The address of the first lane's element.
  [[nodiscard]] Reg address(Builder& b, const Position& position) const;
  [[nodiscard]] Reg read(Builder& b, const Position& position) const;
  /// No two lanes hold the same element.
  void write(Builder& b, const Position& position, const Reg& value) const;
};

}  // namespace weft::jit::cpu

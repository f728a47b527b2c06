// Which thread holds which element of a tile.
//
// Extents are powers of two, so an element's row-major index is a string of bits, and a layout only
// says where each bit comes from: a bit of the thread's number, or of the register's. For a [16, 64]
// tile on one warp, with index bits r3 r2 r1 r0 c5 .. c0, the tensor cores' layout takes c1 c2 r0 r1 r2
// from the lane, which leaves c0 c3 c4 c5 r3 to number 32 registers. Reshaping changes nothing,
// transposing renames bits, and broadcasting and reducing add and drop them. These are the linear
// layouts of Triton, restricted to permutations.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/dsl/ir.h"

namespace weft::jit::cuda {

constexpr int kNoBit = -1;

/// For each bit of a number, the bit of another number that it becomes, or kNoBit.
using BitMap = std::vector<int>;

BitMap identity_bits(int count);
/// `first`, and then `second`.
BitMap compose(const BitMap& first, const BitMap& second);
/// The map back from a number of `count` bits.
BitMap invert(const BitMap& map, int count);
int64_t move_bits(int64_t number, const BitMap& map);

/// From an element's index to its coordinate on `axis`.
BitMap axis_bits(const Shape& shape, int axis);
/// And back.
BitMap coordinate_bits(const Shape& shape, int axis);
/// From an index in `shape` to that of the element which `source`, broadcast to it, has there.
BitMap broadcast_bits(const Shape& shape, const Shape& source);
/// From the index in the result of a rearrangement or a reduction to that in its first operand.
BitMap source_bits(const ir::Kernel& kernel, const ir::Op& op);

/// From the index in what a rearrangement makes, or an access moves, to that in operand `i`.
std::optional<BitMap> operand_bits(const ir::Kernel& kernel, const ir::Op& op, size_t i);

struct Layout {
  /// The bits of an element's index.
  int bits = 0;
  /// From a thread's number to an element's index. Threads that differ in a kNoBit hold copies.
  BitMap threads;

  /// From a register's number to an element's index: the remaining bits, in rising order.
  [[nodiscard]] BitMap registers() const;
  [[nodiscard]] int register_count() const { return 1 << registers().size(); }
  /// The register that holds the element, in the threads that have it.
  [[nodiscard]] int register_of(int64_t index) const;
  /// How many consecutive elements lie in consecutive registers.
  [[nodiscard]] int run_length() const;
  /// From a narrow element's place in a thread's words to its register. Neighbours along a tensor core's
  /// operand or accumulator share a word, even where the tile is transposed.
  [[nodiscard]] BitMap packing_order() const;
  /// The bits of a thread's number that only make copies.
  [[nodiscard]] int copy_mask() const;
  /// The layout of a tile of `new_bits` whose elements correspond to this one's through `map`.
  [[nodiscard]] Layout through(const BitMap& map, int new_bits) const {
    return {new_bits, compose(threads, map)};
  }

  bool operator==(const Layout&) const = default;
};

/// For memory: runs of `vector` elements in a thread, lanes next, and warps on the highest bits, so
/// that a row stays within a warp where it can.
Layout blocked_layout(int64_t elements, int warps, int vector);

/// The tensor cores' accumulator [rows, columns], both at least 16. Warps take 16 rows each, and
/// share the columns only when the rows run out.
Layout accumulator_layout(int64_t rows, int64_t columns, int warps);
/// Their register operands, for an accumulator [rows, columns] and `depth` terms. A lane holds `run`
/// neighbouring terms of the left one.
Layout left_operand_layout(int64_t rows, int64_t depth, int warps, int run = 2);
Layout right_operand_layout(int64_t rows, int64_t depth, int64_t columns, int warps);

}  // namespace weft::jit::cuda

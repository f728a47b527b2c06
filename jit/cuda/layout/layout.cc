#include "weft/jit/cuda/layout/layout.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "weft/jit/cuda/target.h"

namespace weft::jit::cuda {
namespace {

/// The tensor cores work on blocks of 16 rows and, here, 16 columns.
constexpr int kBlockBits = 4;

int first_bit(const Shape& shape, int axis) {
  return ir::log2_of(element_count(Shape(shape.begin() + axis + 1, shape.end())));
}

}  // namespace

BitMap identity_bits(int count) {
  BitMap map(count);
  std::iota(map.begin(), map.end(), 0);
  return map;
}

BitMap compose(const BitMap& first, const BitMap& second) {
  BitMap map;
  for (const int bit : first) map.push_back(bit == kNoBit ? kNoBit : second[bit]);
  return map;
}

BitMap invert(const BitMap& map, int count) {
  BitMap inverse(count, kNoBit);
  for (int bit = 0; bit < std::ssize(map); ++bit) {
    if (map[bit] != kNoBit) inverse[map[bit]] = bit;
  }
  return inverse;
}

int64_t move_bits(int64_t number, const BitMap& map) {
  int64_t moved = 0;
  for (size_t bit = 0; bit < map.size(); ++bit) {
    if (map[bit] != kNoBit) moved |= (number >> bit & 1) << map[bit];
  }
  return moved;
}

BitMap axis_bits(const Shape& shape, int axis) {
  BitMap map(ir::log2_of(element_count(shape)), kNoBit);
  std::iota(map.begin() + first_bit(shape, axis), map.begin() + first_bit(shape, axis - 1), 0);
  return map;
}

BitMap coordinate_bits(const Shape& shape, int axis) {
  return invert(axis_bits(shape, axis), ir::log2_of(shape[axis]));
}

BitMap broadcast_bits(const Shape& shape, const Shape& source) {
  BitMap map(ir::log2_of(element_count(shape)), kNoBit);
  for (int axis = 0; axis < std::ssize(source); ++axis) {
    const auto first = map.begin() + first_bit(shape, axis);
    std::iota(first, first + ir::log2_of(std::min(shape[axis], source[axis])), first_bit(source, axis));
  }
  return map;
}

BitMap source_bits(const ir::Kernel& kernel, const ir::Op& op) {
  const Shape& to = kernel.type(op.result()).shape;
  const Shape& from = kernel.type(op.operands[0]).shape;
  BitMap map = identity_bits(ir::log2_of(element_count(to)));
  if (op.kind == ir::OpKind::reshape) return map;
  // Each of the others keeps the low bits of every axis.
  if (op.kind != ir::OpKind::transpose) return broadcast_bits(to, from);
  for (int axis = 0; axis < std::ssize(to); ++axis) {
    std::iota(map.begin() + first_bit(to, axis), map.begin() + first_bit(to, axis - 1),
              first_bit(from, op.attribute(axis)));
  }
  return map;
}

std::optional<BitMap> operand_bits(const ir::Kernel& kernel, const ir::Op& op, size_t i) {
  if (ir::is_rearrangement(op.kind)) return source_bits(kernel, op);
  if (op.access.parameter < 0) return std::nullopt;
  return broadcast_bits(kernel.type(op.accessed()).shape, kernel.type(op.operands[i]).shape);
}

BitMap Layout::registers() const {
  BitMap map = identity_bits(bits);
  for (const int bit : threads) std::erase(map, bit);
  return map;
}

int Layout::register_of(int64_t index) const {
  return static_cast<int>(move_bits(index, invert(registers(), bits)));
}

int Layout::run_length() const {
  int lowest = bits;
  for (const int bit : threads) lowest = bit == kNoBit ? lowest : std::min(lowest, bit);
  return 1 << lowest;
}

BitMap Layout::packing_order() const {
  const BitMap index_bits = registers();
  BitMap order = identity_bits(static_cast<int>(index_bits.size()));
  // Tensor cores put four lanes side by side, each with a pair.
  if (run_length() == 1 && threads[2] != threads[1] + 1)
    std::ranges::stable_partition(order, [&](int bit) { return index_bits[bit] + 1 == threads[0]; });
  return order;
}

int Layout::copy_mask() const {
  int mask = 0;
  for (size_t bit = 0; bit < threads.size(); ++bit) mask |= threads[bit] == kNoBit ? 1 << bit : 0;
  return mask;
}

Layout blocked_layout(int64_t elements, int warps, int vector) {
  const int bits = ir::log2_of(elements);
  const int warp_bits = ir::log2_of(warps);
  Layout layout{bits, {}};
  int next = std::clamp(bits - kLaneBits - warp_bits, 0, ir::log2_of(vector));
  for (int i = 0; i < kLaneBits + warp_bits; ++i, ++next) {
    if (i == kLaneBits) next = std::max(next, bits - warp_bits);
    layout.threads.push_back(next < bits ? next : kNoBit);
  }
  return layout;
}

Layout accumulator_layout(int64_t rows, int64_t columns, int warps) {
  const int row = ir::log2_of(columns);
  Layout layout{ir::log2_of(rows * columns), {1, 2, row, row + 1, row + 2}};
  int next_row = row + kBlockBits;
  int next_column = row - 1;
  for (int i = 0; i < ir::log2_of(warps); ++i) {
    if (next_row < layout.bits) {
      layout.threads.push_back(next_row++);
    } else {
      layout.threads.push_back(next_column >= kBlockBits ? next_column-- : kNoBit);
    }
  }
  return layout;
}

Layout left_operand_layout(int64_t rows, int64_t depth, int warps, int run) {
  Layout layout = accumulator_layout(rows, depth, warps);
  std::iota(layout.threads.begin(), layout.threads.begin() + 2, ir::log2_of(run));
  for (int& bit : std::span(layout.threads).subspan(kLaneBits)) bit = bit < ir::log2_of(depth) ? kNoBit : bit;
  return layout;
}

Layout right_operand_layout(int64_t rows, int64_t depth, int64_t columns, int warps) {
  const int term = ir::log2_of(columns);
  Layout layout = accumulator_layout(rows, columns, warps)
                      .through(axis_bits({rows, columns}, 1), ir::log2_of(depth * columns));
  std::ranges::copy(BitMap{term + 1, term + 2, 0, 1, 2}, layout.threads.begin());
  return layout;
}

}  // namespace weft::jit::cuda

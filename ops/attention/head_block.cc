#include "weft/ops/attention/head_block.h"

#include <bit>
#include <vector>

namespace weft::ops {
namespace {

using namespace dsl;

/// The powers of two that add up to `width`, the largest first.
std::vector<int64_t> part_widths(int64_t width) {
  std::vector<int64_t> widths;
  for (; width > 0; width -= widths.back())
    widths.push_back(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(width))));
  return widths;
}

}  // namespace

HeadBlock HeadBlock::zeros(int64_t tokens, int64_t width) {
  HeadBlock block;
  for (const int64_t part : part_widths(width)) block.parts_.push_back(dsl::zeros({tokens, part}));
  return block;
}

HeadBlock HeadBlock::load(const In& sequence, const Scalar& first, int64_t tokens, int64_t width) {
  HeadBlock block;
  int64_t channel = 0;
  for (const int64_t part : part_widths(width)) {
    block.parts_.push_back(sequence.load({first, channel}, {tokens, part}));
    channel += part;
  }
  return block;
}

void HeadBlock::store(const Out& sequence, const Scalar& first) const {
  int64_t channel = 0;
  for (const Tile& part : parts_) {
    sequence.store({first, channel}, part);
    channel += part.extent(1);
  }
}

Tile HeadBlock::dot_transposed(const HeadBlock& other) const {
  Tile result = dot(parts_[0], other.parts_[0].transposed());
  for (size_t i = 1; i < parts_.size(); ++i) result = dot(parts_[i], other.parts_[i].transposed(), result);
  return result;
}

Tile HeadBlock::dot_rows(const HeadBlock& other) const {
  Tile result = sum(parts_[0] * other.parts_[0], 1);
  for (size_t i = 1; i < parts_.size(); ++i) result += sum(parts_[i] * other.parts_[i], 1);
  return result;
}

void HeadBlock::add_dot(const Tile& weights, const HeadBlock& other) {
  const Tile rounded = weights.to(other.parts_[0].dtype());
  for (size_t i = 0; i < parts_.size(); ++i) parts_[i] = dot(rounded, other.parts_[i], parts_[i]);
}

void HeadBlock::scale(const Tile& factor) {
  for (Tile& part : parts_) part *= factor;
}

}  // namespace weft::ops

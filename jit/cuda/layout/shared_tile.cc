#include "weft/jit/cuda/layout/shared_tile.h"

#include <algorithm>

namespace weft::jit::cuda {

SharedTile SharedTile::panels(const Shape& shape, int element_bytes) {
  constexpr int kSwizzledRows = 8;
  const int64_t columns = shape.empty() ? 1 : shape.back();
  const int64_t rows = element_count(shape) / columns;
  const int width = static_cast<int>(std::min<int64_t>(columns * element_bytes, kPanelBytes));
  const int narrow = ir::log2_of(width / element_bytes);

  SharedTile tile{element_bytes, {}, width >= 32 && rows >= kSwizzledRows ? width : 0};
  for (int bit = 0; bit < ir::log2_of(columns); ++bit) {
    tile.offsets.push_back(ir::log2_of(element_bytes) + bit + (bit < narrow ? 0 : ir::log2_of(rows)));
  }
  for (int bit = 0; bit < ir::log2_of(rows); ++bit) tile.offsets.push_back(ir::log2_of(width) + bit);
  return tile;
}

SharedTile SharedTile::column_panels(const Shape& matrix, int element_bytes) {
  BitMap transposition = identity_bits(ir::log2_of(element_count(matrix)));
  std::ranges::rotate(transposition, transposition.begin() + ir::log2_of(matrix[0]));
  return panels({matrix[1], matrix[0]}, element_bytes).seen_through(transposition);
}

int SharedTile::bytes() const { return static_cast<int>(move_bits(-1, offsets)) + element_bytes; }

std::optional<int> SharedTile::contiguous_axis(const Shape& matrix) const {
  if (*this == panels(matrix, element_bytes)) return 1;
  if (*this == column_panels(matrix, element_bytes)) return 0;
  return std::nullopt;
}

}  // namespace weft::jit::cuda

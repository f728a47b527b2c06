#include "weft/nn/models/arrangement.h"

#include <algorithm>
#include <utility>

#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

/// Of the elements that are reordered at once, unless one matrix has more.
constexpr int64_t kReorderedAtOnce = int64_t{1} << 24;

enum class Toward : uint8_t { checkpoint, parameter };

// Both of these take and return vectors.

Tensor interleaved(const Arrangement& arrangement, const Tensor& from, Toward toward) {
  if (arrangement.parts == 1) return from;
  Shape rows{arrangement.shape[0], arrangement.parts, arrangement.shape[1] / arrangement.parts, -1};
  if (toward == Toward::parameter) std::swap(rows[1], rows[2]);
  return ops::contiguous(from.reshape(rows).transposed(1, 2)).reshape(from.shape());
}

Tensor transposed(const Arrangement& arrangement, const Tensor& from, Toward toward) {
  if (!arrangement.transposed) return from;
  const Shape& shape = arrangement.shape;
  Shape matrices{-1, shape[shape.size() - 2], shape.back()};
  if (toward == Toward::parameter) std::swap(matrices[1], matrices[2]);
  return ops::contiguous(from.reshape(matrices).transposed()).reshape(from.shape());
}

}  // namespace

Tensor arranged(const Spelling& spelling, const Tensor& elements) {
  if (std::ranges::all_of(spelling, &Arrangement::keeps_order, &Piece::arrangement)) return elements;
  Tensor all = Tensor::empty_like(elements);
  int64_t end = 0;
  for (const Piece& piece : spelling) {
    const int64_t begin = std::exchange(end, end + element_count(piece.shape));
    const Tensor mixed = interleaved(piece.arrangement, elements.slice(0, begin, end), Toward::checkpoint);
    ops::copy(transposed(piece.arrangement, mixed, Toward::checkpoint), all.slice(0, begin, end));
  }
  return all;
}

int64_t interleaved_index(const Arrangement& arrangement, int64_t index) {
  if (arrangement.parts == 1) return index;
  const int64_t rows = arrangement.shape[1] / arrangement.parts;
  return index % rows * arrangement.parts + index / rows;
}

void read_arranged(const Arrangement& arrangement, const StoredElements& read, int64_t offset,
                   const Tensor& out) {
  if (arrangement.keeps_order()) return read(offset, out);
  // Each index of the first dimension has the same elements in both orders, so whole ones are read.
  const int64_t unit = element_count(arrangement.shape) / arrangement.shape[0];
  const int64_t chunk = std::max<int64_t>(kReorderedAtOnce / unit, 1) * unit;
  const int64_t stop = offset + out.elements();
  for (int64_t begin = offset / unit * unit; begin < stop; begin += chunk) {
    const int64_t end = std::min(begin + chunk, round_up(stop, unit));
    Arrangement of_chunk = arrangement;
    of_chunk.shape[0] = (end - begin) / unit;
    const Tensor stored = Tensor::empty({end - begin}, out.dtype(), out.device());
    read(begin, stored);
    const Tensor own =
        interleaved(of_chunk, transposed(of_chunk, stored, Toward::parameter), Toward::parameter);
    const int64_t first = std::max(begin, offset);
    copy_elements(own, first - begin, out.slice(0, first - offset, std::min(end, stop) - offset));
  }
}

}  // namespace weft::nn

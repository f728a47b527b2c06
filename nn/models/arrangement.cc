#include "weft/nn/models/arrangement.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

/// Of the elements that are reordered at once, unless one matrix has more.
constexpr int64_t kReorderedAtOnce = int64_t{1} << 24;

enum class Toward : uint8_t { checkpoint, parameter };

// Both of these take and return vectors.

Tensor interleaved(const Arrangement& arrangement, const Tensor& from, Toward toward) {
  const auto& [shape, dimension, runs, transposed] = arrangement;
  if (runs.empty()) return from;
  const int64_t outer = element_count(Shape(shape.begin(), shape.begin() + dimension));
  const int64_t inner = element_count(Shape(shape.begin() + dimension + 1, shape.end()));
  const int64_t turns = shape[dimension] / std::reduce(runs.begin(), runs.end());
  Tensor to = Tensor::empty(from.shape(), from.dtype(), from.device());
  const bool saves = toward == Toward::checkpoint;
  const Tensor in_parts = (saves ? from : to).reshape({outer, -1});
  const Tensor in_turns = (saves ? to : from).reshape({outer, turns, -1});
  int64_t end = 0;
  for (const int64_t run : runs) {
    const int64_t begin = std::exchange(end, end + run * inner);
    const Tensor part = in_parts.slice(1, turns * begin, turns * end).reshape({outer, turns, end - begin});
    const Tensor place = in_turns.slice(2, begin, end);
    ops::copy(saves ? part : place, saves ? place : part);
  }
  return to;
}

Tensor transposed(const Arrangement& arrangement, const Tensor& from, Toward toward) {
  if (!arrangement.transposed) return from;
  const Shape& shape = arrangement.shape;
  Shape matrices{-1, shape[shape.size() - 2], shape.back()};
  if (toward == Toward::parameter) std::swap(matrices[1], matrices[2]);
  return ops::contiguous(from.reshape(matrices).transposed()).reshape(from.shape());
}

/// Whether each index of the first dimension has the same elements in both orders.
bool is_stack(const Arrangement& arrangement) {
  return (arrangement.runs.empty() || arrangement.dimension > 0) &&
         (!arrangement.transposed || arrangement.shape.size() > 2);
}

}  // namespace

Tensor arranged(const Spelling& spelling, const Tensor& elements) {
  if (std::ranges::all_of(spelling, &Arrangement::keeps_order, &Piece::arrangement)) return elements;
  Tensor all = Tensor::empty(elements.shape(), elements.dtype(), elements.device());
  int64_t end = 0;
  for (const Piece& piece : spelling) {
    const int64_t begin = std::exchange(end, end + element_count(piece.shape));
    const Tensor mixed = interleaved(piece.arrangement, elements.slice(0, begin, end), Toward::checkpoint);
    ops::copy(transposed(piece.arrangement, mixed, Toward::checkpoint), all.slice(0, begin, end));
  }
  return all;
}

int64_t interleaved_index(const Arrangement& arrangement, int64_t index) {
  const int64_t turn = std::reduce(arrangement.runs.begin(), arrangement.runs.end());
  int64_t before = 0;
  for (const int64_t run : arrangement.runs) {
    const int64_t part = arrangement.shape[arrangement.dimension] / turn * run;
    if (index < part) return index / run * turn + before + index % run;
    index -= part;
    before += run;
  }
  return index;
}

void read_arranged(const Arrangement& arrangement, const StoredElements& read, int64_t offset,
                   const Tensor& out) {
  if (arrangement.keeps_order()) return read(offset, out);
  const int64_t step = element_count(arrangement.shape) / arrangement.shape[0];
  // Elements are reordered within units, so whole units are read.
  const int64_t unit = is_stack(arrangement) ? step : element_count(arrangement.shape);
  const int64_t stretch = std::max<int64_t>(kReorderedAtOnce / unit, 1) * unit;
  const int64_t stop = offset + out.elements();
  for (int64_t begin = offset / unit * unit; begin < stop; begin += stretch) {
    const int64_t end = std::min(begin + stretch, round_up(stop, unit));
    Arrangement of_stretch = arrangement;
    of_stretch.shape[0] = (end - begin) / step;
    const Tensor stored = Tensor::empty({end - begin}, out.dtype(), out.device());
    read(begin, stored);
    const Tensor own =
        interleaved(of_stretch, transposed(of_stretch, stored, Toward::parameter), Toward::parameter);
    const int64_t first = std::max(begin, offset);
    copy_elements(own, first - begin, out.slice(0, first - offset, std::min(end, stop) - offset));
  }
}

}  // namespace weft::nn

#include "weft/ops/elementwise/segments.h"

#include "weft/jit/launch.h"
#include "weft/ops/check.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr int64_t kSegmentTile = 256;

void segment_sum_kernel(const In& x, const In& boundaries, const Out& sums) {
  for (const Scalar segment : grid(sums.size(0))) {
    const In terms = x.slice({boundaries.at({segment}), boundaries.at({segment + 1})});
    Tile total = zeros({kSegmentTile});
    for (const Scalar at : range(0, terms.size(0), kSegmentTile)) total += terms.load({at}, {kSegmentTile});
    sums.store_at({segment}, sum(total));
  }
}

void fill_segments_kernel(const In& values, const In& boundaries, const Out& out) {
  for (const Scalar segment : grid(values.size(0))) {
    const Out part = out.slice({boundaries.at({segment}), boundaries.at({segment + 1})});
    const Tile value = zeros({kSegmentTile}) + values.at({segment});
    for (const Scalar at : range(0, part.size(0), kSegmentTile)) part.store({at}, value);
  }
}

}  // namespace

Tensor segment_sum(const Tensor& x, const Tensor& boundaries) {
  Check check("segment_sum");
  check.floats("x", x, {Check::kAny});
  check.tensor("boundaries", boundaries, {Check::kAny}, i32);
  Tensor sums = Tensor::empty({boundaries.size(0) - 1}, f32, x.device());
  launch(segment_sum_kernel, x, boundaries, sums);
  return sums;
}

void fill_segments(const Tensor& values, const Tensor& boundaries, const Tensor& out) {
  Check check("fill_segments");
  check.floats("values", values, {Check::kAny});
  check.tensor("boundaries", boundaries, {values.size(0) + 1}, i32);
  check.floats("out", out, {Check::kAny});
  launch(fill_segments_kernel, values, boundaries, out);
}

}  // namespace weft::ops

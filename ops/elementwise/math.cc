#include "weft/ops/elementwise/math.h"

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/blocks.h"
#include "weft/ops/kernel_math.h"

namespace weft::ops {
namespace {

using namespace dsl;

struct ValueAndSlope {
  Tile value;
  Tile slope;
};

/// A kernel keeps only the half that it uses.
ValueAndSlope evaluate_unary(UnaryFunction function, const Tile& x) {
  switch (function) {
    case UnaryFunction::exp: return {exp(x), exp(x)};
    case UnaryFunction::log: return {log(x), 1 / x};
    case UnaryFunction::sigmoid: return {sigmoid(x), sigmoid(x) * sigmoid(-x)};
    case UnaryFunction::log_sigmoid: return {-softplus(-x), sigmoid(-x)};
    case UnaryFunction::is_positive: return {where(x > 0, 1.0F, 0.0F), zeros(x.shape())};
  }
  throw InternalError("an unknown unary function");
}

void unary_kernel(const Out& out, const In& x, UnaryFunction function, const Shape& tile) {
  for (const Indices at : element_tiles(out, tile))
    out.store(at, evaluate_unary(function, x.load(at, tile).to(f32)).value);
}

void unary_backward_kernel(const Out& dx, const In& dy, const In& x, UnaryFunction function,
                           const Shape& tile) {
  for (const Indices at : element_tiles(dx, tile))
    dx.store(at, dy.load(at, tile) * evaluate_unary(function, x.load(at, tile).to(f32)).slope);
}

void multiply_kernel(const Out& out, const In& a, const In& b, const Shape& tile) {
  for (const Indices at : element_tiles(out, tile)) out.store(at, a.load(at, tile) * b.load(at, tile));
}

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

Tensor unary(UnaryFunction function, const Tensor& x) {
  Check("unary").floats("x", x, x.shape());
  Tensor out = Tensor::empty(x.shape(), x.dtype(), x.device());
  for (const auto& [views, tile] : element_blocks({out, x}))
    launch(unary_kernel, views[0], views[1], function, tile);
  return out;
}

Tensor unary_backward(UnaryFunction function, const Tensor& dy, const Tensor& x) {
  Check check("unary_backward");
  check.floats("x", x, x.shape());
  check.floats("dy", dy, x.shape());
  Tensor dx = Tensor::empty(x.shape(), x.dtype(), x.device());
  for (const auto& [views, tile] : element_blocks({dx, dy, x}))
    launch(unary_backward_kernel, views[0], views[1], views[2], function, tile);
  return dx;
}

Tensor multiply(const Tensor& a, const Tensor& b) {
  Check check("multiply");
  check.floats("a", a, a.shape());
  check.floats("b", b, a.shape());
  Tensor out = Tensor::empty(a.shape(), a.dtype(), a.device());
  for (const auto& [views, tile] : element_blocks({out, a, b}))
    launch(multiply_kernel, views[0], views[1], views[2], tile);
  return out;
}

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

#include "weft/ops/elementwise/arithmetic.h"

#include "weft/ops/check.h"
#include "weft/ops/elementwise/activate.h"
#include "weft/ops/elementwise/blocks.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

void add_into_kernel(const InOut& out, const In& x, bool accumulate, const Shape& tile) {
  for (const Indices at : element_tiles(out, tile)) deposit(out, at, x.load(at, tile), accumulate);
}

void scale_kernel(const Out& out, const In& x, const Scalar& factor, const Shape& tile) {
  for (const Indices at : element_tiles(out, tile)) out.store(at, x.load(at, tile) * factor);
}

void scale_by_tensor_kernel(const Out& out, const In& x, const In& factor, const Shape& tile) {
  scale_kernel(out, x, factor.at({0}), tile);
}

}  // namespace

Tensor add(const Tensor& a, const Tensor& b) {
  Check check("add");
  check.floats("a", a, a.shape());
  check.floats("b", b, a.shape());
  return activate([](const Tile& left, const Tile& right) { return left + right; }, {a, b});
}

void add_into(const Tensor& x, const Destination& out) {
  if (!out.wanted()) return;
  Check check("add_into");
  check.floats("x", x, x.shape());
  check.floats("out", out.tensor, x.shape());
  for (const auto& [views, tile] : element_blocks({out.tensor, x})) {
    launch(add_into_kernel, views[0], views[1], out.accumulate, tile);
  }
}

Tensor scale(const Tensor& x, float factor) {
  Check("scale").floats("x", x, x.shape());
  Tensor out = Tensor::empty_like(x);
  for (const auto& [views, tile] : element_blocks({out, x}))
    launch(scale_kernel, views[0], views[1], factor, tile);
  return out;
}

Tensor scale(const Tensor& x, const Tensor& factor) {
  Check check("scale");
  check.floats("x", x, x.shape());
  const Tensor number = check.number("factor", factor);
  Tensor out = Tensor::empty_like(x);
  for (const auto& [views, tile] : element_blocks({out, x})) {
    launch(scale_by_tensor_kernel, views[0], views[1], number, tile);
  }
  return out;
}

}  // namespace weft::ops

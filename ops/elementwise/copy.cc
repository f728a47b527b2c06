#include "weft/ops/elementwise/copy.h"

#include "weft/ops/check.h"
#include "weft/ops/elementwise/blocks.h"

namespace weft::ops {
namespace {

using namespace dsl;

void copy_kernel(const Out& to, const In& from, const Shape& tile) {
  for (const Indices at : element_tiles(to, tile)) to.store(at, from.load(at, tile));
}

Tensor copy_as(const Tensor& x, DType dtype) {
  Tensor out = Tensor::empty(x.shape(), dtype, x.device());
  copy(x, out);
  return out;
}

}  // namespace

void copy(const Tensor& from, const Tensor& to) {
  Check check("copy");
  check.present("from", from);
  check.shape("to", to, from.shape());
  for (const auto& [views, tile] : element_blocks({to, from})) launch(copy_kernel, views[0], views[1], tile);
}

Tensor cast(const Tensor& x, DType dtype) {
  Check("cast").present("x", x);
  return x.dtype() == dtype ? x : copy_as(x, dtype);
}

Tensor contiguous(const Tensor& x) {
  Check("contiguous").present("x", x);
  return x.is_contiguous() ? x : copy_as(x, x.dtype());
}

}  // namespace weft::ops

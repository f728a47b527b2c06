#include "weft/ops/elementwise/fill.h"

#include <absl/strings/str_cat.h>

#include <cmath>

#include "weft/dsl/error.h"
#include "weft/dsl/evaluate.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/blocks.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

void fill_kernel(const Out& out, const Scalar& value, const Shape& tile) {
  for (const Indices at : element_tiles(out, tile)) out.store(at, full(tile, value, value.dtype()));
}

void fill_normal_kernel(const Out& out, const Scalar& seed, const Scalar& offset, const Scalar& mean,
                        const Scalar& deviation, int64_t extent) {
  for (const Scalar first : tiles(out.size(0), extent)) {
    const Tile counter = offset.to(i64) + first + iota(extent);
    out.store({first}, mean + deviation * random_normal(seed.to(i64), counter));
  }
}

void fill_uniform_kernel(const Out& out, const Scalar& seed, const Scalar& offset, const Scalar& bound,
                         int64_t extent) {
  for (const Scalar first : tiles(out.size(0), extent))
    out.store({first}, bound * (2 * random_uniform(seed.to(i64), offset.to(i64) + first + iota(extent)) - 1));
}

int64_t exact_integer(const Check& check, double value, DType dtype) {
  const int64_t whole = std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : 0;
  if (static_cast<double>(ir::evaluate(ir::OpKind::cast, i64, dtype, whole)) != value) {
    throw ValueError(
        check.message(absl::StrCat("value is ", value, ", which ", to_string(dtype), " does not hold")));
  }
  return whole;
}

}  // namespace

void fill(const Tensor& out, double value) {
  Check check("fill");
  check.present("out", out);
  // A float argument reaches the kernel as an f32, which would round an integer above 2^24.
  const Operand number =
      is_integer(out.dtype()) ? Operand(exact_integer(check, value, out.dtype())) : Operand(value);
  for (const auto& [views, tile] : element_blocks({out})) launch(fill_kernel, views[0], number, tile);
}

void fill_normal(const Tensor& out, const NormalSequence& sequence) {
  Check check("fill_normal");
  check.floats("out", out, out.shape());
  launch(fill_normal_kernel, check.flat("out", out), sequence.seed, sequence.offset, sequence.mean,
         sequence.deviation, tile_elements(out.device(), /*per_thread=*/4));
}

void fill_uniform(const Tensor& out, const UniformSequence& sequence) {
  Check check("fill_uniform");
  check.floats("out", out, out.shape());
  launch(fill_uniform_kernel, check.flat("out", out), sequence.seed, sequence.offset, sequence.bound,
         tile_elements(out.device(), /*per_thread=*/4));
}

}  // namespace weft::ops

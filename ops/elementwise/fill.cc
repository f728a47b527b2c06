#include "weft/ops/elementwise/fill.h"

#include "weft/ops/check.h"
#include "weft/ops/elementwise/blocks.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

void fill_kernel(const Out& out, const Scalar& value, const Shape& tile) {
  for (const Indices at : element_tiles(out, tile)) out.store(at, full(tile, value));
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

}  // namespace

void fill(const Tensor& out, float value) {
  Check("fill").present("out", out);
  for (const auto& [views, tile] : element_blocks({out})) launch(fill_kernel, views[0], value, tile);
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

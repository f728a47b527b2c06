#include "weft/ops/elementwise/dropout.h"

#include <cmath>

#include "weft/ops/check.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

void dropout_kernel(const In& x, const Scalar& rate, const In& seed, const Out& out, const RowTile& tile) {
  for (const auto [row, column] : tiles(x.size(0), tile.rows, x.size(1), tile.columns)) {
    const Tile place =
        (row + iota(tile.rows).column()).to(i64) * x.size(1) + column + iota(tile.columns).row();
    const Tile kept = random_uniform(seed.at({0}), place) >= rate;
    out.store({row, column}, where(kept, x.load({row, column}, tile.shape()) * (1.0F / (1.0F - rate)), 0));
  }
}

void advance_seed_kernel(const InOut& seed) {
  for (const Scalar only : grid(1).warps(1)) seed.store_at({only}, seed.at({only}) + 1);
}

}  // namespace

Tensor dropout(const Tensor& x, float rate, const Tensor& seed) {
  Check check("dropout");
  check.floats("x", x, {Check::kAny, Check::kAny});
  check.tensor("seed", seed, {1}, i64);
  check.within("rate", rate, 0, std::nextafter(1.0F, 0.0F));
  Tensor out = Tensor::empty_like(x);
  launch(dropout_kernel, x, rate, seed, out, row_tile(x.device(), x.size(1), /*per_thread=*/8));
  return out;
}

void advance_seed(const Tensor& seed) {
  Check("advance_seed").tensor("seed", seed, {1}, i64);
  launch(advance_seed_kernel, seed);
}

}  // namespace weft::ops

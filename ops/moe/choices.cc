#include "weft/ops/moe/choices.h"

#include "weft/ops/check.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

void spread_choices_kernel(const In& values, const In& ids, const Out& out, const RowTile& tile) {
  for (const auto [row, column] : tiles(out.size(0), tile.rows, out.size(1), tile.columns)) {
    Tile spread = zeros(tile.shape());
    for (const Scalar choice : range(ids.size(1))) {
      const Tile chosen = ids.load({row, choice}, {tile.rows, 1}, -1) == column + iota(tile.columns);
      spread += where(chosen, values.load({row, choice}, {tile.rows, 1}).to(f32), 0);
    }
    out.store({row, column}, spread);
  }
}

void pick_choices_kernel(const In& values, const In& ids, const Out& out, const RowTile& tile) {
  for (const auto [row, column] : tiles(ids.size(0), tile.rows, ids.size(1), tile.columns))
    out.store({row, column},
              values.at({(row + iota(tile.rows)).column(), ids.load({row, column}, tile.shape())}));
}

}  // namespace

void spread_choices(const Tensor& values, const Tensor& ids, const Tensor& out) {
  Check check("spread_choices");
  check.tensor("ids", ids, {Check::kAny, Check::kAny}, i32);
  check.floats("values", values, ids.shape());
  check.floats("out", out, {ids.size(0), Check::kAny});
  launch(spread_choices_kernel, values, ids, out, row_tile(out.device(), out.size(1), /*per_thread=*/8));
}

Tensor pick_choices(const Tensor& values, const Tensor& ids) {
  Check check("pick_choices");
  check.tensor("ids", ids, {Check::kAny, Check::kAny}, i32);
  check.floats("values", values, {ids.size(0), Check::kAny});
  Tensor out = Tensor::empty(ids.shape(), f32, ids.device());
  launch(pick_choices_kernel, values, ids, out, row_tile(ids.device(), ids.size(1), /*per_thread=*/2));
  return out;
}

}  // namespace weft::ops

#include "weft/ops/hybrid/hashed_experts.h"

#include "weft/ops/check.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

void hashed_experts_kernel(const In& table, const In& ids, const Out& out, const RowTile& tile) {
  for (const auto [token, slot] : tiles(out.size(0), tile.rows, out.size(1), tile.columns)) {
    // Cutting a number to 32 bits could make an expert of one that names none.
    out.store({token, slot},
              clamp(table.load({ids.load({token}, {tile.rows}), slot}, tile.shape()), -1, INT32_MAX));
  }
}

}  // namespace

Tensor hashed_experts(const Tensor& table, const Tensor& ids) {
  Check check("hashed_experts");
  check.tensor("table", table, {Check::kAny, Check::kAny}, i64);
  check.tensor("ids", ids, {Check::kAny}, i32);
  Tensor out = Tensor::empty({ids.size(0), table.size(1)}, i32, ids.device());
  launch(hashed_experts_kernel, table, ids, out, row_tile(ids.device(), table.size(1), /*per_thread=*/2));
  return out;
}

}  // namespace weft::ops

#include "weft/ops/embedding/embedding.h"

#include <algorithm>
#include <optional>

#include "weft/ops/check.h"
#include "weft/ops/elementwise/fill.h"
#include "weft/ops/sort/counting_sort.h"
#include "weft/ops/tuned_rows.h"

namespace weft::ops {
namespace {

using namespace dsl;

void gather_rows_kernel(const In& table, const In& ids, const Out& out, const RowTile& tile) {
  for (const auto [row, column] :
       tiles(out.size(0), tile.rows, out.size(1), tile.columns).warps(tile.warps)) {
    out.store({row, column}, table.load({ids.load({row}, {tile.rows}, -1), column}, tile.shape()));
  }
}

// Backward sorts the tokens by id, which gives each id one run. So that a frequent id is not left to
// one instance, the sorted tokens are cut into blocks: a first kernel sums the part of each block that
// continues an earlier run, its carry, and a second adds each run's head to its carries.
constexpr int64_t kBlock = 64;

/// Sums columns of `rows` over the places in `places`, from the first for as long as their key is `id`.
/// Place p stands for row sources[p], or for row p.
Tile sum_run(const In& keys, const Scalar& id, const Segment& places, const In& rows,
             const std::optional<In>& sources, const Scalar& column, const RowTile& tile) {
  const auto in_run = [&](const Tile& place) { return (place < places.end) & (keys.at({place}, -1) == id); };
  Tile total = zeros({1, tile.columns});
  Scalar next = places.begin;
  repeat_while([&] { return in_run(next); },
               [&] {
                 const Tile place = next + iota(tile.rows);
                 const Tile row = sources ? sources->at({place}) : place;
                 // A narrow total leaves registers for all rows to be in flight at once.
                 total += sum(rows.load({where(in_run(place), row, -1), column}, tile.shape()).to(f32), 0);
                 next += tile.rows;
               });
  return total;
}

void sum_carries_kernel(const In& dout, const In& ids, const In& tokens, const Out& carry_ids,
                        const Out& carries, const RowTile& tile) {
  for (const auto [block, column] :
       tiles(carries.size(0), 1, carries.size(1), tile.columns).warps(tile.warps)) {
    const Scalar first = block * kBlock;
    const Scalar id = ids.at({first});
    when(column == 0, [&] { carry_ids.store_at({block}, id); });
    when(id == ids.at({first - 1}, -1), [&] {
      carries.store({block, column}, sum_run(ids, id, {first, first + kBlock}, dout, tokens, column, tile));
    });
  }
}

void sum_runs_kernel(const In& dout, const In& ids, const In& tokens, const In& carry_ids, const In& carries,
                     const InOut& dtable, bool accumulate, const RowTile& tile) {
  for (const auto [place, column] : tiles(ids.size(0), 1, dout.size(1), tile.columns).warps(tile.warps)) {
    const Scalar id = ids.at({place});
    when(id != ids.at({place - 1}, -1), [&] {
      const Scalar next_block = place / kBlock + 1;
      const Tile head = sum_run(ids, id, {place, next_block * kBlock}, dout, tokens, column, tile);
      const Tile rest =
          sum_run(carry_ids, id, {next_block, carries.size(0)}, carries, std::nullopt, column, tile);
      deposit(dtable, {id, column}, head + rest, accumulate);
    });
  }
}

/// Most runs are one token long, so an instance is small. On a GPU it still loads several rows at once.
RowTile run_tile(Device device, int64_t width) {
  if (device.is_cuda()) return {.rows = 4, .columns = 256, .warps = 1};
  return {.rows = 1, .columns = std::min<int64_t>(next_power_of_two(width), 1024)};
}

}  // namespace

Tensor embedding(const Tensor& table, const Tensor& ids) {
  Check check("embedding");
  check.floats("table", table, {Check::kAny, Check::kAny});
  check.tensor("ids", ids, {Check::kAny}, i32);
  Tensor out = Tensor::empty({ids.size(0), table.size(1)}, table.dtype(), table.device());
  // Only as many rows of the table are read as `out` has.
  run_with_best_tile({"embedding", {out.size(1)}, {out.size(0)}, {out}, {out}},
                     row_tile(table.device(), table.size(1), /*per_thread=*/32),
                     [&](const RowTile& tile, const tune::Tensors& to) {
                       launch(gather_rows_kernel, table, ids, to[0], tile);
                     });
  return out;
}

void embedding_backward(const Tensor& dout, const Tensor& ids, const Destination& dtable) {
  if (!dtable.wanted()) return;
  Check check("embedding_backward");
  check.tensor("ids", ids, {Check::kAny}, i32);
  check.floats("dout", dout, {ids.size(0), Check::kAny});
  const int64_t width = dout.size(1);
  check.floats("dtable", dtable.tensor, {Check::kAny, width});

  if (!dtable.accumulate) fill(dtable.tensor, 0);
  // Ids outside the table become the one just past it, whose row is dropped.
  const SortedKeys sorted = sort_keys(ids, dtable.tensor.size(0));
  const Device device = dout.device();
  const int64_t blocks = ceil_div(ids.size(0), kBlock);
  const Tensor carry_ids = Tensor::empty({blocks}, i32, device);
  const Tensor carries = Tensor::empty({blocks, width}, f32, device);
  const RowTile tile = run_tile(device, width);
  // Carries are few and long, so a GPU gives each many warps.
  launch(sum_carries_kernel, dout, sorted.keys, sorted.sources, carry_ids, carries,
         device.is_cuda() ? RowTile{.rows = 32, .columns = 256, .warps = 8} : tile);
  launch(sum_runs_kernel, dout, sorted.keys, sorted.sources, carry_ids, carries, dtable.tensor,
         dtable.accumulate, tile);
}

}  // namespace weft::ops

#include "weft/ops/moe/balance.h"

#include <algorithm>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/moe/router_math.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// Sums each expert's probabilities and choices over one share of one batch row, into [B, shares, E].
void tally_kernel(const In& logits, const In& ids, const In& boundaries, const Out& masses, const Out& loads,
                  const RowTile& tile) {
  const Scalar shares = masses.size(1);
  for (const auto [row, share] : grid(masses.size(0), shares).warps(tile.warps)) {
    const Segment tokens{boundaries.at({row}), boundaries.at({row + 1})};
    const In row_logits = logits.slice(tokens);
    Tile mass = zeros(tile.shape());
    Tile load = zeros(tile.shape());
    Share{share, shares, row_logits.size(0), tile.rows}.for_each(
        /*load_ahead=*/false, [&](const Scalar& token) {
          mass += where(row_logits.inside({token, 0}, tile.shape()),
                        router_probabilities(row_logits, token, tile), 0);
          for (const Scalar slot : range(ids.size(1)))
            load += is_chosen(ids.slice(tokens), token, slot, tile).to(f32);
        });
    masses[row].store({share, 0}, sum(mass, 0));
    loads[row].store({share, 0}, sum(load, 0));
  }
}

void balance_kernel(const In& masses, const In& loads, const Out& slopes, const Out& row_losses,
                    const RowTile& tile) {
  for (const Scalar row : grid(masses.size(0)).warps(tile.warps)) {
    Tile mass = zeros(tile.shape());
    Tile load = zeros(tile.shape());
    for (const Scalar share : range(0, masses.size(1), tile.rows)) {
      mass += masses[row].load({share, 0}, tile.shape());
      load += loads[row].load({share, 0}, tile.shape());
    }
    const Tile choices = sum(load, 0);
    const Tile slope = choices * (masses.size(2).to(f32) / maximum(sum(choices), 1));
    slopes.store({row, 0}, slope);
    row_losses.store_at({row}, sum(slope * sum(mass, 0)));
  }
}

}  // namespace

Balance balance_loss(const Tensor& logits, const Tensor& ids, const Tensor& boundaries) {
  Check check("balance_loss");
  check.floats("logits", logits, {Check::kAny, Check::kAny});
  check.tensor("ids", ids, {logits.size(0), Check::kAny}, i32);
  check.tensor("boundaries", boundaries, {Check::kAny}, i32);
  const int64_t rows = boundaries.size(0) - 1;
  if (rows < 0)
    throw ShapeError(check.message("boundaries is empty, needs one more element than there are rows"));

  const Device device = logits.device();
  const int64_t experts = logits.size(1);
  const RowTile tile = router_tile(logits);
  const int64_t instances = share_count(device, ceil_div(logits.size(0), tile.rows));
  const Shape tallies{rows, std::max<int64_t>(instances / std::max<int64_t>(rows, 1), 1), experts};
  const Tensor masses = Tensor::empty(tallies, f32, device);
  const Tensor loads = Tensor::empty(tallies, f32, device);
  const Tensor row_losses = Tensor::empty({rows}, f32, device);
  Balance balance{Tensor::empty({}, f32, device), Tensor::empty({rows, experts}, f32, device), boundaries};
  launch(tally_kernel, logits, ids, boundaries, masses, loads, tile);
  launch(balance_kernel, masses, loads, balance.slopes, row_losses, tile);
  sum_leading(row_losses, {balance.loss_sum});
  return balance;
}

}  // namespace weft::ops

#include "weft/ops/moe/balance.h"

#include <algorithm>
#include <optional>

#include "weft/ops/elementwise/sum.h"
#include "weft/ops/moe/router_math.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// The tokens that lie in some row.
Segment counted_tokens(const In& boundaries) {
  return {boundaries.at({0}), boundaries.at({boundaries.size(0) - 1})};
}

/// i32: how often each of the tokens from `token` chose each expert.
Tile count_choices(const In& ids, const Scalar& token, const Scalar& experts, const RowTile& tile) {
  Tile counts = zeros(tile.shape(), i32);
  for (const Scalar slot : range(ids.size(1)))
    counts += chosen_expert(ids, token, slot, experts, tile) == iota(tile.columns);
  return counts;
}

/// Sums each expert's probabilities and choices over one share of one sequence, into [B, shares, E].
void tally_kernel(const In& logits, const In& ids, const In& boundaries, const Out& masses, const Out& loads,
                  RouterScore score, const RowTile& tile) {
  const Scalar shares = masses.size(1);
  for (const auto [row, share] : grid(masses.size(0), shares).warps(tile.warps)) {
    const Segment tokens{boundaries.at({row}), boundaries.at({row + 1})};
    const In row_logits = logits.slice(tokens);
    Tile mass = zeros(tile.shape());
    Tile load = zeros(tile.shape(), i32);
    Share{share, shares, row_logits.size(0), tile.rows}.for_each(
        /*load_ahead=*/false, [&](const Scalar& token) {
          Tile p = router_scores(load_logits(row_logits, token, tile), score);
          if (score != RouterScore::softmax) p /= score_total(p, score);
          mass += where(row_logits.inside({token, 0}, tile.shape()), p, 0);
          load += count_choices(ids.slice(tokens), token, logits.size(1), tile);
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

void z_loss_kernel(const In& logits, const In& boundaries, const Out& partials, const RowTile& tile) {
  for (const Scalar share : grid(partials.size(0)).warps(tile.warps)) {
    const In counted = logits.slice(counted_tokens(boundaries));
    Tile squares = zeros({tile.rows, 1});
    Share{share, partials.size(0), counted.size(0), tile.rows}.for_each(
        /*load_ahead=*/false, [&](const Scalar& token) {
          const Tile total = log_sum_exp(load_logits(counted, token, tile));
          squares += where(counted.inside({token, 0}, {tile.rows, 1}), total * total, 0);
        });
    partials.store_at({share}, sum(squares));
  }
}

/// Integer sums do not depend on their order, so atomics keep reruns identical.
void add_loads_kernel(const In& ids, const In& boundaries, const Out& loads, const Scalar& shares,
                      const RowTile& tile) {
  for (const Scalar share : grid(shares).warps(tile.warps)) {
    const In counted = ids.slice(counted_tokens(boundaries));
    Tile load = zeros(tile.shape(), i32);
    Share{share, shares, counted.size(0), tile.rows}.for_each(
        /*load_ahead=*/false,
        [&](const Scalar& token) { load += count_choices(counted, token, loads.size(0), tile); });
    loads.atomic_add({0}, sum(load, 0).reshape({tile.columns}).to(i64));
  }
}

void selection_bias_kernel(const In& loads, const std::optional<In>& skip, const InOut& bias,
                           const Scalar& rate, int64_t width) {
  const Scalar step = skip ? Scalar(where(skip->at({0}) == 0, rate, 0)) : rate;
  for ([[maybe_unused]] const Scalar only : grid(1)) {
    const Tile load = loads.load({0}, {width});
    // E times (mean load - load), which is exact.
    const Tile shortfall = sum(load) - load * loads.size(0);
    bias.store({0}, bias.load({0}, {width}) + where(shortfall > 0, step, where(shortfall < 0, -step, 0)));
  }
}

int64_t token_shares(const Tensor& by_token, const RowTile& tile) {
  return share_count(by_token.device(), ceil_div(by_token.size(0), tile.rows));
}

}  // namespace

Balance balance_loss(const Tensor& logits, const Tensor& ids, const Tensor& boundaries, RouterScore score) {
  Check check("balance_loss");
  check.floats("logits", logits, {Check::kAny, Check::kAny});
  check.tensor("ids", ids, {logits.size(0), Check::kAny}, i32);
  const int64_t rows = check_boundaries(check, boundaries);

  const Device device = logits.device();
  const int64_t experts = logits.size(1);
  const RowTile tile = router_tile(device, experts);
  const Shape tallies{rows, std::max<int64_t>(token_shares(logits, tile) / std::max<int64_t>(rows, 1), 1),
                      experts};
  const Tensor masses = Tensor::empty(tallies, f32, device);
  const Tensor loads = Tensor::empty(tallies, f32, device);
  const Tensor row_losses = Tensor::empty({rows}, f32, device);
  Balance balance{Tensor::empty({}, f32, device), Tensor::empty({rows, experts}, f32, device)};
  launch(tally_kernel, logits, ids, boundaries, masses, loads, score, tile);
  launch(balance_kernel, masses, loads, balance.slopes, row_losses, tile);
  sum_leading(row_losses, {balance.loss_sum});
  return balance;
}

Tensor router_z_loss(const Tensor& logits, const Tensor& boundaries) {
  Check check("router_z_loss");
  check.floats("logits", logits, {Check::kAny, Check::kAny});
  check_boundaries(check, boundaries);

  const RowTile tile = router_tile(logits.device(), logits.size(1));
  const Tensor partials = Tensor::empty({token_shares(logits, tile)}, f32, logits.device());
  Tensor loss_sum = Tensor::empty({}, f32, logits.device());
  launch(z_loss_kernel, logits, boundaries, partials, tile);
  sum_leading(partials, {loss_sum});
  return loss_sum;
}

void add_expert_loads(const Tensor& ids, const Tensor& boundaries, const Tensor& loads) {
  Check check("add_expert_loads");
  check.tensor("ids", ids, {Check::kAny, Check::kAny}, i32);
  check_boundaries(check, boundaries);
  check.tensor("loads", loads, {Check::kAny}, i64);
  const RowTile tile = router_tile(ids.device(), loads.size(0));
  launch(add_loads_kernel, ids, boundaries, loads, token_shares(ids, tile), tile);
}

void update_selection_bias(const Tensor& bias, const Tensor& loads, float rate, const Tensor& skip) {
  Check check("update_selection_bias");
  check.tensor("bias", bias, {Check::kAny}, f32);
  check.tensor("loads", loads, bias.shape(), i64);
  check.within("rate", rate, 0, 1);
  launch(selection_bias_kernel, loads, skip.defined() ? check.number("skip", skip) : Tensor(), bias, rate,
         next_power_of_two(bias.size(0)));
}

}  // namespace weft::ops

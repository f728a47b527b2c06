#include "weft/ops/moe/router_weights.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <initializer_list>
#include <limits>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/ops/moe/router_math.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

void selected_weights_kernel(const In& logits, const In& ids, const Out& weights, int64_t slots,
                             const Weighting& weighting, const RowTile& tile) {
  for (const Scalar token : tiles(logits.size(0), tile.rows).warps(tile.warps)) {
    const Tile p = router_scores(load_logits(logits, token, tile), weighting.score);
    Tile chosen = zeros({tile.rows, slots});
    Tile lowest_id = zeros({tile.rows, 1}, i32);
    for (const Scalar slot : range(ids.size(1))) {
      const Tile id = chosen_expert(ids, token, slot, logits.size(1), tile);
      chosen = where(iota(slots) == slot, sum(where(iota(tile.columns) == id, p, 0), 1), chosen);
      lowest_id = minimum(lowest_id, id);
    }
    if (weighting.renormalize) chosen /= score_total(chosen, weighting.score);
    weights.store({token, 0}, where(lowest_id < 0, kNan, chosen * weighting.scale));
  }
}

/// The sequence of each of `count` tokens from `token`: one less than the boundaries at or before it.
Tile batch_rows(const In& boundaries, const Scalar& token, int64_t count) {
  const Tile tokens = token + iota(count);
  Tile rows = full({count}, -1, i32);
  for (const Scalar i : range(boundaries.size(0))) rows += (boundaries.at({i}) <= tokens).to(i32);
  return rows;
}

/// The gradient of scores `p` from that of p / Σ p, where the sum takes each expert `counts` times.
Tile through_normalizing(const Tile& p, const Tile& counts, const Tile& gradient, RouterScore score) {
  const Tile inverse_sum = reciprocal(score_total(p * counts, score));
  return (gradient - counts * sum(p * gradient, 1) * inverse_sum) * inverse_sum;
}

void selected_backward_kernel(const In& dweights, const In& logits, const In& ids,
                              const std::optional<In>& boundaries, const std::optional<In>& slopes,
                              const std::optional<In>& balance_scale, const std::optional<In>& z_scale,
                              const Out& dlogits, const Weighting& weighting, const RowTile& tile) {
  for (const Scalar token : tiles(logits.size(0), tile.rows).warps(tile.warps)) {
    const Tile z = load_logits(logits, token, tile);
    const Tile p = router_scores(z, weighting.score);
    Tile dp = zeros(tile.shape());
    Tile picks = zeros(tile.shape());
    Tile lowest_id = zeros({tile.rows, 1}, i32);
    for (const Scalar slot : range(ids.size(1))) {
      const Tile id = chosen_expert(ids, token, slot, logits.size(1), tile);
      dp += where(iota(tile.columns) == id, dweights.load({token, slot}, {tile.rows, 1}), 0);
      picks += (iota(tile.columns) == id).to(f32);
      lowest_id = minimum(lowest_id, id);
    }
    if (weighting.renormalize) dp = through_normalizing(p, picks, dp, weighting.score);
    dp *= weighting.scale;

    Tile from_z_loss = zeros(tile.shape());
    if (boundaries) {
      const Tile row = batch_rows(*boundaries, token, tile.rows);
      const Tile counted = ((row >= 0) & (row < boundaries->size(0) - 1)).column();
      if (slopes && balance_scale) {
        const Tile slope = balance_scale->at({0}) * slopes->load({row, 0}, tile.shape());
        // A softmax sums to 1 already.
        dp += weighting.score == RouterScore::softmax
                  ? slope
                  : where(counted, through_normalizing(p, 1.0F, slope, weighting.score), 0);
      }
      if (z_scale) {
        const Tile total = log_sum_exp(z);
        from_z_loss = where(counted, 2 * z_scale->at({0}) * total * exp(z - total), 0);
      }
    }
    dlogits.store({token, 0},
                  where(lowest_id < 0, kNan, logit_gradient(z, p, dp, weighting.score) + from_z_loss));
  }
}

void check_selection(Check& check, const Tensor& logits, const Tensor& ids, const Weighting& weighting) {
  check.floats("logits", logits, {Check::kAny, Check::kAny});
  check.shape("ids", ids, {logits.size(0), Check::kAny});
  if (ids.dtype() != i32 && ids.dtype() != u32 && ids.dtype() != i64)
    throw DTypeError(check.message("ids is " + to_string(ids.dtype()) + ", needs i32, u32 or i64"));
  const int64_t most = std::min(logits.size(1), kMaxSelected);
  if (ids.size(1) < 1 || ids.size(1) > most) {
    throw ShapeError(check.message(
        absl::StrCat("ids has ", ids.size(1), " choices for each token, needs from 1 to ", most)));
  }
  check_weight_scale(check, weighting.scale);
}

/// Checks the caller's tensor, or makes one if there is none.
Tensor output(Check& check, const std::optional<Tensor>& given, const Shape& shape, DType dtype,
              std::initializer_list<Tensor> inputs) {
  if (!given) return Tensor::empty(shape, dtype, inputs.begin()->device());
  check.tensor("out", *given, shape, dtype);
  if (std::ranges::any_of(inputs, [&](const Tensor& input) { return given->overlaps(input); }))
    throw ValueError(check.message("out overlaps an input"));
  return *given;
}

/// Only what is in use, with each scale as [1].
RouterLossGradient check_losses(Check& check, const RouterLossGradient& losses, int64_t experts) {
  if (!losses.balance_scale.defined() && !losses.z_scale.defined()) return {};
  const int64_t rows = check_boundaries(check, losses.boundaries);
  RouterLossGradient used{.boundaries = losses.boundaries};
  if (losses.balance_scale.defined()) {
    check.tensor("balance_slopes", losses.balance_slopes, {rows, experts}, f32);
    used.balance_slopes = losses.balance_slopes;
    used.balance_scale = check.number("balance_scale", losses.balance_scale);
  }
  if (losses.z_scale.defined()) used.z_scale = check.number("z_scale", losses.z_scale);
  return used;
}

Tensor forward(Check check, const Tensor& logits, const Tensor& ids, const Weighting& weighting,
               const std::optional<Tensor>& into) {
  check_selection(check, logits, ids, weighting);
  Tensor out = output(check, into, ids.shape(), f32, {logits, ids});
  launch(selected_weights_kernel, logits, ids, out, next_power_of_two(ids.size(1)), weighting,
         router_tile(logits.device(), logits.size(1)));
  return out;
}

Tensor backward(Check check, const Tensor& dweights, const Tensor& logits, const Tensor& ids,
                const Weighting& weighting, const RouterLossGradient& losses,
                const std::optional<Tensor>& into) {
  check_selection(check, logits, ids, weighting);
  check.tensor("dweights", dweights, ids.shape(), f32);
  const RouterLossGradient used = check_losses(check, losses, logits.size(1));
  Tensor out = output(check, into, logits.shape(), logits.dtype(), {dweights, logits, ids});
  launch(selected_backward_kernel, dweights, logits, ids, used.boundaries, used.balance_slopes,
         used.balance_scale, used.z_scale, out, weighting, router_tile(logits.device(), logits.size(1)));
  return out;
}

}  // namespace

Tensor selected_router_weights(const Tensor& logits, const Tensor& ids, const Weighting& weighting) {
  return forward(Check("selected_router_weights"), logits, ids, weighting, std::nullopt);
}

void selected_router_weights_into(const Tensor& logits, const Tensor& ids, const Weighting& weighting,
                                  const Tensor& out) {
  forward(Check("selected_router_weights_into"), logits, ids, weighting, out);
}

Tensor selected_router_backward(const Tensor& dweights, const Tensor& logits, const Tensor& ids,
                                const Weighting& weighting, const RouterLossGradient& losses) {
  return backward(Check("selected_router_backward"), dweights, logits, ids, weighting, losses, std::nullopt);
}

void selected_router_backward_into(const Tensor& dweights, const Tensor& logits, const Tensor& ids,
                                   const Weighting& weighting, const Tensor& out,
                                   const RouterLossGradient& losses) {
  backward(Check("selected_router_backward_into"), dweights, logits, ids, weighting, losses, out);
}

}  // namespace weft::ops

#include "weft/ops/moe/route.h"

#include <absl/strings/str_cat.h>

#include <limits>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/moe/router_math.h"

namespace weft::ops {
namespace {

using namespace dsl;

void route_kernel(const In& logits, const Out& ids, const Out& weights, int64_t top_k, bool renormalize,
                  const RowTile& tile) {
  // Keys beside the probabilities: NaNs tie with each other, so their row takes the first experts.
  constexpr float kNanKey = 2;
  constexpr float kTakenKey = -1;
  const Shape slots{tile.rows, next_power_of_two(top_k)};
  for (const Scalar token : tiles(logits.size(0), tile.rows).warps(tile.warps)) {
    const Tile expert = iota(tile.columns);
    const Tile p = router_probabilities(logits, token, tile);
    Tile keys = where(expert < logits.size(1), where(is_nan(p), kNanKey, p), kTakenKey);
    Tile best_ids = zeros(slots, i32);
    Tile best_keys = zeros(slots);
    for (const Scalar slot : range(top_k)) {
      const Tile key = max(keys, 1);
      const Tile id = min(where(keys == key, expert, tile.columns), 1);
      keys = where(expert == id, kTakenKey, keys);
      best_ids = where(iota(slots[1]) == slot, id, best_ids);
      best_keys = where(iota(slots[1]) == slot, key, best_keys);
    }
    const Tile chosen = where(best_keys == kNanKey, std::numeric_limits<float>::quiet_NaN(), best_keys);
    ids.store({token, 0}, best_ids);
    weights.store({token, 0}, renormalize ? chosen / sum(chosen, 1) : chosen);
  }
}

/// The batch row of each of `count` tokens from `token`: one less than the boundaries at or before it.
Tile batch_rows(const In& boundaries, const Scalar& token, int64_t count) {
  const Tile tokens = token + iota(count);
  Tile rows = full({count}, -1, i32);
  for (const Scalar i : range(boundaries.size(0))) rows += (boundaries.at({i}) <= tokens).to(i32);
  return rows;
}

void route_backward_kernel(const In& dweights, const In& logits, const In& ids,
                           const std::optional<In>& slopes, const std::optional<In>& boundaries,
                           const std::optional<In>& scale, const Out& dlogits, bool renormalize,
                           const RowTile& tile) {
  for (const Scalar token : tiles(logits.size(0), tile.rows).warps(tile.warps)) {
    const Tile p = router_probabilities(logits, token, tile);
    Tile dp = zeros(tile.shape());
    Tile picks = zeros(tile.shape());
    for (const Scalar slot : range(ids.size(1))) {
      const Tile chosen = is_chosen(ids, token, slot, tile);
      dp += where(chosen, dweights.load({token, slot}, {tile.rows, 1}), 0);
      picks += chosen.to(f32);
    }
    if (renormalize) {
      const Tile inverse_sum = reciprocal(sum(p * picks, 1));
      dp = (dp - picks * sum(p * dp, 1) * inverse_sum) * inverse_sum;
    }
    if (slopes && boundaries && scale) {
      dp += scale->at({0}) * slopes->load({batch_rows(*boundaries, token, tile.rows), 0}, tile.shape());
    }
    dlogits.store({token, 0}, p * (dp - sum(p * dp, 1)));
  }
}

void check_logits(Check& check, const Tensor& logits, const RouteOptions& options) {
  check.floats("logits", logits, {Check::kAny, Check::kAny});
  if (options.top_k < 1 || options.top_k > logits.size(1)) {
    throw ValueError(check.message(absl::StrCat("top_k is ", options.top_k, ", needs to be from 1 to the ",
                                                logits.size(1), " experts")));
  }
}

}  // namespace

Routing route(const Tensor& logits, const RouteOptions& options) {
  Check check("route");
  check_logits(check, logits, options);
  const Shape shape{logits.size(0), options.top_k};
  Routing routing{Tensor::empty(shape, i32, logits.device()), Tensor::empty(shape, f32, logits.device())};
  launch(route_kernel, logits, routing.ids, routing.weights, options.top_k, options.renormalize,
         router_tile(logits));
  return routing;
}

Tensor route_backward(const Tensor& dweights, const Tensor& logits, const Tensor& ids,
                      const RouteOptions& options, const BalanceGradient& balance) {
  Check check("route_backward");
  check_logits(check, logits, options);
  check.tensor("ids", ids, {logits.size(0), options.top_k}, i32);
  check.tensor("dweights", dweights, ids.shape(), f32);
  BalanceGradient used;
  if (balance.scale.defined()) {
    used = {balance.balance, check.number("scale", balance.scale)};
    check.tensor("slopes", used.balance.slopes, {Check::kAny, logits.size(1)}, f32);
    check.tensor("boundaries", used.balance.boundaries, {used.balance.slopes.size(0) + 1}, i32);
  }
  Tensor dlogits = Tensor::empty(logits.shape(), logits.dtype(), logits.device());
  launch(route_backward_kernel, dweights, logits, ids, used.balance.slopes, used.balance.boundaries,
         used.scale, dlogits, options.renormalize, router_tile(logits));
  return dlogits;
}

}  // namespace weft::ops

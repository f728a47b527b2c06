#include "weft/ops/moe/route.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/ops/moe/limits.h"
#include "weft/ops/moe/router_math.h"

namespace weft::ops {
namespace {

using namespace dsl;

// Experts are chosen by integer keys that are ordered as their scores are. All NaNs get the highest key, and
// so tie with each other. No number's key is as low as kExcluded.
constexpr int32_t kExcluded = INT32_MIN;

Tile mirror_negatives(const Tile& bits) { return where(bits < 0, bits ^ INT32_MAX, bits); }
Tile key_of(const Tile& x) {
  return where(is_nan(x), INT32_MAX, where(x == 0, 0, mirror_negatives(x.bitcast(i32))));
}
Tile value_of(const Tile& key) { return mirror_negatives(key).bitcast(f32); }

/// Each is [rows,1].
struct Best {
  Tile key;
  Tile name;
};

/// Finds each row's highest key, of the lowest name on a tie, and excludes all keys of that name.
Best take_best(Tile& keys, const Tile& names) {
  const Tile key = max(keys, 1);
  const Tile name = min(where(keys == key, names, INT32_MAX), 1);
  keys = where(names == name, kExcluded, keys);
  return {key, name};
}

/// Which experts lie in each token's best groups.
Tile in_best_groups(const Tile& keys, const Scalar& experts, const ExpertGroups& groups) {
  const Tile expert = iota(keys.extent(1));
  const Tile group = expert / (experts / groups.count).to(i32);
  Tile group_keys = full(keys.shape(), kExcluded, i32);
  for (const Scalar g : range(groups.count)) {
    Tile members = where(group == g, keys, kExcluded);
    Tile key = take_best(members, expert).key;
    if (groups.top_two) key = key_of(value_of(key) + value_of(max(members, 1)));
    group_keys = where(group == g, key, group_keys);
  }
  for ([[maybe_unused]] const Scalar turn : range(groups.selected)) take_best(group_keys, group);
  return group_keys == kExcluded;
}

void route_kernel(const In& logits, const std::optional<In>& bias, const Out& ids, const Out& weights,
                  const RouteOptions& options, const RowTile& tile) {
  const Shape slots{tile.rows, next_power_of_two(options.top_k)};
  for (const Scalar token : tiles(logits.size(0), tile.rows).warps(tile.warps)) {
    const Tile expert = iota(tile.columns);
    const Tile p = router_scores(load_logits(logits, token, tile), options.score);
    Tile keys =
        where(expert < logits.size(1), key_of(bias ? p + bias->load({0}, {tile.columns}) : p), kExcluded);
    if (options.groups.selected < options.groups.count)
      keys = where(in_best_groups(keys, logits.size(1), options.groups), keys, kExcluded);

    Tile best_ids = zeros(slots, i32);
    Tile chosen = zeros(slots);
    for (const Scalar slot : range(options.top_k)) {
      const auto [key, id] = take_best(keys, expert);
      best_ids = where(iota(slots[1]) == slot, id, best_ids);
      chosen =
          where(iota(slots[1]) == slot, bias ? sum(where(expert == id, p, 0), 1) : value_of(key), chosen);
    }
    ids.store({token, 0}, best_ids);
    weights.store({token, 0}, (options.renormalize ? chosen / score_total(chosen, options.score) : chosen) *
                                  options.scale);
  }
}

void check_groups(const Check& check, const RouteOptions& options, int64_t experts) {
  const auto& [count, selected, top_two] = options.groups;
  const auto within = [&](std::string_view name, int64_t value, int64_t highest) {
    check.within(name, static_cast<double>(value), 1, static_cast<double>(highest));
  };
  within("the number of experts", experts, kMaxRoutedExperts);
  within("groups.count", count, kMaxExpertGroups);
  if (experts % count != 0) {
    throw ValueError(check.message(
        absl::StrCat("groups.count is ", count, ", needs to divide the ", experts, " experts")));
  }
  within("groups.selected", selected, count);
  within("top_k", options.top_k, std::min(kMaxSelected, selected * (experts / count)));
  if (top_two && experts / count < 2)
    throw ValueError(check.message("groups.top_two is set, but each group has only one expert"));
}

/// The weights have the logits' dtype, unless they are for training.
Routing choose(std::string_view op, const Tensor& logits, const Tensor& bias, const RouteOptions& options,
               bool training) {
  Check check(op);
  check.floats("logits", logits, {Check::kAny, Check::kAny});
  const int64_t experts = logits.size(1);
  if (bias.defined()) check.tensor("bias", bias, {experts}, f32);
  if (options.top_k < 1 || options.top_k > experts) {
    throw ValueError(check.message(
        absl::StrCat("top_k is ", options.top_k, ", needs to be from 1 to the ", experts, " experts")));
  }
  if (options.score == RouterScore::sigmoid || options.groups != ExpertGroups())
    check_groups(check, options, experts);
  check_weight_scale(check, options.scale);

  const Shape shape{logits.size(0), options.top_k};
  const Device device = logits.device();
  Routing routing{Tensor::empty(shape, i32, device),
                  Tensor::empty(shape, training ? f32 : logits.dtype(), device)};
  launch(route_kernel, logits, bias, routing.ids, routing.weights, options, router_tile(device, experts));
  return routing;
}

}  // namespace

Routing route(const Tensor& logits, const RouteOptions& options, const Tensor& bias) {
  return choose("route", logits, bias, options, /*training=*/false);
}

Routing route_sigmoid_grouped(const Tensor& logits, const Tensor& bias, const RouteOptions& options) {
  RouteOptions by_sigmoid = options;
  by_sigmoid.score = RouterScore::sigmoid;
  return choose("route_sigmoid_grouped", logits, bias, by_sigmoid, /*training=*/false);
}

Routing into_training(const Routing& routing, const Tensor& logits, const Weighting& weighting) {
  return {routing.ids, selected_router_weights(logits, routing.ids, weighting)};
}

Routing route_for_training(const Tensor& logits, const RouteOptions& options, const Tensor& bias) {
  return choose("route_for_training", logits, bias, options, /*training=*/true);
}

}  // namespace weft::ops

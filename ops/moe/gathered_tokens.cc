#include "weft/ops/moe/gathered_tokens.h"

#include <algorithm>

#include "weft/ops/sort/counting_sort.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr int64_t kPackedTokens = 64;

void pack_choices_kernel(const In& ids, const In& weights, const Out& packed, const Scalar& experts,
                         const Scalar& first_owned, int64_t width) {
  for (const Scalar token : tiles(packed.size(0), kPackedTokens)) {
    const Tile chosen = ids.load({token, 0}, {kPackedTokens, width}, -1);
    packed.select(1, 0).store({token, 0}, where(chosen < 0, -1, (chosen - first_owned + experts) % experts));
    packed.select(1, 1).store({token, 0}, weights.load({token, 0}, {kPackedTokens, width}).bitcast(i32));
  }
}

void unpack_choices_kernel(const In& packed, const Out& ids, const Out& weights, const Scalar& experts,
                           int64_t width) {
  for (const auto [rank, token] : tiles(packed.size(0), 1, packed.size(1), kPackedTokens)) {
    const auto part = [&, own = packed[rank], first = token](int i) {
      return own.select(1, i).load({first, 0}, {kPackedTokens, width});
    };
    ids[rank].store({token, 0},
                    where(part(0) < 0, -1, (part(0) + rank * (experts / packed.size(0))) % experts));
    weights[rank].store({token, 0}, part(1).bitcast(f32));
  }
}

/// The choices of other experts sort last, so they mark the rows that are left over.
void place_owned_choices_kernel(const In& ids, const In& starts, const Out& token_rows,
                                const Out& row_choices, const Out& row_tokens, const Out& row_experts,
                                const Scalar& top_k, const Digit& expert) {
  for (const Scalar first : tiles(ids.size(0), kSortBlock)) {
    const Tile rows = sorted_places(ids, starts, first, expert);
    const Tile experts = expert.of(ids.load({first}, {kSortBlock}));
    const Tile choices = first + iota(kSortBlock);
    const Tile is_owned = experts < expert.last_key;
    token_rows.store({first}, where(is_owned & (rows < row_choices.size(0)), rows, -1));
    row_choices.store_at({rows}, where(is_owned, choices, -1));
    row_tokens.store_at({rows}, where(is_owned, choices / top_k, -1));
    row_experts.store_at({rows}, where(is_owned, experts, -1));
  }
}

void limit_offsets_kernel(const In& offsets, const Scalar& capacity, const Out& limited,
                          const InOut& overflow) {
  constexpr int64_t kOffsets = 128;
  for ([[maybe_unused]] const Scalar only : grid(1).warps(1)) {
    for (const Scalar first : range(0, limited.size(0), kOffsets))
      limited.store({first}, minimum(offsets.load({first}, {kOffsets}), capacity));
    const Scalar rows = offsets.at({limited.size(0) - 1});
    when(rows > capacity,
         [&] { overflow.store_at({0}, maximum(overflow.at({0}), rows.to(f32) / capacity.to(f32))); });
  }
}

}  // namespace

Tensor pack_choices(const Routing& routing, int64_t tokens, int64_t experts, int64_t first_owned) {
  const int64_t top_k = routing.ids.size(1);
  const Tensor packed = Tensor::empty({tokens, 2, top_k}, i32, routing.ids.device());
  launch(pack_choices_kernel, routing.ids, routing.weights, packed, experts, first_owned,
         next_power_of_two(top_k));
  return packed.reshape({tokens, 2 * top_k});
}

Routing unpack_choices(const Tensor& packed, int64_t experts) {
  const int64_t top_k = packed.size(2) / 2;
  const Shape by_rank{packed.size(0), packed.size(1), top_k};
  const Shape joined{packed.size(0) * packed.size(1), top_k};
  Routing routing{Tensor::empty(joined, i32, packed.device()), Tensor::empty(joined, f32, packed.device())};
  launch(unpack_choices_kernel, packed.reshape({by_rank[0], by_rank[1], 2, top_k}),
         routing.ids.reshape(by_rank), routing.weights.reshape(by_rank), experts, next_power_of_two(top_k));
  return routing;
}

DispatchPlan plan_owned_dispatch(const Tensor& ids, ExpertRange owned, int64_t capacity,
                                 const Tensor& overflow) {
  const Tensor choices = ids.reshape({ids.elements()});
  const int64_t rows = std::min(capacity, ids.elements());
  const Digit expert{.last_key = owned.count, .first_key = owned.begin};
  const DigitCounts counts = count_digits(choices, expert);
  const auto indices = [&](const Shape& shape) { return Tensor::empty(shape, i32, ids.device()); };
  DispatchPlan plan{RowGroups(indices({owned.count + 1}), rows), indices(ids.shape()), indices({rows}),
                    indices({rows}), indices({rows})};
  launch(limit_offsets_kernel, counts.offsets, rows, plan.groups.offsets(), overflow);
  launch(place_owned_choices_kernel, choices, counts.starts, plan.token_rows.reshape(choices.shape()),
         plan.row_choices, plan.row_tokens, plan.row_experts, ids.size(1), expert);
  return plan;
}

}  // namespace weft::ops

#include "weft/ops/moe/dispatch_plan.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/moe/gathered_tokens.h"
#include "weft/ops/sort/counting_sort.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// Up to this many choices, as in generation, one launch that compares all pairs beats a counting sort's
/// three.
constexpr int64_t kFewChoices = 512;

/// Gives the rows of the block of choices at `first`, and stores the offsets of as many experts.
Tile rows_by_comparison(const In& ids, const Out& offsets, const Scalar& first, const Digit& expert) {
  constexpr int64_t kCompared = 128;
  const Tile numbers = (first + iota(kSortBlock)).column();
  const Tile own = expert.of(ids.load({first}, {kSortBlock})).column();
  Tile rows = zeros({kSortBlock, 1}, i32);
  Tile begins = zeros({kSortBlock, 1}, i32);
  for (const Scalar other : range(0, ids.size(0), kCompared)) {
    const Tile theirs =
        where(ids.inside({other}, {kCompared}), expert.of(ids.load({other}, {kCompared})), INT32_MAX).row();
    rows += sum((theirs < own + (other + iota(kCompared) < numbers).to(i32)).to(i32), 1);
    begins += sum((theirs < numbers).to(i32), 1);
  }
  offsets.store({first}, begins.reshape({kSortBlock}));
  return where(numbers < ids.size(0), rows, -1).reshape({kSortBlock});
}

/// It takes the counting sort's `starts`, or else writes the `offsets` itself. With `has_gaps` the last key
/// stands for other ranks' experts. Their choices sort last, so they mark the rows that are left over.
void place_choices_kernel(const In& ids, const std::optional<In>& starts, const std::optional<Out>& offsets,
                          const Out& token_rows, const Out& row_choices, const Out& row_tokens,
                          const Out& row_experts, const Scalar& top_k, const Digit& expert, bool has_gaps) {
  const Scalar count = offsets ? maximum(ids.size(0), offsets->size(0)) : ids.size(0);
  for (const Scalar first : tiles(count, kSortBlock).warps(starts ? 4 : 16)) {
    const Tile rows = starts ? sorted_places(ids, *starts, first, expert)
                             : rows_by_comparison(ids, offsets.value(), first, expert);
    const Tile choices = first + iota(kSortBlock);
    const Tile experts = expert.of(ids.load({first}, {kSortBlock}));
    const auto if_owned = [&](const Tile& value) {
      return has_gaps ? where(experts < expert.last_key, value, -1) : value;
    };
    token_rows.store({first}, has_gaps ? where(rows < row_choices.size(0), if_owned(rows), -1) : rows);
    row_choices.store_at({rows}, if_owned(choices));
    row_tokens.store_at({rows}, if_owned(choices / top_k));
    row_experts.store_at({rows}, if_owned(experts));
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

/// Sorts the choices into the rows of `groups`. Without `starts` it writes their offsets too.
DispatchPlan place_choices(const Tensor& ids, const Tensor& starts, const RowGroups& groups,
                           const Digit& expert, bool has_gaps) {
  const auto indices = [&](const Shape& shape) { return Tensor::empty(shape, i32, ids.device()); };
  const Shape rows{groups.rows()};
  DispatchPlan plan{groups, indices(ids.shape()), indices(rows), indices(rows), indices(rows)};
  launch(place_choices_kernel, ids.reshape({ids.elements()}), starts,
         starts.defined() ? Tensor() : groups.offsets(), plan.token_rows.reshape({ids.elements()}),
         plan.row_choices, plan.row_tokens, plan.row_experts, ids.size(1), expert, has_gaps);
  return plan;
}

}  // namespace

DispatchPlan plan_dispatch(const Tensor& ids, int64_t experts) {
  Check check("plan_dispatch");
  check.tensor("ids", ids, {Check::kAny, Check::kAny}, i32);
  check.positive("experts", static_cast<double>(experts));
  const int64_t rows = ids.elements();
  if (rows > INT32_MAX) {
    throw ShapeError(check.message(absl::StrCat("ids has ", rows, " choices, needs at most ", INT32_MAX)));
  }

  const Tensor choices = contiguous(ids);
  const Digit expert{.last_key = experts - 1};
  const DigitCounts counts = rows <= kFewChoices && ids.device().is_cuda()
                                 ? DigitCounts{Tensor::empty({experts + 1}, i32, ids.device())}
                                 : count_digits(choices.reshape({rows}), expert);
  return place_choices(choices, counts.starts, RowGroups(counts.offsets, rows), expert, /*has_gaps=*/false);
}

DispatchPlan plan_owned_dispatch(const Tensor& ids, ExpertRange owned, int64_t capacity,
                                 const Tensor& overflow) {
  const Digit expert{.last_key = owned.count, .first_key = owned.begin};
  const DigitCounts counts = count_digits(ids.reshape({ids.elements()}), expert);
  const RowGroups groups(Tensor::empty({owned.count + 1}, i32, ids.device()),
                         std::min(capacity, ids.elements()));
  launch(limit_offsets_kernel, counts.offsets, groups.rows(), groups.offsets(), overflow);
  return place_choices(ids, counts.starts, groups, expert, /*has_gaps=*/true);
}

}  // namespace weft::ops

#include "weft/ops/moe/dispatch_plan.h"

#include <absl/strings/str_cat.h>

#include <optional>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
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

/// It takes the counting sort's `starts`, or else writes the `offsets` itself.
void place_choices_kernel(const In& ids, const std::optional<In>& starts, const std::optional<Out>& offsets,
                          const Out& token_rows, const Out& row_choices, const Out& row_tokens,
                          const Out& row_experts, const Scalar& top_k, const Digit& expert) {
  const Scalar count = offsets ? maximum(ids.size(0), offsets->size(0)) : ids.size(0);
  for (const Scalar first : tiles(count, kSortBlock).warps(starts ? 4 : 16)) {
    const Tile rows = starts ? sorted_places(ids, *starts, first, expert)
                             : rows_by_comparison(ids, offsets.value(), first, expert);
    const Tile choices = first + iota(kSortBlock);
    token_rows.store({first}, rows);
    row_choices.store_at({rows}, choices);
    row_tokens.store_at({rows}, choices / top_k);
    row_experts.store_at({rows}, expert.of(ids.load({first}, {kSortBlock})));
  }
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

  const Tensor choices = contiguous(ids).reshape({rows});
  const Digit expert{.last_key = experts - 1};
  const auto indices = [&](const Shape& shape) { return Tensor::empty(shape, i32, ids.device()); };
  const bool few = rows <= kFewChoices && ids.device().is_cuda();
  const DigitCounts counts = few ? DigitCounts{indices({experts + 1})} : count_digits(choices, expert);
  DispatchPlan plan{RowGroups(counts.offsets, rows), indices(ids.shape()), indices({rows}), indices({rows}),
                    indices({rows})};
  launch(place_choices_kernel, choices, counts.starts, few ? counts.offsets : Tensor(),
         plan.token_rows.reshape({rows}), plan.row_choices, plan.row_tokens, plan.row_experts, ids.size(1),
         expert);
  return plan;
}

}  // namespace weft::ops

#include "weft/ops/moe/dispatch_plan.h"

#include <absl/strings/str_cat.h>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/sort/counting_sort.h"

namespace weft::ops {
namespace {

using namespace dsl;

void place_choices_kernel(const In& ids, const In& starts, const Out& token_rows, const Out& row_choices,
                          const Out& row_tokens, const Out& row_experts, const Scalar& top_k,
                          const Digit& expert) {
  for (const Scalar first : tiles(ids.size(0), kSortBlock)) {
    const Tile rows = sorted_places(ids, starts, first, expert);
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
  const DigitCounts counts = count_digits(choices, expert);
  const auto indices = [&](const Shape& shape) { return Tensor::empty(shape, i32, ids.device()); };
  DispatchPlan plan{RowGroups(counts.offsets, rows), indices(ids.shape()), indices({rows}), indices({rows}),
                    indices({rows})};
  launch(place_choices_kernel, choices, counts.starts, plan.token_rows.reshape({rows}), plan.row_choices,
         plan.row_tokens, plan.row_experts, ids.size(1), expert);
  return plan;
}

}  // namespace weft::ops

#include "weft/ops/matmul/row_groups.h"

#include <utility>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/matmul/group_lists.h"

namespace weft::ops {

RowGroups::RowGroups(Tensor offsets, int64_t rows)
    : offsets_(std::move(offsets)), rows_(rows), lists_(std::make_shared<GroupLists>()) {
  Check check("RowGroups");
  check.tensor("offsets", offsets_, {Check::kAny}, i32);
  if (count() < 1)
    throw ShapeError(check.message("offsets has fewer than two entries, so there is no group"));
  if (rows < 0) throw ValueError(check.message("the number of rows is negative"));
}

}  // namespace weft::ops

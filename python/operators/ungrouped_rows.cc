#include "weft/python/operators/ungrouped_rows.h"

#include "weft/jit/launch.h"

namespace weft::python {
namespace {

void clear_ungrouped_kernel(dsl::In offsets, dsl::Out y) {
  constexpr int64_t kRows = 64;
  constexpr int64_t kColumns = 64;
  for (dsl::Scalar row : dsl::tiles(y.size(0), kRows)) {
    const dsl::Out rest = y.slice({offsets.at({offsets.size(0) - 1}), y.size(0)});
    for (dsl::Scalar column : dsl::range(0, dsl::where(row < rest.size(0), y.size(1), 0), kColumns))
      rest.store({row, column}, dsl::zeros({kRows, kColumns}));
  }
}

}  // namespace

void clear_ungrouped_rows(const Tensor& rows, const ops::RowGroups& groups) {
  launch(clear_ungrouped_kernel, groups.offsets(), rows);
}

}  // namespace weft::python

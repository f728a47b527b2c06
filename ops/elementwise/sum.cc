#include "weft/ops/elementwise/sum.h"

#include <algorithm>

#include "weft/ops/check.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

void sum_leading_kernel(const In& partials, const InOut& out, bool accumulate, const RowTile& tile) {
  for (const Scalar column : tiles(out.size(0), tile.columns)) {
    Tile total = zeros(tile.shape());
    for (const Scalar row : range(0, partials.size(0), tile.rows))
      total += partials.load({row, column}, tile.shape());
    deposit(out, {column}, sum(total, 0).reshape({tile.columns}), accumulate);
  }
}

RowTile sum_tile(Device device, int64_t width) {
  if (!device.is_cuda()) {
    constexpr int64_t kElements = 256;
    const int64_t columns = std::min(next_power_of_two(width), kElements);
    return {.rows = kElements / columns, .columns = columns};
  }
  // Few columns cannot fill a GPU, so there an instance takes a cache sector's width and goes deep.
  constexpr int64_t kWide = 32768;
  constexpr int64_t kSector = 8;
  return width >= kWide ? row_tile(device, width, /*per_thread=*/16)
                        : row_tile(device, std::min(width, kSector), /*per_thread=*/32);
}

}  // namespace

void sum_leading(const Tensor& partials, const Destination& out) {
  if (!out.wanted()) return;
  Check check("sum_leading");
  Shape shape = out.tensor.shape();
  check.floats("out", out.tensor, shape);
  shape.insert(shape.begin(), Check::kAny);
  check.floats("partials", partials, shape);

  if (!out.tensor.is_contiguous()) {
    const Tensor dense = Tensor::empty(out.tensor.shape(), f32, partials.device());
    sum_leading(partials, {dense});
    add_into(dense, out);
    return;
  }
  const int64_t width = out.tensor.elements();
  launch(sum_leading_kernel, contiguous(partials).reshape({partials.size(0), width}),
         out.tensor.reshape({width}), out.accumulate, sum_tile(partials.device(), width));
}

}  // namespace weft::ops

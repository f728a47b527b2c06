#include "weft/ops/elementwise/sum.h"

#include <algorithm>

#include "weft/ops/check.h"
#include "weft/ops/elementwise/arithmetic.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// Each row of `out` gets the sum of one share of the rows of `partials`.
void sum_rows_kernel(const In& partials, const InOut& out, bool accumulate, const RowTile& tile,
                     bool load_ahead) {
  for (const std::array<Scalar, 2> origin : tiles(out.size(0), 1, out.size(1), tile.columns)) {
    const Share rows{origin[0], out.size(0), partials.size(0), tile.rows};
    Tile total = zeros(tile.shape());
    rows.for_each(load_ahead,
                  [&](const Scalar& row) { total += partials.load({row, origin[1]}, tile.shape()); });
    deposit(out, {origin[0], origin[1]}, sum(total, 0), accumulate);
  }
}

RowTile sum_tile(Device device, int64_t width) {
  if (!device.is_cuda()) {
    constexpr int64_t kElements = 256;
    const int64_t columns = std::min(next_power_of_two(width), kElements);
    return {.rows = kElements / columns, .columns = columns};
  }
  // The widest tile that still gives a GPU enough instances. The narrowest is one cache sector.
  constexpr int64_t kInstances = 128;
  for (const int64_t columns : {2048, 128}) {
    if (width >= kInstances * columns) return row_tile(device, columns, /*per_thread=*/16);
  }
  return row_tile(device, std::min<int64_t>(width, 8), /*per_thread=*/width < 8 ? 8 : 32);
}

void sum_rows(const Tensor& partials, const Tensor& out, bool accumulate) {
  const Device device = partials.device();
  const int64_t width = partials.size(1);
  const RowTile tile = sum_tile(device, width);
  const int64_t steps = ceil_div(partials.size(0), tile.rows);
  // A long sum that would fall to one instance is taken in two rounds.
  constexpr int64_t kMostSteps = 4;
  if (width > tile.columns || steps <= kMostSteps) {
    return launch(sum_rows_kernel, partials, out, accumulate, tile, device.is_cuda() && steps > 1);
  }
  const Tensor shares =
      Tensor::empty({std::min(share_count(device, steps), kMostSteps * tile.rows), width}, f32, device);
  launch(sum_rows_kernel, partials, shares, /*accumulate=*/false, tile, device.is_cuda());
  sum_rows(shares, out, accumulate);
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
  sum_rows(contiguous(partials).reshape({partials.size(0), width}), out.tensor.reshape({1, width}),
           out.accumulate);
}

}  // namespace weft::ops

#include "weft/ops/loss/targets.h"

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

constexpr int64_t kExtent = 1024;

void shift_labels_kernel(const In& labels, const In& positions, const Out& targets, const Scalar& ignored) {
  for (const Scalar at : tiles(labels.size(0), kExtent)) {
    // Past the last token the position reads as 0, like a new document's.
    const Tile goes_on = positions.load({at + 1}, {kExtent}) > 0;
    targets.store({at}, where(goes_on, labels.load({at + 1}, {kExtent}), ignored.to(i32)));
  }
}

void count_other_than_kernel(const In& values, const Out& count, const Scalar& excluded) {
  for ([[maybe_unused]] const Scalar only : grid(1)) {
    Tile counts = zeros({kExtent}, i64);
    for (const Scalar at : range(0, values.size(0), kExtent)) {
      const Tile is_inside = at + iota(kExtent) < values.size(0);
      counts += (is_inside & (values.load({at}, {kExtent}).to(i64) != excluded)).to(i64);
    }
    count.store_at({0}, sum(counts));
  }
}

void reciprocal_or_zero_kernel(const In& total, const Out& out) {
  for ([[maybe_unused]] const Scalar only : grid(1).warps(1)) {
    const Scalar value = total.at({0}).to(f32);
    out.store_at({0}, where(value == 0, 0.0F, 1 / value));
  }
}

}  // namespace

Tensor shift_labels(const Tensor& labels, const Tensor& positions, int64_t ignore_index) {
  Check check("shift_labels");
  check.tensor("labels", labels, {Check::kAny}, i32);
  check.tensor("positions", positions, labels.shape(), i32);
  Tensor targets = Tensor::empty(labels.shape(), i32, labels.device());
  launch(shift_labels_kernel, labels, positions, targets, ignore_index);
  return targets;
}

Tensor count_other_than(const Tensor& values, int64_t excluded) {
  Check check("count_other_than");
  check.present("values", values);
  if (is_float(values.dtype()))
    throw DTypeError(
        check.message("values is " + to_string(values.dtype()) + ", needs integers or booleans"));
  const Tensor count = Tensor::empty({1}, i64, values.device());
  launch(count_other_than_kernel, check.flat("values", contiguous(values)), count, excluded);
  return count.reshape({});
}

Tensor reciprocal_or_zero(const Tensor& total) {
  Check check("reciprocal_or_zero");
  const Tensor flat = check.flat("total", total);
  check.shape("total", flat, {1});
  const Tensor out = Tensor::empty({1}, f32, total.device());
  launch(reciprocal_or_zero_kernel, flat, out);
  return out.reshape({});
}

}  // namespace weft::ops

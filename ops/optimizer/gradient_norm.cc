#include "weft/ops/optimizer/gradient_norm.h"

#include <optional>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/optimizer/launch_groups.h"
#include "weft/ops/streaming.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// One partial sum for each tile.
void sum_squares_kernel(const List<In>& tensors, const List<Out>& partials, int64_t extent) {
  for (const auto [i, first] : tiles(tensors, extent)) {
    const Tile value = tensors[i].load({first}, {extent});
    partials[i].store_at({where(first < tensors[i].size(0), first / extent, -1)}, sum(value * value));
  }
}

void gradient_clip_kernel(const In& squares, const std::optional<In>& loss, const Out& out,
                          const Scalar& max_norm, const Scalar& loss_scale) {
  for ([[maybe_unused]] const Scalar only : grid(1).warps(1)) {
    const Scalar norm = sqrt(squares.at({0})) / loss_scale;
    out.store_at({0}, norm);
    out.store_at({1}, minimum(1, max_norm / (norm + 1e-6F)));
    out.store_at({2}, where(loss ? is_finite(norm) & is_finite(loss->at({0})) : is_finite(norm), 0.0F, 1.0F));
  }
}

}  // namespace

Tensor sum_of_squares(std::span<const Tensor> tensors) {
  Check check("sum_of_squares");
  if (tensors.empty()) throw ValueError(check.message("there are no tensors, needs at least one"));
  for (const Tensor& tensor : tensors) check.floats("a tensor", tensor, tensor.shape());

  const Device device = tensors.front().device();
  const int64_t extent = tile_elements(device, /*per_thread=*/64);
  std::vector<int64_t> starts{0};
  LaunchGroups launches;
  for (const Tensor& tensor : tensors) {
    starts.push_back(starts.back() + ceil_div(check.flat("a tensor", tensor).elements(), extent));
    launches.add({&tensor});
  }
  const Tensor partials = Tensor::empty({starts.back()}, f32, device);
  for (const std::vector<size_t>& group : launches.groups()) {
    std::vector<Tensor> members;
    std::vector<Tensor> their_partials;
    for (const size_t i : group) {
      members.push_back(tensors[i]);
      their_partials.push_back(partials.slice(0, starts[i], starts[i + 1]));
    }
    launch(sum_squares_kernel, members, their_partials, extent);
  }
  Tensor total = Tensor::empty({}, f32, device);
  sum_leading(partials, {total});
  return total;
}

GradientClip gradient_clip(const Tensor& squares, float max_norm, const Tensor& loss, float loss_scale) {
  Check check("gradient_clip");
  const Tensor number = check.number("squares", squares);
  check.positive("max_norm", max_norm);
  check.positive("loss_scale", loss_scale);
  const Tensor out = Tensor::empty({3}, f32, squares.device());
  launch(gradient_clip_kernel, number, loss.defined() ? check.number("loss", loss) : Tensor(), out, max_norm,
         loss_scale);
  return {.norm = out.select(0, 0), .factor = out.select(0, 1), .skip = out.select(0, 2)};
}

}  // namespace weft::ops

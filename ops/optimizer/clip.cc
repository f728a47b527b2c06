#include "weft/ops/optimizer/clip.h"

#include <limits>

#include "weft/ops/optimizer/operand_views.h"

namespace weft::ops {
namespace {

using namespace dsl;

void clip_values_kernel(const GradientView& gradient, const Out& out, const Scalar& limit, int64_t extent) {
  for (const Scalar first : tiles(out.size(0), extent)) {
    const Tile g = gradient.load(first, extent);
    out.store({first}, where(is_nan(g), g, clamp(g, -limit, limit)));
  }
}

void clip_norm_kernel(const GradientView& gradient, const In& squares, const Out& factor,
                      const Scalar& max_norm, const Scalar& tiny) {
  for ([[maybe_unused]] const Scalar only : grid(1).warps(1)) {
    const Scalar norm = sqrt(squares.at({0})) * abs(gradient.multiplier());
    factor.store_at({0}, gradient.multiplier() * minimum(1, max_norm / (norm + tiny)));
  }
}

}  // namespace

ScaledGradient clip_values(const ScaledGradient& gradient, float limit) {
  Check check("clip_values");
  const ScaledGradient given = flat(check, gradient, gradient.values.shape());
  check.positive("limit", limit);
  const Tensor out = Tensor::empty(given.values.shape(), f32, given.values.device());
  launch(clip_values_kernel, given, out, limit, update_extent(out.device()));
  return {.values = out.reshape(gradient.values.shape()), .skip = gradient.skip};
}

ScaledGradient clip_norm(const ScaledGradient& gradient, const Tensor& squares, float max_norm) {
  Check check("clip_norm");
  const ScaledGradient given = flat(check, gradient, gradient.values.shape());
  check.positive("max_norm", max_norm);
  const Tensor factor = Tensor::empty({1}, f32, given.values.device());
  const float tiny = given.values.dtype() == f16 ? 0x1p-14F : std::numeric_limits<float>::min();
  launch(clip_norm_kernel, given, check.number("squares", squares), factor, max_norm, tiny);
  return {.values = gradient.values, .factor = factor, .skip = gradient.skip};
}

}  // namespace weft::ops

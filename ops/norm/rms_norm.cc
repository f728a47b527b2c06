#include "weft/ops/norm/rms_norm.h"

#include <optional>

#include "weft/ops/check.h"
#include "weft/ops/elementwise/sum.h"
#include "weft/ops/kernel_math.h"
#include "weft/ops/tuned_rows.h"

namespace weft::ops {
namespace {

using namespace dsl;

/// The mean of each row, whose padding is zero.
Tile row_mean(const Tile& x, const Scalar& width) { return sum(x, 1) * reciprocal(width.to(f32)); }

void rms_norm_kernel(const In& x, const std::optional<In>& residual, const In& weight,
                     const std::optional<Out>& new_residual, const Out& out, const Scalar& epsilon,
                     const RowTile& tile) {
  for (const Scalar row : tiles(x.size(0), tile.rows).warps(tile.warps)) {
    Tile value = x.load({row, 0}, tile.shape());
    if (residual && new_residual) {
      // The sum is rounded to x's dtype here, so that backward normalizes the same values.
      value = (value + residual->load({row, 0}, tile.shape())).to(x.dtype());
      new_residual->store({row, 0}, value);
    }
    const Tile inverse_rms = rsqrt_for(x.dtype(), row_mean(value * value, x.size(1)) + epsilon);
    out.store({row, 0}, value * inverse_rms * weight.load({0}, {tile.columns}));
  }
}

void rms_norm_backward_kernel(const In& dout, const In& x, const In& weight,
                              const std::optional<In>& dresidual, const Out& dx, const Out& dweight_shares,
                              const Scalar& epsilon, const RowTile& tile) {
  const Scalar shares = dweight_shares.size(0);
  for (const Scalar share : grid(shares).warps(tile.warps)) {
    const Tile gain = weight.load({0}, {tile.columns});
    Tile dweight = zeros(tile.shape());
    Share{share, shares, x.size(0), tile.rows}.for_each(/*load_ahead=*/true, [&](const Scalar& row) {
      const Tile value = x.load({row, 0}, tile.shape());
      const Tile dy = dout.load({row, 0}, tile.shape());
      const Tile incoming = dresidual ? dresidual->load({row, 0}, tile.shape()) : Tile(0.0F);
      const Tile dnormed = dy * gain;
      const Tile inverse_rms = rsqrt_for(x.dtype(), row_mean(value * value, x.size(1)) + epsilon);
      const Tile along = row_mean(dnormed * value, x.size(1)) * inverse_rms;
      const Tile normed = value * inverse_rms;
      dx.store({row, 0}, incoming + (dnormed - normed * along) * inverse_rms);
      dweight += dy * normed;
    });
    dweight_shares.store({share, 0}, sum(dweight, 0));
  }
}

}  // namespace

RmsNormResult rms_norm(const Tensor& x, const Tensor& weight, float epsilon, const Tensor& residual) {
  Check check("rms_norm");
  check.floats("x", x, {Check::kAny, Check::kAny});
  check.floats("weight", weight, {x.size(1)});
  if (residual.defined()) check.tensor("residual", residual, x.shape(), x.dtype());
  check.positive("epsilon", epsilon);

  const Tensor out = Tensor::empty_like(x);
  const Tensor sum = residual.defined() ? Tensor::empty_like(x) : Tensor();
  run_with_best_tile({"rms_norm", {x.size(1)}, {x.size(0)}, {x, residual}, {out, sum}},
                     whole_row_tile(x.device(), x.size(1), /*per_thread=*/32),
                     [&](const RowTile& tile, const tune::Tensors& to) {
                       launch(rms_norm_kernel, x, residual, weight, to[1], to[0], epsilon, tile);
                     });
  return {.out = out, .sum = residual.defined() ? sum : x};
}

Tensor rms_norm_backward(const Tensor& dout, const Tensor& sum, const Tensor& weight, float epsilon,
                         const Destination& dweight, const Tensor& dsum) {
  Check check("rms_norm_backward");
  check.floats("sum", sum, {Check::kAny, Check::kAny});
  const int64_t width = sum.size(1);
  check.tensor("dout", dout, sum.shape(), sum.dtype());
  check.floats("weight", weight, {width});
  if (dweight.wanted()) check.floats("dweight", dweight.tensor, {width});
  if (dsum.defined()) check.tensor("dsum", dsum, sum.shape(), sum.dtype());
  check.positive("epsilon", epsilon);

  const Device device = sum.device();
  Tensor dx = Tensor::empty(sum.shape(), sum.dtype(), device);
  const auto operate = [&](const RowTile& tile, const tune::Tensors& to) {
    const Tensor shares = Tensor::empty(
        {share_count(device, ceil_div(sum.size(0), tile.rows), tile.warps), width}, f32, device);
    launch(rms_norm_backward_kernel, dout, sum, weight, dsum, to[0], shares, epsilon, tile);
    sum_leading(shares, {to[1], dweight.accumulate});
  };
  run_with_best_tile({"rms_norm_backward", {width}, {sum.size(0)}, {dout, sum, dsum}, {dx, dweight.tensor}},
                     whole_row_tile(device, width, /*per_thread=*/16), operate);
  return dx;
}

}  // namespace weft::ops

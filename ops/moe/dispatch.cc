#include "weft/ops/moe/dispatch.h"

#include <optional>

#include "weft/ops/check.h"
#include "weft/ops/embedding/embedding.h"
#include "weft/ops/tuned_rows.h"

namespace weft::ops {
namespace {

using namespace dsl;

void sum_choices_kernel(const In& y, const In& token_rows, const std::optional<In>& weights, const Out& out,
                        int64_t top_k, const RowTile& tile) {
  for (const auto [token, column] :
       tiles(out.size(0), tile.rows, out.size(1), tile.columns).warps(tile.warps)) {
    Tile total = zeros(tile.shape());
    // Unrolled, so that the loads of all choices are under way at once.
    for (int64_t slot = 0; slot < top_k; ++slot) {
      const Tile rows = token_rows.load({token, slot}, {tile.rows, 1}, -1);
      const Tile term = y.load({rows, column}, tile.shape());
      total += weights ? term * weights->load({token, slot}, {tile.rows, 1}) : term;
    }
    out.store({token, column}, total);
  }
}

/// Goes through the choices in token order, so that a token's `dout` is read from memory once.
void combine_backward_kernel(const In& dout, const In& y, const In& token_rows, const In& weights,
                             const std::optional<Out>& dy, const std::optional<Out>& dweights,
                             const RowTile& tile) {
  for (const auto [token, slot] : tiles(dout.size(0), tile.rows, token_rows.size(1), 1)) {
    const Tile rows = token_rows.load({token, slot}, {tile.rows, 1}, -1);
    const Tile weight = weights.load({token, slot}, {tile.rows, 1});
    Tile products = zeros(tile.shape());
    for (const Scalar column : range(0, dout.size(1), tile.columns)) {
      const Tile gradient = dout.load({token, column}, tile.shape());
      if (dweights) products += gradient * y.load({rows, column}, tile.shape());
      if (dy) dy->store({rows, column}, gradient * weight);
    }
    if (dweights) dweights->store({token, slot}, sum(products, 1));
  }
}

void serial_dots_kernel(const In& dout, const In& y, const In& token_rows, const Out& dweights) {
  constexpr int64_t kTokens = 128;
  for (const auto [token, slot] : tiles(dout.size(0), kTokens, token_rows.size(1), 1)) {
    const Tile rows = token_rows.load({token, slot}, {kTokens, 1}, -1);
    Tile total = zeros({kTokens, 1});
    for (const Scalar column : range(dout.size(1)))
      total += dout.load({token, column}, {kTokens, 1}) * y.at({rows, column});
    dweights.store({token, slot}, total);
  }
}

void check_rows(Check& check, std::string_view name, const Tensor& rows, const DispatchPlan& plan) {
  check.tensor("plan.token_rows", plan.token_rows, {Check::kAny, Check::kAny}, i32);
  check.floats(
      name, rows,
      {plan.groups.offsets().defined() ? plan.groups.rows() : plan.token_rows.elements(), Check::kAny});
}

Tensor sum_choices(const Tensor& y, const DispatchPlan& plan, const Tensor& weights) {
  const int64_t top_k = plan.token_rows.size(1);
  Tensor out = Tensor::empty({plan.token_rows.size(0), y.size(1)}, y.dtype(), y.device());
  run_with_best_tile({"combine", {top_k, y.size(1)}, {out.size(0)}, {y, weights}, {out}},
                     row_tile(y.device(), y.size(1), /*per_thread=*/top_k >= 4 ? 8 : 16),
                     [&](const RowTile& tile, const tune::Tensors& to) {
                       launch(sum_choices_kernel, y, plan.token_rows, weights, to[0], top_k, tile);
                     });
  return out;
}

}  // namespace

Tensor dispatch(const Tensor& x, const DispatchPlan& plan) {
  Check check("dispatch");
  check.tensor("plan.token_rows", plan.token_rows, {Check::kAny, Check::kAny}, i32);
  check.floats("x", x, {plan.token_rows.size(0), Check::kAny});
  return embedding(x, plan.row_tokens);
}

Tensor dispatch_backward(const Tensor& drows, const DispatchPlan& plan) {
  Check check("dispatch_backward");
  check_rows(check, "drows", drows, plan);
  return sum_choices(drows, plan, {});
}

Tensor combine(const Tensor& y, const DispatchPlan& plan, const Tensor& weights) {
  Check check("combine");
  check_rows(check, "y", y, plan);
  check.tensor("weights", weights, plan.token_rows.shape(), f32);
  return sum_choices(y, plan, weights);
}

CombineGradients combine_backward(const Tensor& dout, const Tensor& y, const DispatchPlan& plan,
                                  const Tensor& weights, CombineWanted wanted, CombineStrategy strategy) {
  Check check("combine_backward");
  check_rows(check, "y", y, plan);
  check.tensor("weights", weights, plan.token_rows.shape(), f32);
  check.tensor("dout", dout, {weights.size(0), y.size(1)}, y.dtype());

  CombineGradients gradients;
  if (wanted.y) gradients.y = Tensor::empty_like(y);
  if (wanted.weights) gradients.weights = Tensor::empty(weights.shape(), f32, y.device());
  const bool serial = wanted.weights && strategy == CombineStrategy::serial;
  if (serial) launch(serial_dots_kernel, dout, y, plan.token_rows, gradients.weights);
  if (wanted.y || (wanted.weights && !serial)) {
    launch(combine_backward_kernel, dout, y, plan.token_rows, weights, gradients.y,
           serial ? Tensor() : gradients.weights, row_tile(y.device(), y.size(1), /*per_thread=*/16));
  }
  return gradients;
}

}  // namespace weft::ops

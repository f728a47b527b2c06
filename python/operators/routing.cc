// The router, and the grouped GEMM for layers that are built from parts.
#include "weft/dsl/error.h"
#include "weft/ops/attention/device_layout.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/matmul/grouped.h"
#include "weft/ops/moe/route.h"
#include "weft/python/operators/built_in.h"
#include "weft/python/operators/ungrouped_rows.h"

namespace weft::python {
namespace {

ops::RouterScore score_named(const std::string& name) {
  if (name == "softmax") return ops::RouterScore::softmax;
  if (name == "sigmoid") return ops::RouterScore::sigmoid;
  if (name == "sqrt_softplus") return ops::RouterScore::sqrt_softplus;
  throw ValueError("route: the score is '" + name + "', needs to be softmax, sigmoid or sqrt_softplus");
}

std::array<Tensor, 2> route(const Tensor& logits, const Tensor& bias, int64_t top_k, const std::string& score,
                            bool renormalize, float scale, int64_t groups, int64_t top_groups, bool top_two) {
  const auto [ids, weights] = ops::route_for_training(
      logits, {top_k, renormalize, score_named(score), scale, {groups, top_groups, top_two}},
      bias.defined() ? ops::cast(bias, f32) : bias);
  return {weights, ids};
}

Tensor route_backward(const Tensor& dweights, const Tensor& ids, const Tensor& logits, const Tensor& /*bias*/,
                      int64_t /*top_k*/, const std::string& score, bool renormalize, float scale,
                      int64_t /*groups*/, int64_t /*top_groups*/, bool /*top_two*/,
                      const Wanted& /*wanted*/) {
  return ops::selected_router_backward(dweights, logits, ids, {score_named(score), renormalize, scale});
}

ops::RowGroups groups_of(const Tensor& x, const Tensor& w, const Tensor& ends) {
  ops::Check check("grouped_mm");
  check.floats("x", x, {ops::Check::kAny, ops::Check::kAny});
  check.tensor("w", w, {ops::Check::kAny, x.size(1), ops::Check::kAny}, x.dtype());
  check.shape("offsets", ends, {w.size(0)});
  return {ops::bounded_offsets(as_indices("grouped_mm", "offsets", ends), x.size(0), /*covers=*/false),
          x.size(0)};
}

/// Rows after the last group give zeros.
Tensor multiply_groups(const Tensor& x, const Tensor& w, const ops::RowGroups& groups) {
  Tensor y = ops::grouped_matmul(x, w, groups);
  clear_ungrouped_rows(y, groups);
  return y;
}

Tensor grouped_mm(const Tensor& x, const Tensor& w, const Tensor& ends) {
  return multiply_groups(x, w, groups_of(x, w, ends));
}

std::array<Tensor, 2> grouped_mm_backward(const Tensor& dy, const Tensor& x, const Tensor& w,
                                          const Tensor& ends, const Wanted& wanted) {
  const ops::RowGroups groups = groups_of(x, w, ends);
  const Tensor dw = gradient_of(w, wanted.at(1));
  ops::grouped_outer_product(x, dy, groups, {dw});
  return {wanted.at(0) ? multiply_groups(dy, w.transposed(), groups) : Tensor(), dw};
}

}  // namespace

void add_routing(Operators& operators) {
  operators.add("route", route, route_backward);
  operators.add("grouped_mm", grouped_mm, grouped_mm_backward);
}

}  // namespace weft::python

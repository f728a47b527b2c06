#include "weft/ops/moe/expert_rows.h"

#include <absl/strings/str_cat.h>

#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/ops/check.h"
#include "weft/ops/elementwise/copy.h"
#include "weft/ops/embedding/embedding.h"

namespace weft::ops {
namespace {

std::vector<int64_t> read_ids(const Tensor& x, const Tensor& ids) {
  Check check("ReceivedExpertRows");
  check.present("x", x);
  check.shape("ids", ids, {Check::kAny});
  if (is_float(ids.dtype()) || ids.dtype() == boolean)
    throw DTypeError(check.message("ids is " + to_string(ids.dtype()) + ", needs an integer dtype"));
  return ids.to_integers();
}

}  // namespace

ExpertRows::ExpertRows(Tensor values, RowGroups groups)
    : values_(std::move(values)), groups_(std::move(groups)) {}

ExpertRows ExpertRows::with_values(const Tensor& values) const {
  Check check("ExpertRows::with_values");
  check.present("the rows", values_);
  check.floats("values", values, {values_.size(0), Check::kAny});
  return {values, groups_};
}

Dispatched::Dispatched(const Tensor& x, const Routing& routing, int64_t experts)
    : plan_(plan_dispatch(routing.ids, experts)), rows_(dispatch(x, plan_), plan_.groups) {
  Check check("dispatch");
  check.present("x", x);
  check.floats("the routing's weights", routing.weights, routing.ids.shape());
  weights_ = cast(routing.weights, f32);
}

Dispatched Dispatched::with_weights(const Tensor& weights) const {
  Check check("with_weights");
  check.present("the rows", rows_.values());
  check.tensor("weights", weights, weights_.shape(), f32);
  Dispatched changed = *this;
  changed.weights_ = weights;
  return changed;
}

Tensor Dispatched::combine(const Tensor& y) const {
  Check("combine").tensor("y", y, {Check::kAny, Check::kAny}, rows_.values().dtype());
  return ops::combine(y, plan_, weights_);
}

CombineGradients Dispatched::combine_backward(const Tensor& dout, const Tensor& y, CombineWanted wanted,
                                              CombineStrategy strategy) const {
  Check("combine_backward").tensor("y", y, {Check::kAny, Check::kAny}, rows_.values().dtype());
  return ops::combine_backward(dout, y, plan_, weights_, wanted, strategy);
}

ReceivedExpertRows::ReceivedExpertRows(const Tensor& x, std::span<const int64_t> ids, ExpertRange owned)
    : x_(x) {
  Check check("ReceivedExpertRows");
  const int64_t rows = std::ssize(ids);
  check.floats("x", x, {rows, Check::kAny});
  check.within("begin", static_cast<double>(owned.begin), 0, INT32_MAX);
  check.within("count", static_cast<double>(owned.count), 0, INT32_MAX);

  std::vector<int64_t> local;
  local.reserve(ids.size());
  for (const int64_t id : ids) {
    if (id < owned.begin || id >= owned.begin + owned.count) {
      throw ValueError(check.message(absl::StrCat("row ", local.size(), " is for expert ", id, ", outside [",
                                                  owned.begin, ", ", owned.begin + owned.count, ")")));
    }
    local.push_back(id - owned.begin);
  }
  if (owned.count > 0)
    plan_ = plan_dispatch(Tensor::from_integers(local, {rows, 1}, i32, x.device()), owned.count);
}

ReceivedExpertRows::ReceivedExpertRows(const Tensor& x, const Tensor& ids, ExpertRange owned)
    : ReceivedExpertRows(x, read_ids(x, ids), owned) {}

Tensor ReceivedExpertRows::restore(const Tensor& y) const {
  Check("ReceivedExpertRows::restore").floats("y", y, {x_.size(0), Check::kAny});
  return y.size(0) == 0 ? y : embedding(y, plan_.token_rows.select(1, 0));
}

Tensor ReceivedExpertRows::sort_gradient(const Tensor& dout) const {
  Check("ReceivedExpertRows::sort_gradient").floats("dout", dout, {x_.size(0), Check::kAny});
  return dout.size(0) == 0 ? dout : dispatch(dout, plan_);
}

}  // namespace weft::ops

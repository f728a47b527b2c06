#include "weft/nn/layers/parameter_spec.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "weft/ops/elementwise/copy.h"

namespace weft::nn {

Parameter ParameterFactory::declare(const Shape& shape, ParameterSpec spec) const {
  return placement.declare(shape).with_spec(std::move(spec));
}

Parameter ParameterFactory::matrix(const Shape& shape, Role role) const {
  return declare(shape, {role, matrix_initializer(shape.back())});
}

Parameter ParameterFactory::norm(int64_t width, NormWeight kind) const {
  return declare({width}, {Role::norm, all_equal_to(kind == NormWeight::plain ? 1 : 0)});
}

Parameter ParameterFactory::bias(const Shape& shape) const {
  return declare(shape, {Role::bias, all_equal_to(0)});
}

Parameter ParameterFactory::weight_of(const Projection& projection) const {
  const auto& [inputs, outputs, adapter_group, parallel, units, experts] = projection;
  std::vector<int64_t> rows(outputs.size());
  std::ranges::transform(outputs, rows.begin(), &RowPart::rows);
  ParameterSpec spec{Role::matrix, matrix_initializer(inputs), outputs, adapter_group};
  Shape shape{std::reduce(rows.begin(), rows.end()), inputs};
  if (experts > 0) {
    shape.insert(shape.begin(), experts);
    spec.expert_split = {0, {experts}, {experts, absl::StrCat("the ", experts, " experts of a layer")}};
  }
  const int last = static_cast<int>(shape.size()) - 1;
  if (parallel == TensorParallel::column) spec.tensor_split = {last - 1, rows, units};
  if (parallel == TensorParallel::row) spec.tensor_split = {last, {inputs}, units};
  return declare(shape, std::move(spec));
}

Parameter ParameterFactory::bias_of(const Parameter& weight) const {
  ParameterSpec spec{Role::bias, all_equal_to(0), weight.spec().parts};
  spec.expert_split = weight.spec().expert_split;
  const Shape& whole = weight.value().shape();
  const Shape rows(whole.begin(), whole.end() - 1);
  // A row-parallel projection adds all of its bias after the all-reduce.
  if (const auto& split = weight.spec().tensor_split; split && split->dimension < std::ssize(rows))
    spec.tensor_split = split;
  return declare(rows, std::move(spec));
}

Initializer ParameterFactory::fan_in_uniform(int64_t fan_in) {
  return uniformly_distributed(1 / std::sqrt(static_cast<double>(fan_in)));
}

Initializer computed(std::function<double(int64_t)> value_at) {
  return [value_at = std::move(value_at)](const Tensor& out, int64_t offset, uint64_t /*seed*/) {
    std::vector<float> values;
    for (int64_t i = 0; i < out.size(0); ++i) values.push_back(static_cast<float>(value_at(offset + i)));
    ops::copy(Tensor::from_floats(values, out.shape(), out.dtype(), out.device()), out);
  };
}

}  // namespace weft::nn

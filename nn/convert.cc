#include "weft/nn/convert.h"

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {

void to_dtype(Module& module, DType dtype) {
  if (!is_float(dtype)) throw DTypeError("to_dtype: the dtype is " + to_string(dtype) + ", needs a float");
  module.map_parameters([&](const std::string& /*name*/, const Parameter& parameter) {
    const DType present = parameter.value().dtype();
    const bool stays =
        present == dtype || !is_float(present) || !parameter.quantization().empty() || parameter.is_buffer();
    return stays ? parameter : parameter.with_value(ops::cast(parameter.value(), dtype));
  });
}

void to_device(Module& module, Device device) {
  module.map_parameters([&](const std::string& /*name*/, const Parameter& parameter) {
    return parameter.value().device() == device ? parameter
                                                : parameter.with_value(parameter.value().to(device));
  });
}

Tensor rounded_gradient(const Parameter& parameter) {
  const Tensor sum = parameter.gradient().value();
  return sum.defined() ? ops::cast(sum, parameter.value().dtype()) : sum;
}

}  // namespace weft::nn

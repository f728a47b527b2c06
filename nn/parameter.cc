#include "weft/nn/parameter.h"

#include <atomic>

#include "weft/dsl/error.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

ParameterId new_id() {
  static std::atomic<uint64_t> last = 0;
  return ParameterId{++last};
}

}  // namespace

Parameter::Parameter(const Tensor& value, bool trainable) : Parameter(new_id(), value, trainable) {}

Parameter::Parameter(ParameterId id, const Tensor& value, bool trainable)
    : Variable(value, trainable && value.defined() ? Gradient(value, f32) : Gradient()), id_(id) {
  if (!value.defined()) throw ValueError("Parameter: the value is absent");
  if (trainable && !is_float(value.dtype())) {
    throw DTypeError("Parameter: the value is " + to_string(value.dtype()) +
                     ", needs a float dtype to be trainable");
  }
}

Parameter Parameter::frozen_alias() const {
  // Optimizers update in place, so the alias needs memory of its own.
  const Tensor kept = Tensor::empty(value().shape(), value().dtype(), value().device());
  ops::copy(value(), kept);
  return {id_, kept, /*trainable=*/false};
}

}  // namespace weft::nn

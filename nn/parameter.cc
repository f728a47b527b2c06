#include "weft/nn/parameter.h"

#include <atomic>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/nn/layers/parameter_spec.h"
#include "weft/ops/elementwise/copy.h"

namespace weft::nn {
namespace {

std::atomic<uint64_t> last_id = 0;

}  // namespace

Parameter::Parameter(const Tensor& value, bool trainable)
    : Parameter(ParameterId{++last_id}, value, trainable) {}

Parameter::Parameter(ParameterId id, const Tensor& value, bool trainable)
    : Variable(value, trainable && value.defined() ? Gradient(value, f32) : Gradient()), id_(id) {
  if (!value.defined()) throw ValueError("Parameter: the value is absent");
  if (trainable && !is_float(value.dtype())) {
    throw DTypeError("Parameter: the value is " + to_string(value.dtype()) +
                     ", needs a float dtype to be trainable");
  }
}

Parameter Parameter::quantized(const Tensor& value, std::string scheme) {
  if (scheme.empty()) throw ValueError("Parameter::quantized: the scheme needs a name");
  Parameter made(value, /*trainable=*/false);
  made.quantization_ = std::move(scheme);
  return made;
}

Parameter Parameter::buffer(const Tensor& value) {
  Parameter made(value, /*trainable=*/false);
  made.is_buffer_ = true;
  return made;
}

Role Parameter::role() const { return spec().role; }

const ParameterSpec& Parameter::spec() const {
  static const ParameterSpec undeclared;
  return spec_ ? *spec_ : undeclared;
}

Parameter Parameter::with_role(Role role) const {
  ParameterSpec changed = spec();
  changed.role = role;
  return with_spec(std::move(changed));
}

Parameter Parameter::with_spec(ParameterSpec spec) const {
  Parameter copy = *this;
  copy.spec_ = std::make_shared<const ParameterSpec>(std::move(spec));
  return copy;
}

Parameter Parameter::frozen_alias() const {
  // Optimizers update in place, so the alias needs memory of its own.
  const Tensor kept = Tensor::empty(value().shape(), value().dtype(), value().device());
  ops::copy(value(), kept);
  return leaf(kept, /*trainable=*/false);
}

Parameter Parameter::with_id(ParameterId id) const {
  const auto number = static_cast<uint64_t>(id);
  uint64_t last = last_id;
  while (last < number && !last_id.compare_exchange_weak(last, number)) continue;
  Parameter renamed = with_value(value());
  renamed.id_ = id;
  return renamed;
}

Parameter Parameter::leaf(const Tensor& value, bool trainable) const {
  Parameter made(id_, value, trainable);
  made.quantization_ = quantization_;
  made.is_buffer_ = is_buffer_;
  made.spec_ = spec_;
  return made;
}

}  // namespace weft::nn

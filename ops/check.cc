#include "weft/ops/check.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "weft/dsl/error.h"

namespace weft::ops {

std::string Check::message(std::string_view problem) const {
  return std::string(op_).append(": ").append(problem);
}

void Check::present(std::string_view name, const Tensor& tensor) {
  if (!tensor.defined()) throw ValueError(message(std::string(name) + " is absent"));
  const DeviceInfo& device = tensor.device().info();
  if (device_ == nullptr) {
    device_ = &device;
    first_name_ = name;
  }
  if (device_ != &device) {
    throw DeviceError(message(absl::StrCat(std::string(name), " is on ", device.id, ", needs to be on ",
                                           device_->id, " with ", std::string(first_name_))));
  }
}

void Check::shape(std::string_view name, const Tensor& tensor, const Shape& shape) {
  present(name, tensor);
  if (std::ranges::equal(tensor.shape(), shape,
                         [](int64_t got, int64_t need) { return need == kAny || got == need; })) {
    return;
  }
  const std::string needed = absl::StrJoin(shape, ", ", [](std::string* text, int64_t size) {
    absl::StrAppend(text, size == kAny ? "any" : absl::StrCat(size));
  });
  throw ShapeError(message(
      absl::StrCat(std::string(name), " has shape ", to_string(tensor.shape()), ", needs [", needed, "]")));
}

void Check::tensor(std::string_view name, const Tensor& tensor, const Shape& shape, DType dtype) {
  this->shape(name, tensor, shape);
  if (tensor.dtype() != dtype) {
    throw DTypeError(message(
        absl::StrCat(std::string(name), " is ", to_string(tensor.dtype()), ", needs ", to_string(dtype))));
  }
}

void Check::floats(std::string_view name, const Tensor& tensor, const Shape& shape) {
  this->shape(name, tensor, shape);
  if (!is_float(tensor.dtype()) || is_fp8(tensor.dtype())) {
    throw DTypeError(message(
        absl::StrCat(std::string(name), " is ", to_string(tensor.dtype()), ", needs f32, f16 or bf16")));
  }
}

Tensor Check::number(std::string_view name, const Tensor& tensor) {
  this->tensor(name, tensor, Shape(tensor.rank(), 1), f32);
  return tensor.reshape({1});
}

Tensor Check::flat(std::string_view name, const Tensor& tensor) {
  present(name, tensor);
  if (!tensor.is_contiguous()) {
    throw ShapeError(
        message(absl::StrCat(std::string(name), " has shape ", to_string(tensor.shape()), " with strides ",
                             to_string(tensor.strides()), ", needs to be contiguous")));
  }
  return tensor.reshape({tensor.elements()});
}

void Check::positive(std::string_view name, double value) const {
  if (value > 0) return;
  throw ValueError(message(absl::StrCat(std::string(name), " is ", value, ", needs to be positive")));
}

void Check::within(std::string_view name, double value, double lowest, double highest) const {
  if (value >= lowest && value <= highest) return;
  throw ValueError(message(
      absl::StrFormat("%s is %g, needs to be from %.8g to %.8g", std::string(name), value, lowest, highest)));
}

}  // namespace weft::ops

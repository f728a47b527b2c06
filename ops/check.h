#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "weft/jit/runtime/tensor.h"

namespace weft::ops {

/// Checks an operator's arguments. Each error names the operator, the argument, what it got and what
/// it needs. All tensors must be present, and on the device of the first.
class Check {
 public:
  /// In a shape, matches every size.
  static constexpr int64_t kAny = -1;

  explicit Check(std::string_view op) : op_(op) {}

  void tensor(std::string_view name, const Tensor& tensor, const Shape& shape, DType dtype);
  /// Of any float dtype.
  void floats(std::string_view name, const Tensor& tensor, const Shape& shape);
  /// Only presence and device.
  void present(std::string_view name, const Tensor& tensor);
  void shape(std::string_view name, const Tensor& tensor, const Shape& shape);

  /// An f32 tensor of one element. Gives it as [1].
  [[nodiscard]] Tensor number(std::string_view name, const Tensor& tensor);
  /// A contiguous tensor. Gives it with one dimension.
  [[nodiscard]] Tensor flat(std::string_view name, const Tensor& tensor);

  /// Options. A NaN fails both.
  void positive(std::string_view name, double value) const;
  void within(std::string_view name, double value, double lowest, double highest) const;

  /// "op: problem", for an error that the operator throws itself.
  [[nodiscard]] std::string message(std::string_view problem) const;

 private:
  std::string_view op_;
  std::string_view first_name_;
  const DeviceInfo* device_ = nullptr;
};

}  // namespace weft::ops

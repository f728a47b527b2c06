#pragma once

#include <memory>
#include <utility>

#include "weft/jit/runtime/tensor.h"
#include "weft/ops/destination.h"

namespace weft::nn {

/// The accumulator of one tensor's gradient. A copy names the same sum. It does not keep the tensor alive, so
/// a backward step saves only the values that it reads.
///
/// The sum is absent, not zero, until something contributes to it.
class Gradient {
 public:
  /// A gradient that is not required, and so drops what it is given.
  Gradient() = default;
  /// With the shape and the device of `of`, summed in `dtype`.
  Gradient(const Tensor& of, DType dtype);

  [[nodiscard]] bool wanted() const { return sum_ != nullptr; }
  /// The dtype of the sum. The gradient must be wanted.
  [[nodiscard]] DType dtype() const;

  /// Adds a tensor that nothing else will read, so that later contributions may overwrite it.
  void add(const Tensor& contribution) const;
  /// Adds a tensor that others read too. It is copied only if another contribution follows.
  void add_shared(const Tensor& contribution) const;
  /// Where an operator writes the next contribution: the first stores, and later ones add.
  [[nodiscard]] ops::Destination destination() const;

  /// The sum so far.
  [[nodiscard]] Tensor value() const;
  /// The same, and leaves it absent, so that its memory is freed with the result.
  [[nodiscard]] Tensor take() const;
  void clear() const;

  bool operator==(const Gradient&) const = default;

 private:
  struct Sum;
  std::shared_ptr<Sum> sum_;
};

/// A tensor, and its gradient if it requires one.
class Variable {
 public:
  /// An absent variable.
  Variable() = default;
  explicit Variable(Tensor value, Gradient gradient = {})
      : value_(std::move(value)), gradient_(std::move(gradient)) {}

  /// A variable whose gradient is wanted, in its own dtype.
  static Variable tracked(const Tensor& value) { return Variable(value, Gradient(value, value.dtype())); }

  [[nodiscard]] const Tensor& value() const { return value_; }
  [[nodiscard]] const Gradient& gradient() const { return gradient_; }

 private:
  Tensor value_;
  Gradient gradient_;
};

}  // namespace weft::nn

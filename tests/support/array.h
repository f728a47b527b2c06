// Host arrays of doubles, in which tests write their references.
#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <vector>

#include "weft/jit/runtime/tensor.h"

namespace weft::test {

struct Array {
  Shape shape;
  std::vector<double> values;  ///< Row-major.

  Array(Shape shape, std::vector<double> values);
  /// A copy of a tensor of any dtype.
  Array(const Tensor& tensor);  // NOLINT(*-explicit-*)
  static Array filled(const Shape& shape, double value = 0);

  [[nodiscard]] int64_t size(size_t dimension) const { return shape.at(dimension); }
  double& operator()(std::integral auto... index) { return values[offset({index...})]; }
  double operator()(std::integral auto... index) const { return values[offset({index...})]; }

  [[nodiscard]] Tensor to(Device device, DType dtype = f32) const;

 private:
  [[nodiscard]] size_t offset(std::initializer_list<int64_t> index) const;
};

/// Elementwise, on arrays of one shape.
Array zip(const Array& a, const Array& b, const std::function<double(double, double)>& combine);
Array operator+(const Array& a, const Array& b);
Array operator*(double factor, Array a);
/// Σ a·b over all elements.
double inner(const Array& a, const Array& b);

/// The gradient of `function` at `point`, by central differences: two calls for each element.
Array numeric_gradient(const std::function<double(const Array&)>& function, Array point, double step = 1e-5);

inline Array row(double first, double second) { return {{1, 2}, {first, second}}; }

}  // namespace weft::test

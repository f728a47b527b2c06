#include "weft/tests/support/array.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>
#include <utility>

namespace weft::test {
namespace {

template <class To, class From>
std::vector<To> converted(const std::vector<From>& values) {
  return {values.begin(), values.end()};
}

}  // namespace

Array::Array(Shape shape, std::vector<double> values) : shape(std::move(shape)), values(std::move(values)) {
  if (std::ssize(this->values) != element_count(this->shape)) {
    throw std::invalid_argument("the values do not fill " + to_string(this->shape));
  }
}

Array::Array(const Tensor& tensor)
    : Array(tensor.shape(), is_float(tensor.dtype()) ? converted<double>(tensor.to_floats())
                                                     : converted<double>(tensor.to_integers())) {}

Array Array::filled(const Shape& shape, double value) {
  return {shape, std::vector<double>(element_count(shape), value)};
}

Tensor Array::to(Device device, DType dtype) const {
  return is_float(dtype) ? Tensor::from_floats(converted<float>(values), shape, dtype, device)
                         : Tensor::from_integers(converted<int64_t>(values), shape, dtype, device);
}

size_t Array::offset(std::initializer_list<int64_t> index) const {
  if (index.size() != shape.size()) throw std::out_of_range("wrong rank for " + to_string(shape));
  int64_t offset = 0;
  for (auto size = shape.begin(); const int64_t position : index) {
    if (position < 0 || position >= *size) throw std::out_of_range("an index is outside " + to_string(shape));
    offset = offset * *size++ + position;
  }
  return offset;
}

Array zip(const Array& a, const Array& b, const std::function<double(double, double)>& combine) {
  if (a.shape != b.shape) throw std::invalid_argument(to_string(a.shape) + " is not " + to_string(b.shape));
  Array result = a;
  std::ranges::transform(a.values, b.values, result.values.begin(), combine);
  return result;
}

Array operator+(const Array& a, const Array& b) { return zip(a, b, std::plus()); }

Array operator*(double factor, Array a) {
  for (double& value : a.values) value *= factor;
  return a;
}

double inner(const Array& a, const Array& b) {
  const Array products = zip(a, b, std::multiplies());
  return std::accumulate(products.values.begin(), products.values.end(), 0.0);
}

Array numeric_gradient(const std::function<double(const Array&)>& function, Array point, double step) {
  Array gradient = point;
  for (size_t i = 0; i < point.values.size(); ++i) {
    const double centre = point.values[i];
    point.values[i] = centre + step;
    const double above = function(point);
    point.values[i] = centre - step;
    gradient.values[i] = (above - function(point)) / (2 * step);
    point.values[i] = centre;
  }
  return gradient;
}

}  // namespace weft::test

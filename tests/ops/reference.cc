#include "weft/tests/ops/reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

namespace weft::test::reference {
namespace {

void for_each_row(Array& x, const std::function<void(std::span<double>)>& visit) {
  const size_t width = x.shape.back();
  for (size_t first = 0; first < x.values.size(); first += width)
    visit(std::span(x.values).subspan(first, width));
}

}  // namespace

Array matmul(const Array& a, const Array& b) {
  const int64_t depth = a.size(1);
  const int64_t width = b.size(1);
  Array c = Array::filled({a.size(0), width});
  for (int64_t m = 0; m < a.size(0); ++m) {
    for (int64_t k = 0; k < depth; ++k) {
      const double factor = a(m, k);
      for (int64_t n = 0; n < width; ++n) c.values[m * width + n] += factor * b.values[k * width + n];
    }
  }
  return c;
}

Array transposed(const Array& matrix) {
  Array result = Array::filled({matrix.size(1), matrix.size(0)});
  for (int64_t i = 0; i < matrix.size(0); ++i) {
    for (int64_t j = 0; j < matrix.size(1); ++j) result(j, i) = matrix(i, j);
  }
  return result;
}

Array at(const Array& x, int64_t index) {
  return {{x.shape.begin() + 1, x.shape.end()}, rows(x, index, index + 1).values};
}

Array rows(const Array& x, int64_t begin, int64_t end) {
  const int64_t width = element_count({x.shape.begin() + 1, x.shape.end()});
  Shape shape = x.shape;
  shape.front() = end - begin;
  return {shape, {x.values.begin() + begin * width, x.values.begin() + end * width}};
}

Array gathered(const Array& x, const Array& indices) {
  std::vector<Array> parts;
  parts.reserve(indices.values.size());
  for (const double index : indices.values) parts.push_back(at(x, std::lround(index)));
  return joined(parts, {std::ssize(parts), x.size(1)});
}

Array joined(const std::vector<Array>& parts, const Shape& shape) {
  std::vector<double> values;
  for (const Array& part : parts) values.insert(values.end(), part.values.begin(), part.values.end());
  return {shape, values};
}

Array softmax(Array x) {
  for_each_row(x, [](std::span<double> row) {
    const double peak = std::ranges::max(row);
    for (double& value : row) value = std::exp(value - peak);
    const double total = std::accumulate(row.begin(), row.end(), 0.0);
    for (double& value : row) value /= total;
  });
  return x;
}

Array rms_norm(Array x, const Array& weight, double epsilon) {
  for_each_row(x, [&](std::span<double> row) {
    const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
    const double rms = std::sqrt(squares / static_cast<double>(row.size()) + epsilon);
    for (size_t i = 0; i < row.size(); ++i) row[i] *= weight.values[i] / rms;
  });
  return x;
}

double swiglu(double gate, double up) { return gate / (1 + std::exp(-gate)) * up; }

}  // namespace weft::test::reference

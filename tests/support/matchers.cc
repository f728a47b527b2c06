#include "weft/tests/support/matchers.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <utility>

namespace weft {

void PrintTo(const Tensor& tensor, std::ostream* stream) {
  *stream << (tensor.defined() ? to_string(tensor.dtype()) + " " + to_string(tensor.shape()) : "absent");
}

namespace test {
namespace {

double root_mean_square(std::span<const double> values) {
  double squares = 0;
  for (const double value : values) squares += std::isfinite(value) ? value * value : 0;
  return values.empty() ? 0 : std::sqrt(squares / static_cast<double>(values.size()));
}

bool agree(double actual, double expected, double allowed) {
  if (std::isnan(expected)) return std::isnan(actual);
  return std::isinf(expected) ? actual == expected : std::abs(actual - expected) <= allowed;
}

Shape index_of(int64_t offset, Shape shape) {
  for (size_t d = shape.size(); d-- > 0;) offset /= std::exchange(shape[d], offset % shape[d]);
  return shape;
}

class CloseMatcher final : public testing::MatcherInterface<const Tensor&> {
 public:
  CloseMatcher(Array expected, double tolerance) : expected_(std::move(expected)), tolerance_(tolerance) {}

  bool MatchAndExplain(const Tensor& tensor, testing::MatchResultListener* listener) const override {
    constexpr int kShown = 4;
    if (!tensor.defined() || tensor.shape() != expected_.shape) return false;
    const Array actual(tensor);
    const std::span<const double> expected = expected_.values;
    const size_t width = expected_.shape.empty() ? 1 : expected_.shape.back();
    const double overall = root_mean_square(expected);
    double typical = 0;
    int64_t wrong = 0;
    for (size_t i = 0; i < expected.size(); ++i) {
      if (i % width == 0) typical = std::max(overall, root_mean_square(expected.subspan(i, width)));
      const double allowed = tolerance_ * (std::abs(expected[i]) + typical);
      if (agree(actual.values[i], expected[i], allowed) || ++wrong > kShown) continue;
      *listener << "\n  " << to_string(index_of(static_cast<int64_t>(i), expected_.shape)) << " is "
                << actual.values[i] << ", not " << expected[i] << " ± " << allowed;
    }
    if (wrong > 0) *listener << "\n  " << wrong << " of " << expected.size() << " elements are wrong";
    return wrong == 0;
  }

  void DescribeTo(std::ostream* stream) const override {
    *stream << "has shape " << to_string(expected_.shape) << " and a relative error of at most "
            << tolerance_;
  }

 private:
  Array expected_;
  double tolerance_;
};

}  // namespace

double tolerance(DType dtype, int64_t terms, int roundings) {
  constexpr double kF32 = 0x1p-24;
  // A GPU's exp, log and rsqrt are each off by a few units in the last place.
  constexpr double kFastFunctions = 16 * kF32;
  double unit = kF32;
  if (is_half(dtype)) unit = dtype == f16 ? 0x1p-11 : 0x1p-8;
  return roundings * (unit + kFastFunctions + 4 * kF32 * std::sqrt(static_cast<double>(terms)));
}

testing::Matcher<const Tensor&> IsClose(Array expected, double tolerance) {
  return testing::MakeMatcher(new CloseMatcher(std::move(expected), tolerance));
}

testing::Matcher<const Tensor&> IsExactly(Array expected) { return IsClose(std::move(expected), 0); }

}  // namespace test
}  // namespace weft

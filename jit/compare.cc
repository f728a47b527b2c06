#include "weft/jit/compare.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "weft/jit/runtime/element_position.h"
#include "weft/jit/tolerance.h"

namespace weft {
namespace {

double finite_root_mean_square(const std::vector<float>& values) {
  double squares = 0;
  for (const double value : values) squares += std::isfinite(value) ? value * value : 0;
  return std::sqrt(squares / static_cast<double>(std::max<size_t>(values.size(), 1)));
}

template <class T, class Matches>
void check_elements(const std::string& what, const Shape& shape, const std::vector<T>& actual,
                    const std::vector<T>& expected, Matches matches) {
  int64_t first = 0;
  int64_t wrong = 0;
  for (int64_t i = 0; i < std::ssize(actual); ++i) {
    if (!matches(actual[i], expected[i]) && wrong++ == 0) first = i;
  }
  if (wrong == 0) return;
  throw MismatchError(absl::StrCat(what, ": element ", to_string(jit::element_position(first, shape)), " is ",
                                   actual[first], ", expected ", expected[first], "; ", wrong, " of ",
                                   actual.size(), " differ"));
}

}  // namespace

void check_close(const std::string& what, const Tensor& actual, const Tensor& expected,
                 std::optional<double> tolerance) {
  if (!actual.defined() || !expected.defined())
    throw ValueError(what + ": an absent tensor cannot be compared");
  const double relative = tolerance.value_or(jit::rounding_tolerance(std::array{actual, expected}));
  if (!std::isfinite(relative) || relative < 0) {
    throw ValueError(
        absl::StrCat(what, ": the tolerance is ", relative, ", needs to be finite and at least 0"));
  }
  if (actual.shape() != expected.shape()) {
    throw MismatchError(absl::StrCat(what, ": the shape is ", to_string(actual.shape()), ", expected ",
                                     to_string(expected.shape())));
  }
  if (!is_float(actual.dtype()) && !is_float(expected.dtype())) {
    return check_elements(what, actual.shape(), actual.to_integers(), expected.to_integers(),
                          std::equal_to());
  }
  const std::vector<float> wanted = expected.to_floats();
  // A sum's error follows its terms, even where they cancel.
  const double typical = finite_root_mean_square(wanted);
  check_elements(what, actual.shape(), actual.to_floats(), wanted, [&](double got, double want) {
    if (std::isnan(want)) return std::isnan(got);
    return std::isinf(want) ? got == want : std::abs(got - want) <= relative * (std::abs(want) + typical);
  });
}

void jit::check_against_interpreter(
    const std::function<std::vector<Tensor>(std::span<const Tensor>)>& function,
    std::span<const Tensor> arguments, std::optional<double> tolerance) {
  std::string device;
  std::vector<Tensor> copies;
  for (const Tensor& argument : arguments) {
    copies.push_back(argument.defined() ? argument.to(Device::interpreter()) : Tensor());
    if (!argument.defined()) continue;
    if (argument.device() == Device::interpreter()) {
      throw DeviceError(
          "check_against_interpreter: the arguments are in the interpreter, need another device");
    }
    device = argument.device().info().id;
  }
  if (device.empty()) throw ValueError("check_against_interpreter: all arguments are absent");

  const std::vector<Tensor> expected = function(copies);
  const std::vector<Tensor> actual = function(arguments);
  const double coarsest = std::max(rounding_tolerance(arguments), rounding_tolerance(actual));
  const auto compare = [&](const char* kind, std::span<const Tensor> got, std::span<const Tensor> wanted) {
    const std::string what = absl::StrCat(device, " against the interpreter, ", kind);
    if (got.size() != wanted.size()) {
      throw MismatchError(absl::StrCat(what, "s: there are ", got.size(), ", expected ", wanted.size()));
    }
    for (size_t i = 0; i < got.size(); ++i) {
      if (!got[i].defined() && !wanted[i].defined()) continue;
      check_close(absl::StrCat(what, " ", i), got[i], wanted[i], tolerance.value_or(coarsest));
    }
  };
  compare("result", actual, expected);
  compare("argument", arguments, copies);
}

}  // namespace weft

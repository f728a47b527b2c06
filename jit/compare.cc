#include "weft/jit/compare.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>

#include "weft/jit/audit.h"
#include "weft/jit/launch.h"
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

void count_differing_bytes(dsl::In a, dsl::In b, dsl::Out count) {
  constexpr int64_t kTile = 4096;
  for (dsl::Scalar i : dsl::tiles(a.size(0), kTile)) {
    const dsl::Scalar differing = sum(a.load({i}, {kTile}) != b.load({i}, {kTile}));
    dsl::when(differing > 0, [&] { count.atomic_add_at({0}, differing); });
  }
}

Tensor bytes_of(const std::string& what, const Tensor& x) {
  if (!x.defined() || !x.is_contiguous()) throw ValueError(what + " needs to be a contiguous tensor");
  return Tensor::wrap(x.data(), {static_cast<int64_t>(x.bytes())}, {}, u8, x.device());
}

}  // namespace

void check_repeatable(const std::string& what, const std::function<std::vector<Tensor>()>& function,
                      int runs) {
  if (runs < 2) throw ValueError(absl::StrCat(what, ": there are ", runs, " runs, and a comparison needs 2"));
  const auto name = [&](size_t i) { return absl::StrCat(what, ": result ", i); };
  // These are copies, since the function may write the same tensors each time.
  std::vector<Tensor> first;
  for (const Tensor& result : function()) {
    const Tensor bytes = bytes_of(name(first.size()), result);
    first.push_back(Tensor::from_bytes(bytes.to_bytes(), bytes.shape(), u8, bytes.device()));
  }
  if (first.empty()) throw ValueError(what + ": the function returns no tensor");
  for (int run = 2; run <= runs; ++run) {
    const std::vector<Tensor> results = function();
    if (!std::ranges::equal(results, first, {}, &Tensor::bytes, &Tensor::bytes))
      throw MismatchError(
          absl::StrCat(what, ": the results of run ", run, " have other sizes than the first's"));
    for (size_t i = 0; i < first.size(); ++i) {
      const Tensor count = Tensor::zeros({1}, i64, first[i].device());
      launch(count_differing_bytes, first[i], bytes_of(name(i), results[i]), count);
      if (const int64_t differing = count.to_integers()[0]; differing > 0) {
        throw MismatchError(absl::StrCat(name(i), " of run ", run, " differs from the first run's in ",
                                         differing, " of ", first[i].bytes(), " bytes"));
      }
    }
  }
}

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

  const Audit audit;
  const std::vector<Tensor> expected = function(copies);
  // Both devices do such an assignment alike, so no comparison can show it.
  for (const Audit::Finding& finding : audit.findings()) {
    if (finding.kind == Audit::Kind::lossy_assignment || finding.kind == Audit::Kind::broadcast_assignment)
      std::cerr << "warning: " + to_string(finding) + "\n";
  }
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

// Checks for the authors of operators.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/tensor.h"

namespace weft {

/// A check found values that differ. The message names the first, and counts them.
class MismatchError : public Error {
 public:
  using Error::Error;
};

/// Throws a MismatchError, which starts with `what`, unless the shapes agree and each element is within
/// tolerance · (|expected| + the root mean square of `expected`). A NaN or an infinity matches only the same
/// value, and integers must be equal. The default tolerance is 1e-4 for f32, and two units in the last place
/// for a half. The devices may differ.
void check_close(const std::string& what, const Tensor& actual, const Tensor& expected,
                 std::optional<double> tolerance = {});

/// Calls `function` `runs` times, and throws a MismatchError, which starts with `what`, unless the contiguous
/// tensors that it returns have the same bits each time. A race shows only when the kernel fills the GPU many
/// times over, so use large tensors.
void check_repeatable(const std::string& what, const std::function<std::vector<Tensor>()>& function,
                      int runs = 100);

// What `check_against_interpreter` is made of, and no part of the interface.
namespace jit {

/// Calls `function` with the first `kCount` of `values` as its arguments.
template <size_t kCount, class Function, class T>
auto call_with(const Function& function, std::span<const T> values) {
  return [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    return function(values[kIndex]...);
  }(std::make_index_sequence<kCount>());
}

void check_against_interpreter(const std::function<std::vector<Tensor>(std::span<const Tensor>)>& function,
                               std::span<const Tensor> arguments, std::optional<double> tolerance);

}  // namespace jit

/// Calls `function` on `arguments`, and on copies of them in the interpreter. Then applies `check_close` to
/// what it returns (a Tensor, a vector of them, or nothing) and to the arguments, which it may have written.
/// The default tolerance is that of the coarsest float among them all. An assignment that loses precision or
/// broadcasts a tile (see Audit) draws a warning on standard error, with its line.
///
///     check_against_interpreter(softmax, {x});
template <class Function, size_t kCount>
void check_against_interpreter(const Function& function, const Tensor (&arguments)[kCount],
                               std::optional<double> tolerance = {}) {
  const auto results = [&](std::span<const Tensor> tensors) -> std::vector<Tensor> {
    if constexpr (std::is_void_v<decltype(jit::call_with<kCount>(function, tensors))>) {
      jit::call_with<kCount>(function, tensors);
      return {};
    } else {
      return {jit::call_with<kCount>(function, tensors)};
    }
  };
  jit::check_against_interpreter(results, arguments, tolerance);
}

}  // namespace weft

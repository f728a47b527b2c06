#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <functional>
#include <ostream>
#include <string>

#include "weft/tests/support/array.h"

namespace weft {

/// GoogleTest finds this by its name.
void PrintTo(const Tensor& tensor, std::ostream* stream);  // NOLINT(*-identifier-naming)

namespace test {

/// The relative error of a sum of `terms` terms in f32, when the values are rounded to `dtype`
/// `roundings` times on their way.
double tolerance(DType dtype, int64_t terms = 1, int roundings = 1);

// NOLINTBEGIN(*-identifier-naming): matchers are named as GoogleMock's are.

/// The shapes agree, and each element is within `tolerance` · (|expected| + typical), where the typical
/// size is the root mean square of its row or of all of `expected`, whichever is larger: a sum's error
/// follows its terms, even where they cancel. A NaN or an infinity matches only its like.
testing::Matcher<const Tensor&> IsClose(Array expected, double tolerance);
/// The same, with no error at all.
testing::Matcher<const Tensor&> IsExactly(Array expected);

// NOLINTEND(*-identifier-naming)

/// The message of the `ErrorType` that `call` throws, for EXPECT_THAT. Any other error fails the test.
template <class ErrorType>
std::string message_of(const std::function<void()>& call) {
  try {
    call();
  } catch (const ErrorType& error) {
    return error.what();
  }
  return "nothing was thrown";
}

}  // namespace test
}  // namespace weft

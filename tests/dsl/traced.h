// Kernels that are traced but never launched.
#pragma once

#include <functional>
#include <vector>

#include "weft/dsl/kernel.h"
#include "weft/dsl/trace.h"

namespace weft::test {

/// Three f32 matrices, which are parameters 0 to 2, and the instance's number.
struct Views {
  dsl::In in{0};
  dsl::Out out{1};
  dsl::InOut both{2};
  dsl::Scalar instance;

  static std::vector<ir::Parameter> parameters() {
    using Kind = ir::Parameter::Kind;
    return {{Kind::in, f32, 2, 1}, {Kind::out, f32, 2, 1}, {Kind::in_out, f32, 2, 1}};
  }
};

/// A kernel with `body` inside its parallel loop.
inline ir::Kernel trace_instance(const std::function<void(const Views&)>& body) {
  return dsl::trace(Views::parameters(), i32, [&] {
    for (dsl::Scalar i : dsl::grid(4)) body({.instance = i});
  });
}

}  // namespace weft::test

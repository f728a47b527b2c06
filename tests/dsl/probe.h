// Checks many tiles of one kernel against host arrays, since each kernel is slow to compile.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "weft/jit/launch.h"
#include "weft/tests/support/array.h"

namespace weft::test {

/// The array whose element at each index is `element(index)`.
Array tabulate(const Shape& shape, const std::function<double(const Shape&)>& element);
Array map(Array array, const std::function<double(double)>& function);
/// Whole numbers from `low` to `high`, which every dtype and every order of summing keeps exact.
Array whole_numbers(const Shape& shape, int64_t low, int64_t high, uint32_t seed);
double at(const Array& array, const Shape& index);

/// The kernel's side of `probe`.
class Probe {
 public:
  virtual ~Probe() = default;

  /// A tile that is loaded at run time, so that nothing computed from it is folded.
  virtual dsl::Tile input(const Array& values, DType dtype = f32) = 0;
  /// Fails the test at the caller's line unless `tile` turns out as `expected`: see IsClose.
  virtual void expect(const dsl::Tile& tile, const Array& expected, double tolerance = 0,
                      dsl::Location location = dsl::Location::current()) = 0;
};

/// Runs `body` as the one instance of a kernel, and then checks what it expected.
void probe(Device device, int warps, const std::function<void(Probe&)>& body);

}  // namespace weft::test

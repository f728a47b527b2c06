#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/dsl/evaluate.h"
#include "weft/dsl/ir.h"

namespace weft::jit {

/// What holds for every element of a value on every run.
struct Fact {
  /// A power of two that divides it, for integers.
  int64_t divisor = 1;
  /// Its value, if it is a constant or a broadcast one.
  std::optional<ir::Word> constant;
  /// For integers, provided that no arithmetic on the way to it overflows.
  bool non_negative = false;
};

/// One fact for each value. Expects folded constants.
[[nodiscard]] std::vector<Fact> find_facts(const ir::Kernel& kernel);

}  // namespace weft::jit

// Looking inside a kernel. Both functions belong in the parallel loop, and make each launch wait for its
// kernel.
#pragma once

#include <string_view>

#include "weft/dsl/tile.h"

namespace weft::dsl {

/// Shows a value on standard output when the kernel has ended, in the order of the instances.
void print(std::string_view label, const Operand& value);

/// If any element of `condition` is false, the kernel still runs to its end, and `launch` then throws a
/// CheckError with `message`.
void check(const Operand& condition, std::string_view message);

}  // namespace weft::dsl

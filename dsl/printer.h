#pragma once

#include <string>

#include "weft/dsl/ir.h"

namespace weft::ir {

std::string to_string(OpKind kind);

/// As in "bf16[128, 64]", or "i32" for a scalar.
std::string to_string(const Type& type);

/// Readable text that holds everything which affects the compiled code, so it also serves as a
/// cache key. Values are numbered in order of appearance.
std::string to_string(const Kernel& kernel);

}  // namespace weft::ir

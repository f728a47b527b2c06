// A plain, slow reading of the IR, and the definition of its meaning.
#pragma once

#include <span>

#include "weft/jit/runtime/runtime.h"

namespace weft::jit {

/// Runs the kernel's instances one after another, in order.
void interpret(const ir::Kernel& kernel, std::span<const Argument> arguments);

}  // namespace weft::jit

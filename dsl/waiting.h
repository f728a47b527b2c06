// Finds the loops that could hang. Not part of the public interface.
#pragma once

#include "weft/dsl/ir.h"

namespace weft::dsl {

/// Whether the condition of a while loop polls memory, and depends on nothing that the loop moves on. That
/// holds for a wait for a flag and for a spin lock. It does not for a loop that draws tickets from a counter,
/// or that retries a compare-and-swap with what it has just read.
bool waits_for_another_instance(const ir::Kernel& kernel, const ir::Op& loop);

}  // namespace weft::dsl

// A device that only counts memory, to learn what a program would need without running it.
#pragma once

#include "weft/jit/runtime/device.h"

namespace weft::jit {

/// Operators treat it as the device that `like` describes, and its allocator keeps the same accounts. But its
/// tensors have no elements: kernels do nothing, and reads give zeros. It never runs out of memory, and
/// each thread has its own.
Device counting_device(const DeviceInfo& like);

bool only_counts(Device device);

}  // namespace weft::jit

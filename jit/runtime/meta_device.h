// Like PyTorch's meta device, this one only counts memory. It tells what a program would need.
#pragma once

#include <functional>
#include <memory>

#include "weft/jit/runtime/runtime.h"

namespace weft::jit {

/// Operators treat it as the device that `like` describes, and its allocator keeps the same accounts. But its
/// tensors have no elements: kernels do nothing, and reads give zeros. It never runs out of memory, and
/// each thread has its own.
Device meta_device(const DeviceInfo& like);

using Compiler = std::function<std::unique_ptr<Executable>(const ir::Kernel&)>;
/// A new such device, whose kernels are what `compiler` gives.
Device compiling_device(const DeviceInfo& like, Compiler compiler);

bool is_meta(Device device);

}  // namespace weft::jit

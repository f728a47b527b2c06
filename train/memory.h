// Sizes in bytes are real numbers here, since a config may ask for more than an integer holds.
#pragma once

#include <string_view>

#include "weft/jit/runtime/device.h"

namespace weft::train {

/// Throws an OutOfMemoryError if `what` cannot fit even on an empty device.
void require_room(std::string_view what, double bytes, Device device);

constexpr double gibibytes(double bytes) { return bytes / (1 << 30); }

}  // namespace weft::train

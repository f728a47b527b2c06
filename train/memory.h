// Sizes in bytes are real numbers here, since a config may ask for more than an integer holds.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "weft/jit/runtime/device.h"
#include "weft/nn/models/config.h"
#include "weft/nn/placement.h"

namespace weft::train {

/// Throws an OutOfMemoryError if `what` cannot fit even on an empty device.
void require_room(std::string_view what, double bytes, Device device);

/// The same for a model's weights, of which the device holds an equal share with `ranks` - 1 others.
void require_room_for_weights(const nn::ModelConfig& config, const nn::Placement& placement, int ranks = 1);

/// Runs `work`, and adds `advice` to the message of an OutOfMemoryError.
void with_memory_advice(const std::string& advice, const std::function<void()>& work);

constexpr double gibibytes(double bytes) { return bytes / (1 << 30); }

}  // namespace weft::train

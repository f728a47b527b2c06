// Estimates of a training step's memory, in bytes. They are real numbers, since a config may ask for more
// than an integer holds.
#pragma once

#include <cstdint>
#include <string_view>

#include "weft/nn/models/config.h"

namespace weft::train {

/// The weights, their gradients and AdamW's state.
double state_bytes(const nn::ModelConfig& config, DType dtype);

/// The most that the activations of a micro-batch of `tokens` take at one time.
double activation_bytes(const nn::ModelConfig& config, DType dtype, int64_t tokens);

/// The rows of a micro-batch, such that a step of `batch` rows of `seq` tokens takes as few as fit the
/// device, of about equal size. It is at least 1, and depends on the device's size, not on what is free.
int64_t largest_micro_batch(const nn::ModelConfig& config, const nn::Placement& placement, int64_t batch,
                            int64_t seq);

/// Throws an OutOfMemoryError if `what` cannot fit even on an empty device.
void require_room(std::string_view what, double bytes, Device device);

constexpr double gibibytes(double bytes) { return bytes / (1 << 30); }

}  // namespace weft::train

#include "weft/train/memory.h"

#include <absl/strings/str_format.h>

#include <string>

#include "weft/dsl/error.h"

namespace weft::train {

void require_room(std::string_view what, double bytes, Device device) {
  const auto capacity = static_cast<double>(device.info().memory_bytes);
  if (bytes <= capacity) return;
  throw OutOfMemoryError(absl::StrFormat("out of memory on %s: %s need %.1f GiB, and it has %.1f GiB",
                                         device.info().id, std::string(what), gibibytes(bytes),
                                         gibibytes(capacity)));
}

void require_room_for_weights(const nn::ModelConfig& config, const nn::Placement& placement, int ranks) {
  double bytes = 0;
  for (const nn::Weight& weight : config.weights(placement.dtype))
    bytes += static_cast<double>(element_count(weight.shape)) * size_of(weight.dtype);
  require_room("the model's weights", bytes / ranks, placement.device);
}

void with_memory_advice(const std::string& advice, const std::function<void()>& work) {
  try {
    work();
  } catch (const OutOfMemoryError& error) {
    throw OutOfMemoryError(error.what() + ("; " + advice));
  }
}

}  // namespace weft::train

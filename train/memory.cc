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

}  // namespace weft::train

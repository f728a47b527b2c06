#include "weft/jit/cuda/target.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <utility>

#include "weft/dsl/error.h"

namespace weft::jit::cuda {

Target Target::named(const std::string& architecture) {
  // Compute capabilities, with the KiB of shared memory that a block can have.
  constexpr auto kKnown = std::to_array<std::pair<int, int>>(
      {{80, 163}, {86, 99}, {87, 163}, {89, 99}, {90, 227}, {100, 227}, {103, 227}, {120, 99}, {121, 99}});
  std::string names;
  for (const auto& [capability, kibibytes] : kKnown) {
    for (const bool portable : {false, true}) {
      Target target = of(capability, kibibytes * 1024, portable);
      if (target.architecture == architecture) return target;
      if (!names.ends_with(target.architecture))
        absl::StrAppend(&names, names.empty() ? "" : ", ", target.architecture);
    }
  }
  throw DeviceError(absl::StrCat("unknown target '", architecture, "': use one of ", names));
}

}  // namespace weft::jit::cuda

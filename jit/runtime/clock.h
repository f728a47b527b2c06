#pragma once

#include <chrono>

namespace weft::jit {

/// The host's steady clock.
inline double seconds_now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace weft::jit

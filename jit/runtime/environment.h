#pragma once

#include <cstdlib>
#include <string>

namespace weft::jit {

/// An environment variable's value. One that is not set is empty, and one that is empty counts as not set.
inline std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace weft::jit

// What the program says of a cache that it could not write to.
#pragma once

#include <string>

#include "weft/dsl/error.h"
#include "weft/jit/tune/results.h"

namespace weft::train {

/// The problem since the last call, with its remedy, or "".
inline std::string take_cache_problem() {
  const std::string problem = tune::cache_problem();
  return problem.empty() ? "" : problem + "; WEFT_CACHE_DIR can name another folder";
}

/// For a command whose whole purpose is to store something, a warning would be too little.
inline void require_stored() {
  if (const std::string problem = take_cache_problem(); !problem.empty()) throw FileError(problem);
}

}  // namespace weft::train

#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/environment.h"
#include "weft/jit/tune/results.h"

namespace weft::bench {

/// An empty cache folder while it lives, so that tuning neither finds the user's winners nor replaces them.
/// The process has no winners afterwards.
class PrivateCache {
 public:
  PrivateCache() {
    if (mkdtemp(folder_.data()) == nullptr) throw FileError("cannot create " + folder_);
    setenv("WEFT_CACHE_DIR", folder_.c_str(), 1);
    tune::clear_cache();
  }
  PrivateCache(const PrivateCache&) = delete;
  PrivateCache& operator=(const PrivateCache&) = delete;
  ~PrivateCache() {
    tune::clear_cache();
    std::filesystem::remove_all(folder_);
    setenv("WEFT_CACHE_DIR", before_.c_str(), 1);
  }

 private:
  std::string before_ = jit::environment("WEFT_CACHE_DIR");
  std::string folder_ = std::filesystem::temp_directory_path() / "weft-bench-XXXXXX";
};

}  // namespace weft::bench

#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace weft::jit {

/// A 128-bit hash in hexadecimal, the same in every process.
std::string digest(const std::string& bytes);

/// The bytes stored on disk under `key`, or else those that `build` gives, which are then stored.
/// The key holds all that the bytes depend on but Weft's own version, which is added here. Key on
/// generated code rather than on IR, so that a changed compiler never meets its former output.
///
/// The folder is $WEFT_CACHE_DIR, else $XDG_CACHE_HOME/weft, else ~/.cache/weft. Processes may share it.
/// A damaged or foreign entry is a miss, and a cache that cannot be written only costs time.
std::string load_or_build(std::string_view key, const std::function<std::string()>& build);

}  // namespace weft::jit

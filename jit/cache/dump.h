#pragma once

#include <string>

namespace weft::jit {

/// If $WEFT_DUMP_DIR names a folder, writes `text` to the file `name` in it, for people to read.
/// Throws FileError.
void dump(const std::string& name, const std::string& text);

}  // namespace weft::jit

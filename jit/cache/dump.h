#pragma once

#include <filesystem>
#include <string>

#include "weft/dsl/ir.h"

namespace weft::jit {

/// The files that show people how one kernel was compiled, if $WEFT_DUMP_DIR names a folder for them. Their
/// names start with the kernel's and a hash of its IR.
class Dump {
 public:
  /// One that writes nothing.
  Dump() = default;
  explicit Dump(const ir::Kernel& traced);

  [[nodiscard]] bool wanted() const { return !stem_.empty(); }
  /// Throws FileError.
  void write(const std::string& extension, const std::string& text) const;

 private:
  std::filesystem::path stem_;
};

}  // namespace weft::jit

// Exported kernels. docs/formats.md describes the file.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace weft::jit {

struct KernelFile {
  std::string release;
  std::string target;
  /// A tuning export.
  std::string tuning;
  /// By the digest of their source. A program generates that again, so a changed kernel is never mistaken.
  std::map<std::string, std::string> binaries;

  [[nodiscard]] std::string to_bytes() const;
  /// A ValueError starts with `origin`.
  static KernelFile parse(std::string_view bytes, const std::string& origin);
};

/// Keeps the file's binaries for as long as the process lives. Threads may share them.
void import_binaries(const KernelFile& file);
std::optional<std::string> imported_binary(const std::string& target, const std::string& source);

}  // namespace weft::jit

// Reading and writing files. Every failure is a FileError that names the file and the cause.
#pragma once

#include <cstddef>
#include <cstdio>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "weft/nn/io/mapped_file.h"  // IWYU pragma: export
#include "weft/nn/io/partial_path.h"
#include "weft/nn/io/path.h"  // IWYU pragma: export

namespace weft::nn {

/// A text file as UTF-8 with "\n" for line ends, however it was saved: with a byte-order mark, with
/// CRLF, or as UTF-16. It may be a pipe.
std::string read_text(const Path& path);

/// Writes beside `path` and renames, so that a reader finds the old file or the whole new one.
class StagedFile {
 public:
  explicit StagedFile(Path path);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  /// Without a `commit`, leaves nothing behind.
  ~StagedFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void commit();

 private:
  Path path_;
  std::optional<PartialPath> staging_;
  std::FILE* file_ = nullptr;
};

void write_text(const Path& path, std::string_view text);

/// With its parents. It may exist already.
void create_folder(const Path& path);

/// Throws "cannot <action> <path>: <the meaning of errno>".
[[noreturn]] void throw_file_error(std::string_view action, const Path& path);

}  // namespace weft::nn

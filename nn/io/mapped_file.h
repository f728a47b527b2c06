// Files that are read long after they were opened, and that a user may overwrite in between.
#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "weft/nn/io/path.h"

namespace weft::nn {

/// A file's identity, size and modification time, at the time when this was made.
class FileStamp {
 public:
  explicit FileStamp(Path path);
  FileStamp(Path path, const struct stat& status);

  /// Whether the file was written in place, as `cp` does. That changes what a mapping of it holds.
  [[nodiscard]] bool is_overwritten() const;
  /// Calls `refuse` if the file was overwritten, or if its path now leads to another file.
  void require_unchanged() const;
  /// Throws a FileError which says that the file has changed.
  [[noreturn]] void refuse() const;

 private:
  [[nodiscard]] bool is_same_file(const struct stat& now) const;
  [[nodiscard]] bool has_same_content(const struct stat& now) const;

  Path path_;
  struct stat status_{};
};

/// A file's bytes, read from disk when they are first touched. Touch them inside `read_mapped`.
class MappedFile {
 public:
  explicit MappedFile(const Path& path);

  [[nodiscard]] std::span<const std::byte> bytes() const;

  struct Mapping;

 private:
  /// Null for an empty file.
  std::shared_ptr<Mapping> mapping_;
};

/// Calls `read`, which on this thread may touch the whole mapped file that holds `bytes`. If that file has
/// been overwritten or cut short, the result is a FileError that names it, and not a SIGBUS or other content.
/// Bytes that lie in no `MappedFile` are read unchecked.
void read_mapped(std::span<const std::byte> bytes, const std::function<void()>& read);

}  // namespace weft::nn

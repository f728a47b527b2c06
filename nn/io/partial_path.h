// Files and folders that are still being written, and that must not outlive an error or an interrupt.
#pragma once

#include <functional>

#include "weft/nn/io/path.h"

namespace weft::nn {

/// Whatever is at the path when this dies is removed, so a writer renames what it has finished.
class PartialPath {
 public:
  /// Calls `create`, which makes the file or folder.
  PartialPath(Path path, const std::function<void(const Path&)>& create);
  PartialPath(const PartialPath&) = delete;
  PartialPath& operator=(const PartialPath&) = delete;
  ~PartialPath();

  [[nodiscard]] const Path& path() const { return path_; }

  /// Runs `work` to its end, even if the process is interrupted. It may make no other PartialPath.
  static void without_interruption(const std::function<void()>& work);
  /// Removes all that exist, and calls `end_process` before any other thread can make another.
  static void abandon_all(const std::function<void()>& end_process);

 private:
  Path path_;
};

}  // namespace weft::nn

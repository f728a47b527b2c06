#pragma once

#include <cstddef>
#include <cstdio>
#include <functional>
#include <memory>
#include <span>
#include <vector>

namespace weft::train {

/// Bytes, with whatever keeps them in place.
struct SharedBytes {
  std::shared_ptr<const void> owner;
  std::span<const std::byte> bytes;
};

using ByteSink = std::function<void(std::span<const std::byte>)>;

/// Bytes of any amount in bounded memory. Beyond a few megabytes they move to a file in $TMPDIR that has no
/// name, so nothing is left behind however the process ends.
class Spill {
 public:
  void write(std::span<const std::byte> bytes);

  /// Each of these comes after the last `write`.
  void copy_to(const ByteSink& sink);
  SharedBytes map();

 private:
  void flush();

  std::vector<std::byte> buffer_;
  std::shared_ptr<std::FILE> file_;
  size_t file_size_ = 0;
};

}  // namespace weft::train

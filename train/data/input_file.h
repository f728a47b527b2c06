#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "weft/nn/io/files.h"
#include "weft/train/data/spill.h"

namespace weft::train {

/// The files of `paths`, with each folder replaced by all under it in order of their names. Hidden files,
/// READMEs and licences in a folder are left out.
std::vector<nn::Path> list_files(std::span<const nn::Path> paths);

/// A file or a pipe, read from front to back and unpacked if it is gzip or zstd.
class InputFile {
 public:
  /// Where `is_raw`, any bytes may come first, so the name must also say that the file is compressed.
  explicit InputFile(nn::Path path, bool is_raw = false);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  [[nodiscard]] const nn::Path& path() const { return path_; }
  /// In lower case, and without that of its compression.
  [[nodiscard]] std::string extension() const;
  /// Whether any part of its content can be read directly.
  [[nodiscard]] bool is_plain() const;
  /// Of a compressed file: how many of its bytes the content so far came from.
  [[nodiscard]] int64_t packed_bytes_taken() const { return stored_bytes_ - std::ssize(packed_); }
  /// Whether the system has failed to read it, which says nothing about its content.
  [[nodiscard]] bool has_read_error() const { return std::ferror(file_.get()) != 0; }

  /// The next bytes, which are a whole block but at the end. They stay until `read` has given them.
  std::string_view peek();
  std::string read();
  /// All of the content, in place of any `read`.
  SharedBytes map();

  class Codec;

 private:
  std::string read_stored();
  std::string unpack();

  nn::Path path_;
  std::shared_ptr<std::FILE> file_;
  std::unique_ptr<Codec> codec_;
  int64_t stored_bytes_ = 0;
  std::string stored_;
  /// The end of `stored_` that the codec has yet to take.
  std::string_view packed_;
  bool is_whole_ = false;
  std::string next_;
};

}  // namespace weft::train

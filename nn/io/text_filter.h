#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "weft/nn/io/files.h"

namespace weft::nn {

/// Turns a text file's bytes, as they come, into UTF-8 with "\n" for line ends. It drops a byte-order mark,
/// and converts UTF-16 that starts with one.
class TextFilter {
 public:
  /// The byte-order mark, in UTF-8.
  static constexpr std::string_view kMark = "\xEF\xBB\xBF";

  /// `path` names the file in an error.
  explicit TextFilter(Path path) : path_(std::move(path)) {}

  /// Appends to `text` what `bytes` complete. No bytes mean the file's end.
  void push(std::string_view bytes, std::string& text);

  static bool is_utf16(std::string_view start) {
    return start.starts_with("\xFF\xFE") || start.starts_with("\xFE\xFF");
  }
  /// Appends `bytes` with CRLF and CR as LF.
  static void append_lines(std::string_view bytes, std::string& text);

 private:
  std::string take_utf16(bool at_end);

  Path path_;
  bool started_ = false;
  /// To iconv; null for UTF-8.
  const char* encoding_ = nullptr;
  std::string pending_;
  int64_t decoded_bytes_ = 0;
  bool after_return_ = false;
};

}  // namespace weft::nn

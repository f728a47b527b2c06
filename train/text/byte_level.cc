#include "weft/train/text/byte_level.h"

#include <absl/strings/str_format.h>

#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

/// These stand for themselves. The others, in order, take the code points from 256 on.
bool is_printable(char32_t byte) {
  return (byte > ' ' && byte <= '~') || (byte > 0xA0 && byte <= 0xFF && byte != 0xAD);
}

std::string unprintable_bytes() {
  std::string bytes;
  for (char32_t byte = 0; byte < 256; ++byte) {
    if (!is_printable(byte)) bytes += static_cast<char>(byte);
  }
  return bytes;
}

}  // namespace

std::optional<std::string> from_byte_level(std::string_view token) {
  static const std::string unprintable = unprintable_bytes();
  std::string bytes;
  for (; !token.empty(); token.remove_prefix(utf8::first(token).size())) {
    const char32_t code = utf8::decode(utf8::first(token));
    if (is_printable(code)) {
      bytes += static_cast<char>(code);
    } else if (code >= 256 && code - 256 < unprintable.size()) {
      bytes += unprintable[code - 256];
    } else {
      return std::nullopt;
    }
  }
  return bytes;
}

std::string fallback_token(uint8_t byte) { return absl::StrFormat("<0x%02X>", byte); }

}  // namespace weft::train

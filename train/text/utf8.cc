#include "weft/train/text/utf8.h"

#include <utf8proc.h>

#include <array>
#include <bit>

namespace weft::train::utf8 {
namespace {

/// How a text starts: `have` bytes that are right so far, of the `need` of a character.
struct Start {
  size_t have;
  size_t need;
};

Start inspect(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {1, 1};
  if (lead < 0xC2 || lead > 0xF4) return {0, 1};
  Start start{1, static_cast<size_t>(std::countl_one(lead))};
  // The second byte tells overlong forms, surrogates and what lies beyond Unicode.
  uint8_t least = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t most = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  for (; start.have < start.need && start.have < text.size(); ++start.have) {
    const auto byte = static_cast<uint8_t>(text[start.have]);
    if (byte < least || byte > most) break;
    least = 0x80;
    most = 0xBF;
  }
  return start;
}

}  // namespace

size_t find_invalid(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const auto [have, need] = inspect(text.substr(at));
    if (have != need) return at;
    at += need;
  }
  return std::string_view::npos;
}

std::string_view first(std::string_view text) {
  size_t size = 1;
  while (size < text.size() && is_continuation(text[size])) ++size;
  return text.substr(0, size);
}

std::string_view last(std::string_view text) {
  size_t begin = text.empty() ? 0 : text.size() - 1;
  while (begin > 0 && is_continuation(text[begin])) --begin;
  return text.substr(begin);
}

char32_t decode(std::string_view character) {
  utf8proc_int32_t code = -1;
  utf8proc_iterate(reinterpret_cast<const uint8_t*>(character.data()), std::ssize(character), &code);
  return code < 0 ? U'\uFFFD' : static_cast<char32_t>(code);
}

std::string encode(char32_t code) {
  std::array<uint8_t, 4> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<int32_t>(code), bytes.data())};
}

bool is_space(std::string_view character) {
  const char32_t code = decode(character);
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

std::string take_whole(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (!rest.empty()) {
    const auto [have, need] = inspect(rest);
    if (have < need && have == rest.size()) break;
    text += have == need ? rest.substr(0, need) : kReplacement;
    rest.remove_prefix(have == 0 ? 1 : have);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

}  // namespace weft::train::utf8

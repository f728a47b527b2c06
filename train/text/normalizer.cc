#include "weft/train/text/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <utility>

#include "weft/train/text/pattern.h"
#include "weft/train/text/stages.h"
#include "weft/train/text/utf8.h"

namespace weft::train {
namespace {

int combining_class(int32_t code) { return utf8proc_get_property(code)->combining_class; }

/// utf8proc's own function orders marks by swapping neighbours, which is quadratic in a long run of them.
void append_normal_form(std::string_view text, utf8proc_option_t options, std::string& result) {
  std::vector<int32_t> codes;
  // The longest decomposition, that of U+FDFA, has 18 code points.
  std::array<int32_t, 18> parts{};
  while (!text.empty()) {
    const std::string_view character = utf8::first(text);
    const auto count = utf8proc_decompose_char(static_cast<int32_t>(utf8::decode(character)), parts.data(),
                                               parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(character.size());
  }
  for (auto end = codes.begin(); end != codes.end();) {
    const auto begin = std::find_if(end, codes.end(), combining_class);
    end = std::find_if_not(begin, codes.end(), combining_class);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, combining_class);
  }
  // U+11A7 joins nothing, but utf8proc 2.8 drops it after a Hangul syllable.
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find(begin + 1, codes.end(), 0x11A7);
    const auto count = utf8proc_normalize_utf32(&*begin, end - begin, options);
    for (const int32_t code : std::span(begin, count)) result += utf8::encode(code);
    begin = end;
  }
}

/// ASCII is in every normal form, and joins nothing that comes before it.
std::string normal_form(std::string_view text, utf8proc_option_t options) {
  const auto is_ascii = [](char byte) { return static_cast<uint8_t>(byte) < 0x80; };
  std::string result;
  result.reserve(text.size());
  while (true) {
    const auto* begin = std::ranges::find_if_not(text, is_ascii);
    if (begin == text.end()) return result.append(text);
    const auto* end = std::find_if(begin, text.end(), is_ascii);
    if (begin != text.begin()) --begin;
    result.append(text.begin(), begin);
    append_normal_form({begin, end}, options, result);
    text = {end, text.end()};
  }
}

std::function<std::string(std::string)> read_step(const nn::Json& step) {
  const std::string type = step["type"].string();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    const auto options =
        static_cast<utf8proc_option_t>(UTF8PROC_STABLE | (type[2] == 'K' ? UTF8PROC_COMPAT : 0) |
                                       (type.back() == 'C' ? UTF8PROC_COMPOSE : UTF8PROC_DECOMPOSE));
    return [options](const std::string& text) { return normal_form(text, options); };
  }
  if (type == "Prepend") {
    return [prefix = step["prepend"].string()](const std::string& text) {
      return text.empty() ? text : prefix + text;
    };
  }
  if (type != "Replace") step["type"].refuse("but Weft has only NFC, NFD, NFKC, NFKD, Prepend and Replace");
  return [pattern = Pattern::read(step["pattern"]),
          content = step["content"].string()](const std::string& text) {
    std::string result;
    pattern.scan(text, [&](std::string_view part, bool matches) { result += matches ? content : part; });
    return result;
  };
}

}  // namespace

Normalizer::Normalizer(const nn::Json& normalizer) {
  for (const nn::Json& step : stages(normalizer, "normalizers"))
    steps_.push_back({read_step(step), step["type"].string() == "Prepend"});
}

std::string Normalizer::apply(std::string_view text, bool continues) const {
  std::string result(text);
  for (const Step& step : steps_) {
    if (!continues || !step.prepends) result = step.apply(std::move(result));
  }
  return result;
}

}  // namespace weft::train

#include "weft/train/text/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>

#include "weft/dsl/error.h"

namespace weft::train {
namespace {

template <auto kFree>
struct Free {
  void operator()(auto* pointer) const { kFree(pointer); }
};

std::string explain(int error) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(error, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

/// Respells what the two syntaxes both take, but mean differently.
std::string from_oniguruma(const std::string& regex) {
  std::string result;
  for (size_t at = 0; at < regex.size();) {
    const std::string part = regex.substr(at, regex[at] == '\\' ? 2 : 1);
    if (part == "\\h" || part == "\\H") throw ValueError("Weft does not support " + part);
    if (regex.compare(at, 2, "&&") == 0) throw ValueError("Weft does not support &&");
    // PCRE2's \s also takes U+180E.
    result += part == "\\s" ? "\\p{White_Space}" : part == "\\S" ? "\\P{White_Space}" : part;
    at += part.size();
  }
  return result;
}

}  // namespace

struct Pattern::Code {
  std::unique_ptr<pcre2_code, decltype(&pcre2_code_free)> compiled{nullptr, pcre2_code_free};
};

Pattern::Pattern(const std::string& text, bool is_literal) {
  const std::string source = is_literal ? text : from_oniguruma(text);
  const uint32_t options = is_literal ? PCRE2_LITERAL : PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  int error = 0;
  PCRE2_SIZE offset = 0;
  const auto code = std::make_shared<Code>();
  code->compiled.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                                     options | PCRE2_UTF, &error, &offset, nullptr));
  if (code->compiled == nullptr) throw ValueError(explain(error));
  // Where this fails, PCRE2 interprets the pattern.
  pcre2_jit_compile(code->compiled.get(), PCRE2_JIT_COMPLETE);
  code_ = code;
}

Pattern Pattern::read(const nn::Json& pattern) {
  const bool is_literal = pattern["String"].present();
  const nn::Json text = pattern[is_literal ? "String" : "Regex"];
  try {
    return {text.string(), is_literal};
  } catch (const ValueError& error) {
    text.refuse(std::string("which is no usable pattern: ") + error.what());
  }
}

void Pattern::scan(std::string_view text, const std::function<void(std::string_view, bool)>& visit) const {
  const std::unique_ptr<pcre2_match_data, Free<pcre2_match_data_free>> match(
      pcre2_match_data_create(1, nullptr));
  const std::unique_ptr<pcre2_match_context, Free<pcre2_match_context_free>> context(
      pcre2_match_context_create(nullptr));
  if (match == nullptr || context == nullptr) throw std::bad_alloc();
  // A sound pattern backtracks over a long run a few times; a runaway one still stops.
  pcre2_set_match_limit(context.get(), std::min<size_t>(1'000'000 + 16 * text.size(), UINT32_MAX));
  const PCRE2_SIZE* found = pcre2_get_ovector_pointer(match.get());
  // PCRE2's own check would go over the whole text at every match.
  uint32_t options = PCRE2_NO_UTF_CHECK;
  for (size_t at = 0; at < text.size(); at = found[1], options |= PCRE2_NOTEMPTY_ATSTART) {
    const auto search = [&](uint32_t more) {
      return pcre2_match(code_->compiled.get(), reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                         options | more, match.get(), context.get());
    };
    int status = search(0);
    // A repeated group outgrows the compiled code's small stack in a long word. The interpreter uses the
    // heap.
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = search(PCRE2_NO_JIT);
    if (status == PCRE2_ERROR_NOMATCH) return visit(text.substr(at), false);
    if (status < 0) throw ValueError("the tokenizer's pattern fails on the text: " + explain(status));
    if (found[0] > at) visit(text.substr(at, found[0] - at), false);
    visit(text.substr(found[0], found[1] - found[0]), true);
  }
}

}  // namespace weft::train

#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "weft/nn/io/json.h"

namespace weft::train {

/// A regular expression as Hugging Face tokenizers spells it, in Oniguruma's syntax. PCRE2 runs it.
class Pattern {
 public:
  /// From {"Regex": "..."} or {"String": "..."}.
  static Pattern read(const nn::Json& pattern);
  static Pattern literal(const std::string& text) { return {text, /*is_literal=*/true}; }
  static Pattern regex(const std::string& text) { return {text, /*is_literal=*/false}; }

  /// Goes through all of `text`, which is valid UTF-8: the matches, and the stretches between them.
  void scan(std::string_view text, const std::function<void(std::string_view, bool matches)>& visit) const;

 private:
  struct Code;

  Pattern(const std::string& text, bool is_literal);

  std::shared_ptr<const Code> code_;
};

}  // namespace weft::train

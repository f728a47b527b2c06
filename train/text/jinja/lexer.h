#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace weft::train::jinja {

struct Token {
  /// The brackets of tags are symbols. A string's text is its value.
  enum class Kind : uint8_t { text, name, symbol, string, number, end };

  Kind kind;
  std::string text;
  int line;
};

/// A template's tokens, with white space trimmed as transformers has it: trim_blocks and lstrip_blocks.
class Tokens {
 public:
  explicit Tokens(std::string_view source);

  [[nodiscard]] const Token& peek(size_t ahead = 0) const;
  const Token& take();

  /// These take `word` for a name or a symbol.
  [[nodiscard]] bool sees(std::string_view word, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  std::string take_name();

  /// Throws a ValueError that starts with the next token's line.
  [[noreturn]] void refuse(const std::string& problem) const;

  /// Bounds the depth of a parser's recursion.
  class Nesting {
   public:
    explicit Nesting(Tokens& tokens);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting() { --tokens_->depth_; }

   private:
    Tokens* tokens_;
  };

 private:
  std::vector<Token> tokens_;
  size_t next_ = 0;
  int depth_ = 0;
};

}  // namespace weft::train::jinja

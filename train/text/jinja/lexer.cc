#include "weft/train/text/jinja/lexer.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <utility>

#include "weft/dsl/error.h"
#include "weft/train/text/jinja/builtins.h"
#include "weft/train/text/utf8.h"

namespace weft::train::jinja {
namespace {

constexpr int kMaxNesting = 64;
constexpr size_t kMaxTokensInTag = 4096;

[[noreturn]] void refuse_at(int line, const std::string& problem) {
  throw ValueError(absl::StrCat("line ", line, ": ", problem));
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {
    if (rest_.ends_with('\n')) rest_.remove_suffix(1);
  }

  std::vector<Token> run() && {
    while (!rest_.empty()) {
      read_text();
      if (!rest_.empty()) read_tag();
    }
    add(Token::Kind::end, "the end");
    return std::move(tokens_);
  }

 private:
  void add(Token::Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view advance(size_t size) {
    const std::string_view passed = rest_.substr(0, size);
    rest_.remove_prefix(passed.size());
    line_ += static_cast<int>(std::ranges::count(passed, '\n'));
    if (!passed.empty()) starts_line_ = passed.ends_with('\n');
    return passed;
  }

  bool accept(std::string_view text) { return rest_.starts_with(text) && !advance(text.size()).empty(); }
  void skip_space() { advance(rest_.size() - strip(rest_, Side::left).size()); }

  void read_text() {
    size_t size = 0;
    const auto opens = [&](std::string_view tag) { return rest_.substr(size).starts_with(tag); };
    while (size < rest_.size() && !opens("{{") && !opens("{%") && !opens("{#")) ++size;
    std::string_view text = rest_.substr(0, size);
    const std::string_view sign = rest_.substr(std::min(size + 2, rest_.size()), 1);
    if (sign == "-") {
      text = strip(text, Side::right);
    } else if (sign != "+" && (opens("{%") || opens("{#"))) {
      const size_t line = text.rfind('\n') + 1;
      if ((line > 0 || starts_line_) && strip(text.substr(line), Side::left).empty())
        text = text.substr(0, line);
    }
    if (!text.empty()) add(Token::Kind::text, text);
    advance(size);
  }

  void read_tag() {
    const std::string_view opening = advance(2);
    if (!accept("-")) accept("+");
    const std::string closing = opening == "{{" ? "}}" : opening == "{%" ? "%}" : "#}";
    const bool is_comment = opening == "{#";
    if (!is_comment) add(Token::Kind::symbol, opening);
    const size_t first = tokens_.size();
    for (int braces = 0;;) {
      skip_space();
      if (rest_.empty()) refuse_at(line_, "a tag lacks its " + closing);
      if (braces == 0 && accept_closing(closing)) break;
      if (is_comment) {
        advance(1);
        continue;
      }
      braces += rest_[0] == '{' ? 1 : rest_[0] == '}' ? -1 : 0;
      read_token();
      if (tokens_.size() - first > kMaxTokensInTag) refuse_at(line_, "a tag is too long");
    }
    if (!is_comment) add(Token::Kind::symbol, closing);
  }

  bool accept_closing(const std::string& closing) {
    if (accept("-" + closing)) {
      skip_space();
    } else if (accept(closing)) {
      if (closing != "}}") accept("\n");
    } else {
      return accept("+" + closing);
    }
    return true;
  }

  void read_token() {
    const auto span_of = [&](size_t size, bool (*belongs)(char)) {
      while (size < rest_.size() && belongs(rest_[size])) ++size;
      return size;
    };
    const auto is_digit = [](char byte) { return absl::ascii_isdigit(byte); };
    const auto is_in_name = [](char byte) { return absl::ascii_isalnum(byte) || byte == '_'; };
    if (rest_[0] == '\'' || rest_[0] == '"') return read_string();
    if (is_digit(rest_[0])) {
      const size_t whole = span_of(0, is_digit);
      // After a dot, as in a.0.1, it is an index.
      const bool has_fraction = tokens_.back().text != "." && rest_.substr(whole).starts_with('.') &&
                                span_of(whole + 1, is_digit) > whole + 1;
      return add(Token::Kind::number, advance(has_fraction ? span_of(whole + 1, is_digit) : whole));
    }
    if (is_in_name(rest_[0])) return add(Token::Kind::name, advance(span_of(0, is_in_name)));
    constexpr std::array kPairs = {"==", "!=", "<=", ">=", "//", "**"};
    const bool is_pair =
        std::ranges::any_of(kPairs, [&](const char* pair) { return rest_.starts_with(pair); });
    add(Token::Kind::symbol, advance(is_pair ? 2 : utf8::first(rest_).size()));
  }

  void read_string() {
    const std::string_view quote = advance(1);
    std::string text;
    while (!accept(quote)) {
      if (rest_.empty()) refuse_at(line_, "a string has no end");
      text += accept("\\") ? read_escape() : std::string(advance(1));
    }
    add(Token::Kind::string, text);
  }

  std::string read_escape() {
    constexpr std::string_view kLetters = "ntrabfv\\'\"";
    constexpr std::string_view kMeanings = "\n\t\r\a\b\f\v\\'\"";
    const std::string letter(advance(1));
    if (letter.empty() || letter == "\n") return "";
    if (const size_t at = kLetters.find(letter); at != std::string_view::npos) return {kMeanings[at]};
    if (letter == "N" || absl::ascii_isdigit(letter[0]))
      refuse_at(line_, "Weft does not support the escape \\" + letter);
    const size_t digits = letter == "x" ? 2 : letter == "u" ? 4 : letter == "U" ? 8 : 0;
    if (digits == 0) return "\\" + letter;
    uint32_t code = 0;
    if (!absl::SimpleHexAtoi(std::string(advance(digits)), &code) || code > 0x10FFFF)
      refuse_at(line_, "the escape \\" + letter + " names no character");
    return utf8::encode(code);
  }

  std::string_view rest_;
  int line_ = 1;
  bool starts_line_ = true;
  std::vector<Token> tokens_;
};

}  // namespace

Tokens::Tokens(std::string_view source) : tokens_(Lexer(source).run()) {}

const Token& Tokens::peek(size_t ahead) const { return tokens_[std::min(next_ + ahead, tokens_.size() - 1)]; }

const Token& Tokens::take() {
  if (peek().kind == Token::Kind::end) refuse("the template ends too soon");
  return tokens_[next_++];
}

bool Tokens::sees(std::string_view word, size_t ahead) const {
  const Token& token = peek(ahead);
  return (token.kind == Token::Kind::name || token.kind == Token::Kind::symbol) && token.text == word;
}

bool Tokens::accept(std::string_view word) {
  if (!sees(word)) return false;
  ++next_;
  return true;
}

void Tokens::expect(std::string_view word) {
  if (!accept(word))
    refuse("expected `" + std::string(word) + "`, and found `" + peek().text.substr(0, 30) + "`");
}

std::string Tokens::take_name() {
  if (peek().kind != Token::Kind::name)
    refuse("expected a name, and found `" + peek().text.substr(0, 30) + "`");
  return take().text;
}

void Tokens::refuse(const std::string& problem) const { refuse_at(peek().line, problem); }

Tokens::Nesting::Nesting(Tokens& tokens) : tokens_(&tokens) {
  if (++tokens.depth_ > kMaxNesting) tokens.refuse("the template nests too deeply");
}

}  // namespace weft::train::jinja

// The values of a template, which behave as Python's do. Misuse is a ValueError.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

namespace weft::train::jinja {

class Value;
using List = std::vector<Value>;
/// In the order in which its keys came. A key that is a whole number is spelled by `spell_key`.
using Dict = std::vector<std::pair<std::string, Value>>;

/// The most bytes and items in one value, or in a template's output.
constexpr size_t kMaxWeight = size_t{1} << 28;

class Value {
 public:
  enum class Kind : uint8_t { undefined, none, boolean, integer, real, string, list, dict, space };

  /// What a name that has no value gives.
  static Value undefined(std::string name);
  /// Jinja's `namespace`, the one value that can change. No other can hold one, so there are no cycles.
  static Value space(const Dict& members);

  /// None.
  Value() = default;
  Value(bool flag) : kind_(Kind::boolean), data_(int64_t{flag ? 1 : 0}) {}
  Value(int64_t number) : kind_(Kind::integer), data_(number) {}
  Value(double number) : kind_(Kind::real), data_(number) {}
  Value(std::string text);
  Value(const char*) = delete;
  Value(List items);
  Value(Dict members);

  [[nodiscard]] bool is(Kind kind) const { return kind_ == kind; }
  [[nodiscard]] bool is_whole() const { return is(Kind::boolean) || is(Kind::integer); }
  [[nodiscard]] bool is_number() const { return is_whole() || is(Kind::real); }
  [[nodiscard]] bool is_true() const;
  /// About the bytes that it takes, with all that it holds.
  [[nodiscard]] size_t weight() const { return weight_; }

  [[nodiscard]] int64_t integer() const;
  [[nodiscard]] double real() const;
  [[nodiscard]] const std::string& string() const;
  [[nodiscard]] const List& list() const;
  /// Of a dict or a namespace. Copies of a value give the same object.
  [[nodiscard]] const Dict& dict() const;

  /// What a loop goes over: items, keys or characters.
  [[nodiscard]] List elements() const;
  /// A member, an item or a character; undefined if there is none.
  [[nodiscard]] Value at(const Value& key) const;
  /// Of a namespace.
  void set(const std::string& name, const Value& value) const;

  /// As Python's str.
  [[nodiscard]] std::string text() const;
  bool operator==(const Value& other) const;

  /// Throws, saying that this value is not `wanted`.
  [[noreturn]] void refuse(const std::string& wanted) const;

 private:
  void hold(const Value& part);
  [[nodiscard]] std::string repr() const;

  Kind kind_ = Kind::none;
  uint8_t depth_ = 0;
  size_t weight_ = 1;
  std::variant<int64_t, double, std::shared_ptr<const std::string>, std::shared_ptr<const List>,
               std::shared_ptr<Dict>>
      data_;
};

/// A string is its own spelling. A whole number starts with a byte that no text has.
std::string spell_key(const Value& key);
Value read_key(const std::string& spelling);

/// Null if there is no such key.
const Value* find(const Dict& dict, std::string_view key);
void assign(Dict& dict, const std::string& key, Value value);

/// `operation` is an arithmetic or comparing operator, `~` or `in`.
Value apply_operator(const std::string& operation, const Value& left, const Value& right);
/// Of two strings, numbers or lists.
bool is_less(const Value& left, const Value& right);
/// Each bound may be none.
Value slice(const Value& whole, const Value& start, const Value& stop, const Value& step);

}  // namespace weft::train::jinja

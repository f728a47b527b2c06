#include "weft/train/text/jinja/value.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "weft/dsl/error.h"
#include "weft/train/text/utf8.h"

namespace weft::train::jinja {
namespace {

using Kind = Value::Kind;
using Text = std::shared_ptr<const std::string>;

constexpr int kMaxDepth = 100;
constexpr char kNumberKey = '\xFF';

void require_light(size_t weight) {
  if (weight > kMaxWeight) throw ValueError("a value grows beyond 256 MiB");
}

std::string spell(double number) {
  const double size = std::abs(number);
  const bool is_fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 64> digits{};
  const auto format = is_fixed ? std::chars_format::fixed : std::chars_format::scientific;
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), number, format).ptr);
  return is_fixed && text.find('.') == std::string::npos ? text + ".0" : text;
}

bool contains(const Value& whole, const Value& part) {
  if (whole.is(Kind::string)) return whole.string().find(part.string()) != std::string::npos;
  const List elements = whole.elements();
  return std::find(elements.begin(), elements.end(), part) != elements.end();
}

Value repeat(const std::string& text, int64_t count) {
  if (count <= 0 || text.empty()) return std::string();
  require_light(std::min<size_t>(count, kMaxWeight + 1) * text.size());
  const size_t size = count * text.size();
  std::string result = text;
  while (result.size() < size) result.append(result, 0, size - result.size());
  return result;
}

Value calculate(const std::string& operation, const Value& left, const Value& right) {
  const double a = left.real();
  const double b = right.real();
  if (b == 0 && (operation == "/" || operation == "//" || operation == "%"))
    throw ValueError("division by zero");
  const double result = operation == "+"    ? a + b
                        : operation == "-"  ? a - b
                        : operation == "*"  ? a * b
                        : operation == "/"  ? a / b
                        : operation == "**" ? std::pow(a, b)
                        : operation == "//" ? std::floor(a / b)
                                            : a - b * std::floor(a / b);
  if (operation == "/" || (operation == "**" && b < 0) || !left.is_whole() || !right.is_whole())
    return result;
  if (std::max({std::abs(a), std::abs(b), std::abs(result)}) >= 0x1p53)
    throw ValueError("Weft does not calculate with whole numbers from 2^53 up");
  return static_cast<int64_t>(result);
}

}  // namespace

Value Value::undefined(std::string name) {
  Value value(std::move(name));
  value.kind_ = Kind::undefined;
  return value;
}

Value Value::space(const Dict& members) {
  Value value(members);
  value.kind_ = Kind::space;
  return value;
}

Value::Value(std::string text) : kind_(Kind::string), weight_(text.size() + 1) {
  require_light(weight_);
  data_ = std::make_shared<const std::string>(std::move(text));
}

Value::Value(List items) : kind_(Kind::list) {
  for (const Value& item : items) hold(item);
  data_ = std::make_shared<const List>(std::move(items));
}

Value::Value(Dict members) : kind_(Kind::dict) {
  for (const auto& member : members) hold(member.second);
  data_ = std::make_shared<Dict>(std::move(members));
}

void Value::hold(const Value& part) {
  if (part.is(Kind::space)) throw ValueError("Weft does not support a namespace inside another value");
  if (part.depth_ == kMaxDepth) throw ValueError("a value nests too deeply");
  depth_ = std::max<int>(depth_, part.depth_ + 1);
  weight_ += part.weight_ + sizeof(Value);
  require_light(weight_);
}

void Value::refuse(const std::string& wanted) const {
  if (is(Kind::undefined)) throw ValueError(*std::get<Text>(data_) + " is undefined");
  throw ValueError(absl::StrCat(repr().substr(0, 60), " is not ", wanted));
}

bool Value::is_true() const {
  if (is_number()) return real() != 0;
  if (is(Kind::string)) return !string().empty();
  if (is(Kind::list)) return !list().empty();
  return is(Kind::space) || (is(Kind::dict) && !dict().empty());
}

int64_t Value::integer() const {
  if (!is_whole()) refuse("a whole number");
  return std::get<int64_t>(data_);
}

double Value::real() const {
  if (!is_number()) refuse("a number");
  return is_whole() ? static_cast<double>(integer()) : std::get<double>(data_);
}

const std::string& Value::string() const {
  if (!is(Kind::string)) refuse("a string");
  return *std::get<Text>(data_);
}

const List& Value::list() const {
  if (!is(Kind::list)) refuse("a list");
  return *std::get<std::shared_ptr<const List>>(data_);
}

const Dict& Value::dict() const {
  if (!is(Kind::dict) && !is(Kind::space)) refuse("a mapping");
  return *std::get<std::shared_ptr<Dict>>(data_);
}

List Value::elements() const {
  List all;
  if (is(Kind::dict)) {
    for (const auto& member : dict()) all.push_back(read_key(member.first));
  } else if (is(Kind::string)) {
    require_light(string().size() * sizeof(Value));
    for (std::string_view rest = string(); !rest.empty(); rest.remove_prefix(all.back().string().size()))
      all.emplace_back(std::string(utf8::first(rest)));
  } else if (!is(Kind::undefined)) {
    all = list();
  }
  return all;
}

Value Value::at(const Value& key) const {
  if (is(Kind::undefined)) refuse("");
  if ((is(Kind::dict) || is(Kind::space)) && (key.is(Kind::string) || key.is_whole())) {
    if (const Value* member = find(dict(), spell_key(key))) return *member;
  } else if (is(Kind::string) && key.is_whole()) {
    return Value(elements()).at(key);
  } else if (is(Kind::list) && key.is_whole()) {
    const int64_t index = key.integer() + (key.integer() < 0 ? std::ssize(list()) : 0);
    if (index >= 0 && index < std::ssize(list())) return list()[index];
  }
  return undefined(key.repr());
}

void Value::set(const std::string& name, const Value& value) const {
  if (!is(Kind::space)) refuse("a namespace");
  Value().hold(value);
  assign(*std::get<std::shared_ptr<Dict>>(data_), name, value);
}

std::string Value::text() const { return is(Kind::string) ? string() : is(Kind::undefined) ? "" : repr(); }

std::string Value::repr() const {
  const auto item = [](std::string* text, const Value& value) { *text += value.repr(); };
  const auto member = [](std::string* text, const auto& pair) {
    absl::StrAppend(text, read_key(pair.first).repr(), ": ", pair.second.repr());
  };
  switch (kind_) {
    case Kind::undefined: return "Undefined";
    case Kind::none: return "None";
    case Kind::boolean: return is_true() ? "True" : "False";
    case Kind::integer: return absl::StrCat(integer());
    case Kind::real: return spell(real());
    case Kind::list: return "[" + absl::StrJoin(list(), ", ", item) + "]";
    case Kind::dict:
    case Kind::space: return "{" + absl::StrJoin(dict(), ", ", member) + "}";
    case Kind::string: break;
  }
  const bool is_double = string().find('\'') != std::string::npos && string().find('"') == std::string::npos;
  const std::string quote = is_double ? "\"" : "'";
  return quote +
         absl::StrReplaceAll(
             string(), {{"\\", "\\\\"}, {"\n", "\\n"}, {"\r", "\\r"}, {"\t", "\\t"}, {quote, "\\" + quote}}) +
         quote;
}

bool Value::operator==(const Value& other) const {
  if (is_whole() && other.is_whole()) return integer() == other.integer();
  if (is_number() && other.is_number()) return real() == other.real();
  if (kind_ != other.kind_) return false;
  if (is(Kind::string)) return string() == other.string();
  if (is(Kind::list)) return list() == other.list();
  if (is(Kind::none) || is(Kind::undefined)) return true;
  return dict().size() == other.dict().size() && std::ranges::all_of(dict(), [&](const auto& member) {
           const Value* twin = find(other.dict(), member.first);
           return twin != nullptr && *twin == member.second;
         });
}

std::string spell_key(const Value& key) {
  return key.is_whole() ? kNumberKey + std::to_string(key.integer()) : key.string();
}

Value read_key(const std::string& spelling) {
  int64_t number = 0;
  return spelling.starts_with(kNumberKey) && absl::SimpleAtoi(spelling.substr(1), &number) ? Value(number)
                                                                                           : Value(spelling);
}

bool is_less(const Value& left, const Value& right) {
  if (left.is(Kind::list)) return std::ranges::lexicographical_compare(left.list(), right.list(), is_less);
  return left.is(Kind::string) ? left.string() < right.string() : left.real() < right.real();
}

const Value* find(const Dict& dict, std::string_view key) {
  const auto found =
      std::find_if(dict.rbegin(), dict.rend(), [&](const auto& member) { return member.first == key; });
  return found == dict.rend() ? nullptr : &found->second;
}

void assign(Dict& dict, const std::string& key, Value value) {
  const auto found = std::ranges::find(dict, key, &Dict::value_type::first);
  (found == dict.end() ? dict.emplace_back(key, Value()) : *found).second = std::move(value);
}

Value apply_operator(const std::string& operation, const Value& left, const Value& right) {
  if (operation == "==" || operation == "!=") return (left == right) == (operation == "==");
  if (operation == "<" || operation == ">=") return is_less(left, right) == (operation == "<");
  if (operation == ">" || operation == "<=") return is_less(right, left) == (operation == ">");
  if (operation == "in") return contains(right, left);
  if (operation == "~") return left.text() + right.text();
  if (operation == "+" && left.is(Kind::string)) return left.string() + right.string();
  if (operation == "*" && left.is(Kind::string)) return repeat(left.string(), right.integer());
  if (operation == "+" && left.is(Kind::list)) {
    List both = left.list();
    both.insert(both.end(), right.list().begin(), right.list().end());
    return both;
  }
  return calculate(operation, left, right);
}

Value slice(const Value& whole, const Value& start, const Value& stop, const Value& step) {
  const List all = whole.is(Kind::string) ? whole.elements() : whole.list();
  const int64_t size = std::ssize(all);
  const int64_t stride = step.is(Kind::none) ? 1 : std::clamp(step.integer(), -size - 1, size + 1);
  if (stride == 0) throw ValueError("a slice has the step 0");
  const int64_t least = stride > 0 ? 0 : -1;
  const auto bound = [&](const Value& given, bool is_high) {
    if (given.is(Kind::none)) return is_high ? size + least : least;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), least, size + least);
  };
  List part;
  const int64_t end = bound(stop, stride > 0);
  for (int64_t at = bound(start, stride < 0); stride > 0 ? at < end : at > end; at += stride)
    part.push_back(all[at]);
  if (whole.is(Kind::list)) return part;
  std::string text;
  for (const Value& character : part) text += character.string();
  return text;
}

}  // namespace weft::train::jinja

#include "weft/train/text/jinja/builtins.h"

#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ctime>
#include <optional>
#include <set>

#include "weft/dsl/error.h"
#include "weft/jit/runtime/environment.h"
#include "weft/train/text/jinja/json.h"
#include "weft/train/text/utf8.h"

namespace weft::train::jinja {
namespace {

using Kind = Value::Kind;

/// As in Jinja's sandbox.
constexpr int64_t kMaxRange = 100'000;

/// The tests that stand for an operator.
constexpr auto kComparisons = std::to_array<std::pair<const char*, const char*>>({{"equalto", "=="},
                                                                                  {"eq", "=="},
                                                                                  {"ne", "!="},
                                                                                  {"in", "in"},
                                                                                  {"lt", "<"},
                                                                                  {"lessthan", "<"},
                                                                                  {"le", "<="},
                                                                                  {"gt", ">"},
                                                                                  {"greaterthan", ">"},
                                                                                  {"ge", ">="}});

[[noreturn]] void refuse(const std::string& kind, const std::string& name) {
  throw ValueError("Weft does not support the " + kind + " `" + name + "`");
}

bool is_space(std::string_view character) {
  return utf8::is_space(character) || (character >= "\x1C" && character <= "\x1F");
}

/// `name` is upper, lower, capitalize or title.
std::string change_case(const std::string& name, std::string_view text) {
  std::string result;
  for (bool starts = true; !text.empty(); text.remove_prefix(utf8::first(text).size())) {
    const auto code = static_cast<int32_t>(utf8::decode(utf8::first(text)));
    const bool raises = name == "upper" || (name != "lower" && starts);
    result += utf8::encode(raises ? utf8proc_toupper(code) : utf8proc_tolower(code));
    starts = name == "title" && utf8proc_toupper(code) == utf8proc_tolower(code);
  }
  return result;
}

/// At most `cuts` times, unless that is negative.
List split(std::string_view text, const Value& separator, int64_t cuts) {
  List parts;
  const auto add = [&](std::string_view part) {
    if (parts.size() * sizeof(Value) > kMaxWeight) throw ValueError("a split text grows beyond 256 MiB");
    parts.emplace_back(std::string(part));
  };
  if (separator.is(Kind::none)) {
    while (!(text = strip(text, Side::left)).empty()) {
      size_t size = cuts-- == 0 ? text.size() : 0;
      while (size < text.size() && !is_space(utf8::first(text.substr(size))))
        size += utf8::first(text.substr(size)).size();
      add(text.substr(0, size));
      text.remove_prefix(size);
    }
    return parts;
  }
  if (separator.string().empty()) throw ValueError("a separator is empty");
  for (size_t at = 0;
       std::ssize(parts) != cuts && (at = text.find(separator.string())) != std::string_view::npos;) {
    add(text.substr(0, at));
    text.remove_prefix(at + separator.string().size());
  }
  add(text);
  return parts;
}

std::string join(const List& items, const std::string& separator) {
  std::string text;
  for (const Value& item : items) {
    text += (&item == &items.front() ? "" : separator) + item.text();
    if (text.size() > kMaxWeight) throw ValueError("a joined text grows beyond 256 MiB");
  }
  return text;
}

/// `path` is as "function.name".
Value follow(Value value, const Value& path) {
  if (!path.is(Kind::string)) return value.at(path);
  for (const Value& key : split(path.string(), std::string("."), -1)) value = value.at(key);
  return value;
}

Arguments after(size_t count, const Arguments& arguments) {
  const List& all = arguments.positional;
  return {List(all.begin() + std::min(count, all.size()), all.end()), arguments.named};
}

Value to_json(const Value& value, const Arguments& arguments) {
  JsonStyle style{.ensure_ascii = arguments.get(0, "ensure_ascii").is_true(),
                  .sort_keys = arguments.get(3, "sort_keys").is_true()};
  if (const Value indent = arguments.get(1, "indent"); !indent.is(Kind::none)) {
    style.indent = std::clamp<int64_t>(indent.integer(), 0, 1024);
    style.item_separator = ",";
  }
  if (const Value separators = arguments.get(2, "separators"); !separators.is(Kind::none)) {
    style.item_separator = separators.at(int64_t{0}).string();
    style.key_separator = separators.at(int64_t{1}).string();
  }
  return to_json(value, style);
}

/// select, reject, selectattr and rejectattr.
List select(const std::string& name, const List& items, const Arguments& arguments) {
  const size_t test = name.ends_with("attr") ? 1 : 0;
  List kept;
  for (const Value& item : items) {
    const Value tested = test == 1 ? follow(item, arguments.get(0, "")) : item;
    const bool passes = arguments.positional.size() > test ? apply_test(arguments.positional[test].string(),
                                                                        tested, after(test + 1, arguments))
                                                           : tested.is_true();
    if (passes == name.starts_with("select")) kept.push_back(item);
  }
  return kept;
}

List map(List items, const Arguments& arguments) {
  const Value* attribute = find(arguments.named, "attribute");
  const Value* fallback = find(arguments.named, "default");
  for (Value& item : items) {
    item = attribute != nullptr ? follow(item, *attribute)
                                : apply_filter(arguments.get(0, "").string(), item, after(1, arguments));
    if (fallback != nullptr && item.is(Kind::undefined)) item = *fallback;
  }
  return items;
}

/// What `sort` and its kin compare of an item: the attribute if one is given, in lower case unless case
/// counts.
Value sort_key(const Value& item, const Value& case_counts, const Value& attribute) {
  Value key = attribute.is(Kind::none) ? item : follow(item, attribute);
  if (key.is(Kind::string) && !case_counts.is_true()) return change_case("lower", key.string());
  return key;
}

List sorted(const List& items, const Value& reverses, const Value& case_counts, const Value& attribute) {
  std::vector<std::pair<Value, Value>> keyed;
  for (const Value& item : items) keyed.emplace_back(sort_key(item, case_counts, attribute), item);
  std::ranges::stable_sort(keyed, [&](const auto& one, const auto& other) {
    return reverses.is_true() ? is_less(other.first, one.first) : is_less(one.first, other.first);
  });
  List result;
  for (const auto& [key, item] : keyed) result.push_back(item);
  return result;
}

List unique(const List& items, const Arguments& arguments) {
  std::set<std::string> seen;
  List kept;
  for (const Value& item : items) {
    const Value key = sort_key(item, arguments.get(0, "case_sensitive"), arguments.get(1, "attribute"));
    if (seen.insert(Value(List{key}).text()).second) kept.push_back(item);
  }
  return kept;
}

/// Nothing if `name` is no filter that orders items.
std::optional<Value> apply_ordering_filter(const std::string& name, const Value& value,
                                           const Arguments& arguments) {
  if (name == "sort") {
    return sorted(value.elements(), arguments.get(0, "reverse"), arguments.get(1, "case_sensitive"),
                  arguments.get(2, "attribute"));
  }
  if (name == "dictsort") {
    const int64_t by = arguments.get(1, "by") == std::string("value") ? 1 : 0;
    return sorted(call_method("items", value, {}).list(), arguments.get(2, "reverse"),
                  arguments.get(0, "case_sensitive"), by);
  }
  if (name == "min" || name == "max") {
    return Value(sorted(value.elements(), name == "max", arguments.get(0, "case_sensitive"),
                        arguments.get(1, "attribute")))
        .at(int64_t{0});
  }
  if (name == "unique") return unique(value.elements(), arguments);
  return std::nullopt;
}

std::string indent(const std::string& text, const Arguments& arguments) {
  const Value width = arguments.get(0, "width", int64_t{4});
  const std::string margin =
      (width.is_whole() ? apply_operator("*", std::string(" "), width) : width).string();
  List lines = split(text, std::string("\n"), -1);
  if (lines.size() * margin.size() > kMaxWeight) throw ValueError("an indented text grows beyond 256 MiB");
  for (Value& line : lines) {
    const bool is_indented = &line == &lines.front() ? arguments.get(1, "first").is_true()
                                                     : line.is_true() || arguments.get(2, "blank").is_true();
    if (is_indented) line = margin + line.string();
  }
  return join(lines, "\n");
}

Value to_real(const Value& value, const Value& fallback) {
  if (value.is_number()) return value.real();
  double number = 0;
  return value.is(Kind::string) && absl::SimpleAtod(value.string(), &number) ? Value(number) : fallback;
}

Value to_integer(const Value& value, const Value& fallback) {
  double number = value.is_number() ? value.real() : NAN;
  if (value.is(Kind::string) && !absl::SimpleAtod(value.string(), &number)) return fallback;
  return std::abs(number) < 0x1p63 ? Value(static_cast<int64_t>(number)) : fallback;
}

int64_t length(const Value& value) {
  if (value.is(Kind::list)) return std::ssize(value.list());
  if (!value.is(Kind::string)) return std::ssize(value.elements());
  return std::ssize(value.string()) - std::ranges::count_if(value.string(), utf8::is_continuation);
}

Value call_string_method(const std::string& name, const std::string& text, const Arguments& arguments) {
  const Value first = arguments.get(0, "sep");
  if (name == "strip") return std::string(strip(text, Side::both, first));
  if (name == "lstrip") return std::string(strip(text, Side::left, first));
  if (name == "rstrip") return std::string(strip(text, Side::right, first));
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "title")
    return change_case(name, text);
  if (name == "split") return split(text, first, arguments.get(1, "maxsplit", int64_t{-1}).integer());
  if (name == "join") return join(first.elements(), text);
  if (name == "removeprefix") return std::string(absl::StripPrefix(text, first.string()));
  if (name == "removesuffix") return std::string(absl::StripSuffix(text, first.string()));
  if (name == "count" && arguments.positional.size() == 1)
    return std::ssize(split(text, first.string(), -1)) - 1;
  if (name == "find" && arguments.positional.size() == 1) {
    const size_t at = text.find(first.string());
    return at == std::string::npos ? -1 : length(text.substr(0, at));
  }
  if (name == "replace")
    return join(split(text, first.string(), arguments.get(2, "count", int64_t{-1}).integer()),
                arguments.get(1, "new").string());
  if ((name != "startswith" && name != "endswith") || arguments.positional.size() != 1)
    refuse("method", name);
  return std::ranges::any_of(first.is(Kind::list) ? first.list() : List{first}, [&](const Value& edge) {
    return name == "startswith" ? text.starts_with(edge.string()) : text.ends_with(edge.string());
  });
}

List range(const Arguments& arguments) {
  const bool has_start = arguments.positional.size() > 1;
  const auto bounded = [](const Value& value) {
    return std::clamp<int64_t>(value.integer(), INT32_MIN, INT32_MAX);
  };
  const int64_t stop = bounded(arguments.get(has_start ? 1 : 0, ""));
  const int64_t step = bounded(arguments.get(2, "", int64_t{1}));
  List numbers;
  for (int64_t at = has_start ? bounded(arguments.get(0, "")) : 0; step > 0 ? at < stop : at > stop;
       at += step) {
    if (std::ssize(numbers) == kMaxRange) throw ValueError("a range has more than 100000 numbers");
    numbers.emplace_back(at);
  }
  return numbers;
}

std::string format_date(const std::string& format) {
  // Taken once, so that all rows of a run have the same date.
  static const std::time_t start = std::time(nullptr);
  std::time_t now = 0;
  if (!absl::SimpleAtoi(jit::environment("SOURCE_DATE_EPOCH"), &now)) now = start;
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 256> text{};
  return {text.data(), std::strftime(text.data(), text.size(), format.c_str(), &local)};
}

}  // namespace

Value Arguments::get(size_t index, std::string_view name, const Value& fallback) const {
  if (index < positional.size()) return positional[index];
  const Value* found = find(named, name);
  return found == nullptr ? fallback : *found;
}

std::string_view strip(std::string_view text, Side side, const Value& characters) {
  const auto goes = [&](std::string_view character) {
    if (character.empty()) return false;
    return characters.is(Kind::none) ? is_space(character)
                                     : characters.string().find(character) != std::string::npos;
  };
  while (side != Side::right && goes(utf8::first(text))) text.remove_prefix(utf8::first(text).size());
  while (side != Side::left && goes(utf8::last(text))) text.remove_suffix(utf8::last(text).size());
  return text;
}

Value apply_filter(const std::string& name, const Value& value, const Arguments& arguments) {
  if (name == "length" || name == "count") return length(value);
  if (name == "string" || name == "safe") return value.text();
  if (name == "int") return to_integer(value, arguments.get(0, "default", int64_t{0}));
  if (name == "float") return to_real(value, arguments.get(0, "default", 0.0));
  if (name == "abs") return value.real() < 0 ? apply_operator("-", int64_t{0}, value) : value;
  if (name == "indent") return indent(value.string(), arguments);
  if (std::optional<Value> ordered = apply_ordering_filter(name, value, arguments))
    return *std::move(ordered);
  if (name == "tojson") return to_json(value, arguments);
  if (name == "trim") return call_string_method("strip", value.text(), arguments);
  if (name == "upper" || name == "lower" || name == "capitalize" || name == "title" || name == "replace")
    return call_string_method(name, value.text(), arguments);
  if (name == "default" || name == "d") {
    const bool lacks = arguments.get(1, "boolean").is_true() ? !value.is_true() : value.is(Kind::undefined);
    return lacks ? arguments.get(0, "default_value", std::string()) : value;
  }
  if (name == "items") return value.is(Kind::undefined) ? Value(List()) : call_method(name, value, {});
  if (name == "list") return value.elements();
  if (name == "first" || name == "last") return Value(value.elements()).at(int64_t{name == "first" ? 0 : -1});
  if (name == "reverse") return slice(value, {}, {}, int64_t{-1});
  if (name == "join") {
    const Value attribute = arguments.get(1, "attribute");
    const List items = attribute.is(Kind::none)
                           ? value.elements()
                           : map(value.elements(), {.named = {{"attribute", attribute}}});
    return join(items, arguments.get(0, "d", std::string()).text());
  }
  // Jinja's pass over what is false, such as none.
  const auto items = [&] { return value.is_true() ? value.elements() : List(); };
  if (name == "map") return map(items(), arguments);
  if (name == "select" || name == "reject" || name == "selectattr" || name == "rejectattr")
    return select(name, items(), arguments);
  refuse("filter", name);
}

bool apply_test(const std::string& name, const Value& value, const Arguments& arguments) {
  constexpr std::array<std::pair<const char*, Kind>, 7> kKinds = {{{"undefined", Kind::undefined},
                                                                   {"none", Kind::none},
                                                                   {"boolean", Kind::boolean},
                                                                   {"integer", Kind::integer},
                                                                   {"float", Kind::real},
                                                                   {"string", Kind::string},
                                                                   {"mapping", Kind::dict}}};
  for (const auto& [test, kind] : kKinds) {
    if (name == test) return value.is(kind);
  }
  if (name == "defined") return !value.is(Kind::undefined);
  if (name == "number") return value.is_number();
  if (name == "true" || name == "false")
    return value.is(Kind::boolean) && value.is_true() == (name == "true");
  if (name == "iterable" || name == "sequence")
    return !value.is_number() && !value.is(Kind::none) && !value.is(Kind::space);
  if (name == "even" || name == "odd") return (value.integer() % 2 == 0) == (name == "even");
  const Value other = arguments.get(0, "");
  if (name == "divisibleby") return !apply_operator("%", value, other).is_true();
  // Templates use it to tell true from 1.
  if (name == "sameas") return value == other && value.is(Kind::boolean) == other.is(Kind::boolean);
  for (const auto& [test, operation] : kComparisons) {
    if (name == test || name == operation) return apply_operator(operation, value, other).is_true();
  }
  refuse("test", name);
}

bool takes_argument(const std::string& test) {
  return test == "sameas" || test == "divisibleby" ||
         std::ranges::any_of(kComparisons, [&](const auto& comparison) { return test == comparison.first; });
}

Value call_method(const std::string& name, const Value& value, const Arguments& arguments) {
  if (value.is(Kind::string)) return call_string_method(name, value.string(), arguments);
  if (!value.is(Kind::dict) && !value.is(Kind::list)) value.refuse("a value with the method `" + name + "`");
  if (name == "get") {
    const Value key = arguments.get(0, "");
    const Value* member = find(value.dict(), key.is_whole() ? spell_key(key) : key.text());
    return member == nullptr ? arguments.get(1, "") : *member;
  }
  if (name != "items" && name != "keys" && name != "values") refuse("method", name);
  List all;
  for (const auto& [key, member] : value.dict())
    all.push_back(name == "items"  ? Value(List{read_key(key), member})
                  : name == "keys" ? read_key(key)
                                   : member);
  return all;
}

bool is_function(const std::string& name) {
  return name == "namespace" || name == "dict" || name == "range" || name == "strftime_now" ||
         name == "raise_exception";
}

Value call_function(const std::string& name, const Arguments& arguments) {
  if (name == "range") return range(arguments);
  if (name == "strftime_now") return format_date(arguments.get(0, "format").string());
  if (name == "raise_exception") throw ValueError(arguments.get(0, "message").text());
  if (!is_function(name)) refuse("function", name);
  Dict members = arguments.get(0, "", Dict()).dict();
  for (const auto& [key, member] : arguments.named) assign(members, key, member);
  return name == "dict" ? Value(members) : Value::space(members);
}

}  // namespace weft::train::jinja

#include "weft/nn/io/json.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "weft/dsl/error.h"
#include "weft/nn/io/files.h"

namespace weft::nn {
namespace {

using Value = nlohmann::json;

bool nests_deeper(const Value& value, int limit) {
  if (!value.is_structured()) return false;
  return limit == 0 || std::any_of(value.begin(), value.end(),
                                   [&](const Value& item) { return nests_deeper(item, limit - 1); });
}

std::optional<int64_t> whole_number(const Value& value, int64_t least, int64_t most) {
  if (!value.is_number()) return std::nullopt;
  const auto real = value.get<double>();
  if (real != std::floor(real) || std::abs(real) >= 0x1p63) return std::nullopt;
  const auto whole = value.get<int64_t>();
  return whole >= least && whole <= most ? std::optional(whole) : std::nullopt;
}

std::string shortened(std::string text, size_t most) {
  if (text.size() > most) text.replace(most, std::string::npos, "...");
  return text;
}

/// The text around a syntax error.
std::string place_of(const Value::exception& error, std::string_view text) {
  constexpr size_t kSide = 16;
  const auto* syntax = dynamic_cast<const Value::parse_error*>(&error);
  if (syntax == nullptr || text.empty()) return "";
  const size_t at = std::min(syntax->byte, text.size());
  const Value near = text.substr(at - std::min(at, kSide), 2 * kSide);
  return " near " + near.dump(-1, ' ', /*ensure_ascii=*/true, Value::error_handler_t::replace);
}

/// The library's message without its error code, and without the input that it echoes unescaped.
std::string explain(const Value::exception& error, bool one_line) {
  std::string text = error.what();
  text.erase(0, text.find("] ") + 2);
  text.erase(std::min(text.find("; last read"), text.size()));
  if (const size_t at = text.find("line 1, "); one_line && at != std::string::npos) text.erase(at, 8);
  return shortened(text, 200);
}

}  // namespace

struct JsonDocument {
  Value root;
  std::string origin;
};

struct Json::Node {
  std::shared_ptr<const JsonDocument> document;
  /// Null if the value is missing.
  const Value* value;

  static std::shared_ptr<const Node> root(Value value, std::string origin) {
    const auto document =
        std::make_shared<const JsonDocument>(JsonDocument{std::move(value), std::move(origin)});
    return std::make_shared<const Node>(Node{document, &document->root});
  }

  [[nodiscard]] std::shared_ptr<const Node> part(const Value* inner) const {
    return std::make_shared<const Node>(Node{document, inner});
  }
};

Json Json::parse(std::string_view text, std::string origin) {
  Value value;
  try {
    value = Value::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Value::exception& error) {
    const bool one_line = text.find('\n') == std::string_view::npos;
    throw FileError(
        absl::StrCat(origin, ": not valid JSON", place_of(error, text), ": ", explain(error, one_line)));
  }
  if (nests_deeper(value, kMaxDepth)) {
    throw FileError(absl::StrCat(origin, ": the JSON nests more than ", kMaxDepth, " levels deep"));
  }
  return {Node::root(std::move(value), std::move(origin)), ""};
}

Json Json::read(const Path& path) { return parse(read_text(path), path.string()); }

bool Json::is_valid(std::string_view text) {
  return !Value::parse(text, nullptr, /*allow_exceptions=*/false).is_discarded();
}

std::string Json::quote(std::string_view text) {
  return Value(text).dump(-1, ' ', false, Value::error_handler_t::replace);
}

bool Json::present() const { return node_ != nullptr && node_->value != nullptr && !node_->value->is_null(); }
bool Json::is_array() const { return present() && node_->value->is_array(); }
bool Json::is_string() const { return present() && node_->value->is_string(); }

Json Json::operator[](std::string_view key) const {
  const std::string name(key);
  const std::string field = field_.empty() ? name : field_ + "." + name;
  if (!present()) return {node_ == nullptr ? nullptr : node_->part(nullptr), field};
  if (!node_->value->is_object()) refuse("needs to be an object");
  const auto member = node_->value->find(name);
  return {node_->part(member == node_->value->end() ? nullptr : &*member), field};
}

std::vector<std::string> Json::keys() const {
  if (!present() || !node_->value->is_object()) refuse("needs to be an object");
  std::vector<std::string> names;
  for (const auto& member : node_->value->items()) names.push_back(member.key());
  return names;
}

std::vector<Json> Json::items() const {
  if (!is_array()) refuse("needs to be a list");
  std::vector<Json> list;
  for (const Value& item : *node_->value) {
    list.push_back({node_->part(&item), absl::StrCat(field_, "[", list.size(), "]")});
  }
  return list;
}

int64_t Json::integer(int64_t least, int64_t most) const {
  if (const auto whole = present() ? whole_number(*node_->value, least, most) : std::nullopt) return *whole;
  refuse(absl::StrCat("needs to be a whole number from ", least,
                      most == kLargest ? " up" : absl::StrCat(" to ", most)));
}

std::vector<int64_t> Json::integers(int64_t least, int64_t most) const {
  if (!is_array()) refuse("needs to be a list of whole numbers");
  std::vector<int64_t> list;
  list.reserve(node_->value->size());
  for (const Value& item : *node_->value) {
    // Only an item that is refused needs a name, which would cost more than reading it.
    const auto whole = whole_number(item, least, most);
    list.push_back(whole ? *whole : items()[list.size()].integer(least, most));
  }
  return list;
}

double Json::number() const {
  if (!present() || !node_->value->is_number()) refuse("needs to be a number");
  return node_->value->get<double>();
}

bool Json::flag() const {
  if (!present() || !node_->value->is_boolean()) refuse("needs to be true or false");
  return node_->value->get<bool>();
}

std::string Json::string() const {
  if (!present() || !node_->value->is_string()) refuse("needs to be a string");
  return node_->value->get<std::string>();
}

Json Json::with(std::string_view key, std::string_view value) const {
  if (!present() || !node_->value->is_object()) refuse("needs to be an object");
  Value copy = *node_->value;
  copy[std::string(key)] = *parse(value, std::string(key)).node_->value;
  return {Node::root(std::move(copy), node_->document->origin), field_};
}

Json Json::without(std::string_view key) const {
  if (!present() || !node_->value->is_object()) refuse("needs to be an object");
  Value copy = *node_->value;
  copy.erase(std::string(key));
  return {Node::root(std::move(copy), node_->document->origin), field_};
}

std::string Json::dump() const { return (present() ? node_->value->dump(2) : "null") + "\n"; }

bool Json::operator==(const Json& other) const {
  return present() && other.present() ? *node_->value == *other.node_->value : present() == other.present();
}

void Json::refuse(std::string_view problem) const {
  const bool missing = node_ == nullptr || node_->value == nullptr;
  const std::string value =
      missing ? "missing" : shortened(node_->value->dump(-1, ' ', /*ensure_ascii=*/true), 60);
  throw FileError(absl::StrCat(node_ == nullptr ? "JSON" : node_->document->origin, ": ",
                               field_.empty() ? "the value" : field_, " is ", value, ", ",
                               std::string(problem)));
}

}  // namespace weft::nn

#include "weft/train/text/jinja/json.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "weft/dsl/error.h"
#include "weft/nn/io/json.h"
#include "weft/train/text/utf8.h"

namespace weft::train::jinja {
namespace {

using Kind = Value::Kind;

class Builder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  [[nodiscard]] Value result() const { return open_.front().items.front(); }

  bool null() override { return add({}); }
  bool boolean(bool flag) override { return add(flag); }
  bool number_integer(int64_t number) override { return add(number); }
  bool number_unsigned(uint64_t number) override {
    return number > INT64_MAX ? add(static_cast<double>(number)) : add(static_cast<int64_t>(number));
  }
  bool number_float(double number, const std::string& /*spelling*/) override { return add(number); }
  bool string(std::string& text) override { return add(std::move(text)); }
  bool binary(binary_t& /*bytes*/) override { return false; }
  bool start_object(size_t /*size*/) override { return start(); }
  bool start_array(size_t /*size*/) override { return start(); }
  bool key(std::string& name) override {
    open_.back().members.emplace_back(std::move(name), Value());
    return true;
  }
  bool end_object() override { return end(std::move(open_.back().members)); }
  bool end_array() override { return end(std::move(open_.back().items)); }
  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

 private:
  struct Open {
    List items;
    Dict members;
  };

  bool add(Value value) {
    Open& open = open_.back();
    (open.members.empty() ? open.items.emplace_back() : open.members.back().second) = std::move(value);
    return true;
  }
  bool start() {
    open_.emplace_back();
    return true;
  }
  bool end(Value value) {
    open_.pop_back();
    return add(std::move(value));
  }

  std::vector<Open> open_{1};
};

std::string quote(const std::string& text, const JsonStyle& style) {
  std::string quoted = nn::Json::quote(text);
  if (!style.ensure_ascii) return quoted;
  std::string ascii;
  for (std::string_view rest = quoted; !rest.empty(); rest.remove_prefix(utf8::first(rest).size())) {
    const uint32_t code = utf8::decode(utf8::first(rest));
    if (code < 0x7F) {
      ascii += rest.front();
    } else if (code < 0x10000) {
      absl::StrAppendFormat(&ascii, "\\u%04x", code);
    } else {
      absl::StrAppendFormat(&ascii, "\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10),
                            0xDC00 + (code & 0x3FF));
    }
  }
  return ascii;
}

void write(const Value& value, const JsonStyle& style, size_t depth, std::string& out) {
  if (out.size() > kMaxWeight) throw ValueError("the JSON grows beyond 256 MiB");
  const auto new_line = [&](size_t level) {
    if (style.indent) out.append("\n").append(level * *style.indent, ' ');
  };
  const auto write_all = [&](const char* brackets, const auto& parts, const auto& write_part) {
    out += brackets[0];
    for (const auto& part : parts) {
      if (&part != &parts.front()) out += style.item_separator;
      new_line(depth + 1);
      write_part(part);
    }
    if (!parts.empty()) new_line(depth);
    out += brackets[1];
  };
  if (value.is(Kind::list)) {
    write_all("[]", value.list(), [&](const Value& item) { write(item, style, depth + 1, out); });
  } else if (value.is(Kind::dict)) {
    Dict members = value.dict();
    if (style.sort_keys) std::ranges::sort(members, {}, &Dict::value_type::first);
    write_all("{}", members, [&](const auto& member) {
      out += quote(read_key(member.first).text(), style) + style.key_separator;
      write(member.second, style, depth + 1, out);
    });
  } else if (value.is(Kind::none)) {
    out += "null";
  } else if (value.is(Kind::boolean)) {
    out += value.is_true() ? "true" : "false";
  } else {
    out += value.is_number() ? value.text() : quote(value.string(), style);
  }
}

}  // namespace

Value from_json(std::string_view text) {
  Builder builder;
  if (!nlohmann::json::sax_parse(text, &builder, nlohmann::json::input_format_t::json, /*strict=*/true,
                                 /*ignore_comments=*/true)) {
    throw ValueError("the text is not valid JSON");
  }
  return builder.result();
}

std::string to_json(const Value& value, const JsonStyle& style) {
  std::string text;
  write(value, style, 0, text);
  return text;
}

}  // namespace weft::train::jinja

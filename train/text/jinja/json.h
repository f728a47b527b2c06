// Templates print tools and their arguments as JSON, so keys must keep their order, which nn::Json drops.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "weft/train/text/jinja/value.h"

namespace weft::train::jinja {

Value from_json(std::string_view text);

/// The options of Python's json.dumps.
struct JsonStyle {
  bool ensure_ascii = false;
  std::optional<size_t> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
  bool sort_keys = false;
};

std::string to_json(const Value& value, const JsonStyle& style);

}  // namespace weft::train::jinja

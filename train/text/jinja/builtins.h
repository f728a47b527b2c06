// The filters, tests, methods and functions that templates can call. Any other is refused by name.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "weft/train/text/jinja/value.h"

namespace weft::train::jinja {

struct Arguments {
  List positional;
  Dict named;

  /// The parameter that is number `index` and is called `name`.
  [[nodiscard]] Value get(size_t index, std::string_view name, const Value& fallback = {}) const;
};

Value apply_filter(const std::string& name, const Value& value, const Arguments& arguments);
bool apply_test(const std::string& name, const Value& value, const Arguments& arguments);
/// Whether a test has one, which may follow it without brackets.
bool takes_argument(const std::string& test);
Value call_method(const std::string& name, const Value& value, const Arguments& arguments);
Value call_function(const std::string& name, const Arguments& arguments);
bool is_function(const std::string& name);

enum class Side : uint8_t { left, right, both };

/// Without `characters`, white space as Python has it.
std::string_view strip(std::string_view text, Side side = Side::both, const Value& characters = {});

}  // namespace weft::train::jinja

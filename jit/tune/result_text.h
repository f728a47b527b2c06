// Tuning results as text: one line of the cache's records, and the whole of an export.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/jit/tune/results.h"

namespace weft::tune {

/// Three fields between tabs, with C's escapes.
std::string to_line(const Result& result);
std::optional<Result> from_line(std::string_view line);

std::string to_text(const std::vector<Result>& results);
/// A ValueError names `origin` and the line.
std::vector<Result> from_text(std::string_view text, const std::string& origin);

}  // namespace weft::tune

#include "weft/nn/models/weight_rules.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "weft/ops/elementwise/fill.h"

namespace weft::nn {

Spelling spell_each_expert(const Shape& shape, const std::string& prefix,
                           const std::vector<std::string>& names) {
  Spelling pieces;
  for (int64_t expert = 0; expert < shape[0]; ++expert) {
    for (const std::string& name : names)
      pieces.push_back({absl::StrCat(prefix, expert, ".", name), {shape[1] / std::ssize(names), shape[2]}});
  }
  return pieces;
}

Initializer with_zero_row(Initializer rest, int64_t row, int64_t width) {
  return [rest = std::move(rest), row, width](const Tensor& out, int64_t offset, uint64_t seed) {
    rest(out, offset, seed);
    const auto inside = [&](int64_t element) {
      return std::clamp<int64_t>(element - offset, 0, out.size(0));
    };
    ops::fill(out.slice(0, inside(row * width), inside((row + 1) * width)), 0);
  };
}

}  // namespace weft::nn

#include "weft/ops/attention/check_heads.h"

#include <absl/strings/str_cat.h>

#include <cmath>
#include <tuple>

#include "weft/dsl/error.h"

namespace weft::ops {

float check_heads(Check& check, const Qkv& in, const AttentionOptions& options, int64_t max_key_size) {
  check.floats("q", in.q, {Check::kAny, Check::kAny, Check::kAny});
  check.tensor("k", in.k, {Check::kAny, Check::kAny, in.q.size(2)}, in.q.dtype());
  check.tensor("v", in.v, {in.k.size(0), in.k.size(1), Check::kAny}, in.q.dtype());
  if (in.k.size(1) < 1 || in.q.size(1) % in.k.size(1) != 0) {
    throw ShapeError(
        check.message(absl::StrCat("k has ", in.k.size(1), " heads, needs a divisor of q's ", in.q.size(1))));
  }
  for (const auto& [name, size, most] :
       {std::tuple{"q", in.q.size(2), max_key_size}, std::tuple{"v", in.v.size(2), kMaxHeadSize}}) {
    if (size >= 1 && size <= most) continue;
    throw ShapeError(check.message(
        absl::StrCat("the head size is ", size, " in ", name, ", needs to be from 1 to ", most)));
  }
  if (options.sinks.defined()) check.floats("sinks", options.sinks, {in.q.size(1)});
  check.within("window", static_cast<double>(options.window), 0, 1 << 30);
  const float scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(in.q.size(2))));
  if (!std::isfinite(scale) || scale <= 0) {
    throw ValueError(check.message(absl::StrCat("scale is ", scale, ", needs to be positive and finite")));
  }
  return scale;
}

}  // namespace weft::ops

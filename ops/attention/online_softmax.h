#pragma once

#include <cstdint>
#include <limits>
#include <numbers>

#include "weft/ops/attention/config.h"
#include "weft/ops/attention/head_block.h"

namespace weft::ops {

/// In a kernel: values weighted by a softmax whose scores come a step at a time.
struct OnlineSoftmax {
  /// `top` starts finite, since a window may hide all of a row's first step.
  explicit OnlineSoftmax(const AttentionConfig& c)
      : top(dsl::full({c.block, 1}, std::numeric_limits<float>::lowest())),
        total(dsl::zeros({c.block, 1})),
        acc(HeadBlock::zeros(c.block, c.value_width)),
        width(c.value_width) {}

  /// Before any scores: one more term of the denominator, with no value. `logit` is a scalar or a column.
  void start_with_sink(const dsl::Tile& logit) {
    top = maximum(top, logit * std::numbers::log2e);
    total += exp2(logit * std::numbers::log2e - top);
  }

  /// The weights are 2^(factor · scores), and their values are those from `first` on.
  void add(const dsl::Tile& scores, const dsl::Scalar& factor, const dsl::In& values,
           const dsl::Scalar& first) {
    const dsl::Tile new_top = maximum(top, max(scores, 1) * factor);
    const dsl::Tile p = exp2(scores * factor - new_top);
    const dsl::Tile shrink = exp2(top - new_top);
    top = new_top;
    total = total * shrink + sum(p, 1);
    acc.scale(shrink);
    acc.add_dot(p, HeadBlock::load(values, first, scores.extent(1), width));
  }

  void normalize() { acc.scale(reciprocal(total)); }

  /// Each row's largest exponent, and its sum of weights relative to that one.
  dsl::Tile top;
  dsl::Tile total;
  HeadBlock acc;
  int64_t width;
};

}  // namespace weft::ops

// What routing and its balance loss share.
#pragma once

#include "weft/ops/streaming.h"

namespace weft::ops {

/// A tile of tokens that covers all experts. There is little data, so it is small and there are many.
inline RowTile router_tile(const Tensor& logits) {
  return whole_row_tile(logits.device(), logits.size(1), /*per_thread=*/8);
}

/// The softmax of the tokens from `token`. It is 0 past the last expert, and NaN throughout a row that
/// lies outside `logits` or has a NaN, a +inf or only -inf.
inline dsl::Tile router_probabilities(const dsl::In& logits, const dsl::Scalar& token, const RowTile& tile) {
  const dsl::Tile scores = logits.load({token, 0}, tile.shape(), -dsl::kInfinity).to(f32);
  const dsl::Tile powers = dsl::exp(scores - dsl::max(scores, 1));
  return powers / dsl::sum(powers, 1);
}

/// For those tokens, true at the expert that their choice number `slot` names.
inline dsl::Tile is_chosen(const dsl::In& ids, const dsl::Scalar& token, const dsl::Scalar& slot,
                           const RowTile& tile) {
  return ids.load({token, slot}, {tile.rows, 1}, -1) == dsl::iota(tile.columns);
}

}  // namespace weft::ops

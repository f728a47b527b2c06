// What the routers' kernels share. A new kind of score needs `router_scores` and `logit_gradient` alone.
#pragma once

#include "weft/ops/check.h"
#include "weft/ops/moe/router_score.h"
#include "weft/ops/streaming.h"

namespace weft::ops {

/// A tile of tokens that covers all experts. There is little data, so it is small and there are many.
RowTile router_tile(Device device, int64_t experts);

/// The logits of the tokens from `token` in f32, and -inf outside `logits`.
dsl::Tile load_logits(const dsl::In& logits, const dsl::Scalar& token, const RowTile& tile);

/// They are 0 past the last expert. A softmax is NaN throughout a row that has a NaN, a +inf or only -inf.
dsl::Tile router_scores(const dsl::Tile& logits, RouterScore score);

/// What each row of scores is divided by, to sum to 1.
dsl::Tile score_total(const dsl::Tile& scores, RouterScore score);

/// The logits' gradient from that of their `scores`.
dsl::Tile logit_gradient(const dsl::Tile& logits, const dsl::Tile& scores, const dsl::Tile& dscores,
                         RouterScore score);

/// log Σ exp of each row.
dsl::Tile log_sum_exp(const dsl::Tile& logits);

/// i32 [rows,1]: the expert that choice number `slot` of the tokens from `token` names, or -1 if none.
dsl::Tile chosen_expert(const dsl::In& ids, const dsl::Scalar& token, const dsl::Scalar& slot,
                        const dsl::Scalar& experts, const RowTile& tile);

/// Gives the number of rows that `boundaries` marks out.
int64_t check_boundaries(Check& check, const Tensor& boundaries);

void check_weight_scale(const Check& check, float scale);

}  // namespace weft::ops

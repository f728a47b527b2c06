#include "weft/ops/moe/router_math.h"

#include <absl/strings/str_cat.h>

#include <cmath>

#include "weft/dsl/error.h"
#include "weft/ops/kernel_math.h"

namespace weft::ops {

using namespace dsl;

RowTile router_tile(Device device, int64_t experts) {
  return whole_row_tile(device, experts, /*per_thread=*/8);
}

Tile load_logits(const In& logits, const Scalar& token, const RowTile& tile) {
  return logits.load({token, 0}, tile.shape(), -kInfinity).to(f32);
}

Tile router_scores(const Tile& logits, RouterScore score) {
  if (score == RouterScore::sigmoid) return sigmoid(logits);
  if (score == RouterScore::sqrt_softplus) return sqrt(softplus(logits));
  const Tile powers = exp(logits - max(logits, 1));
  return powers / sum(powers, 1);
}

Tile score_total(const Tile& scores, RouterScore score) {
  return score == RouterScore::sqrt_softplus ? sum(scores, 1) + 1e-20F : sum(scores, 1);
}

Tile logit_gradient(const Tile& logits, const Tile& scores, const Tile& dscores, RouterScore score) {
  if (score == RouterScore::sqrt_softplus)
    return where(scores == 0, 0.0F, sigmoid(logits) / (2.0F * scores) * dscores);
  if (score == RouterScore::sigmoid) return scores * (1.0F - scores) * dscores;
  return scores * (dscores - sum(scores * dscores, 1));
}

Tile log_sum_exp(const Tile& logits) {
  const Tile peak = max(logits, 1);
  return peak + log(sum(exp(logits - peak), 1));
}

Tile chosen_expert(const In& ids, const Scalar& token, const Scalar& slot, const Scalar& experts,
                   const RowTile& tile) {
  const Tile id = ids.load({token, slot}, {tile.rows, 1});
  return where(ids.inside({token, slot}, {tile.rows, 1}) & (id >= 0) & (id < experts), id.to(i32), -1);
}

int64_t check_boundaries(Check& check, const Tensor& boundaries) {
  check.tensor("boundaries", boundaries, {Check::kAny}, i32);
  if (boundaries.size(0) == 0)
    throw ShapeError(check.message("boundaries is empty, needs one more element than there are rows"));
  return boundaries.size(0) - 1;
}

void check_weight_scale(const Check& check, float scale) {
  if (scale > 0 && std::isfinite(scale)) return;
  throw ValueError(check.message(absl::StrCat("scale is ", scale, ", needs to be finite and positive")));
}

}  // namespace weft::ops

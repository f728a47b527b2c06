// Routers as differentiable functions, with their own losses and counts.
#pragma once

#include <cstdint>

#include "weft/nn/autograd/variable.h"
#include "weft/ops/moe/route.h"

namespace weft::nn {

/// A loss that each router sums over its tokens.
struct RouterLoss {
  Tensor scale;  ///< f32, of one element: the sum's weight in the whole loss. Absent, it has no gradient.
  Tensor total;  ///< f32 []: each router adds its sum here, not scaled. Absent, it is not reported.
};

/// What a training step asks of its routers beside their choices. By default, nothing. See ops/moe/balance.h.
struct RouterStatistics {
  /// i32 [B+1]: the boundaries of the batch's sequences. The other fields need it.
  Tensor rows;
  RouterLoss balance;
  RouterLoss z;
  /// i64: how often each expert was chosen is added here. [layers,E] for a model, and [E] for one router.
  Tensor loads;

  /// For a model's router number `index`, counted among its routers from 0.
  [[nodiscard]] RouterStatistics of_router(int64_t index) const;
};

struct Routed {
  Tensor ids;        ///< i32 [T,k]
  Variable weights;  ///< f32 [T,k]
};

/// `bias` (f32 [E]) affects only the top-k selection, and never a weight.
Routed route(const Variable& logits, const ops::RouteOptions& options,
             const RouterStatistics& statistics = {}, const Tensor& bias = {});

/// Weighs experts that something else chose, such as a table of token ids.
Routed route_to(const Tensor& ids, const Variable& logits, const ops::Weighting& weighting,
                const RouterStatistics& statistics = {});

}  // namespace weft::nn

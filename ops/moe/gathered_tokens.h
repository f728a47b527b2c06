// Expert parallelism by all-gather: every rank sees all tokens, and computes the rows of its own experts.
#pragma once

#include <cstdint>

#include "weft/ops/moe/dispatch_plan.h"
#include "weft/ops/moe/expert_rows.h"
#include "weft/ops/moe/route.h"

namespace weft::ops {

/// i32 [tokens, 2k]: the ids and the bits of the weights, so that one collective carries both. Past the last
/// token nothing is chosen. Ids travel relative to the sender's first expert. Ranks that only mirror this one
/// then choose other experts than it does, and give each rank an even load.
Tensor pack_choices(const Routing& routing, int64_t tokens, int64_t experts, int64_t first_owned);

/// From every rank's packed choices [ranks,T,2k], the ids and weights [ranks·T,k]. An id of -1 chooses
/// nothing.
Routing unpack_choices(const Tensor& packed, int64_t experts);

/// Sorts the choices of the `owned` experts into at most `capacity` rows. Any other choice has the row -1,
/// and a row that is left over has the choice -1. If there are more, the plan lacks some, and `overflow` (f32
/// [1]) is raised to their number over `capacity`.
DispatchPlan plan_owned_dispatch(const Tensor& ids, ExpertRange owned, int64_t capacity,
                                 const Tensor& overflow);

}  // namespace weft::ops

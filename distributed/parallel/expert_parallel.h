// Experts that are divided among ranks, each of which has tokens of its own.
#pragma once

#include <cstdint>
#include <functional>

#include "weft/distributed/communicator.h"
#include "weft/nn/routing.h"
#include "weft/ops/moe/dispatch_plan.h"

namespace weft::distributed {

/// A rank's own experts, applied as `nn::RoutedExperts::compute` does.
using LocalExperts = std::function<nn::Variable(const nn::Variable& x, const ops::DispatchPlan& plan,
                                                const nn::Variable& weights)>;

/// For each token of x [T,H], the weighted sum of its experts' outputs. Rank r owns the r-th of equal ranges
/// of the `experts`. Rows go to their owners and come back, and none is dropped or padded.
///
/// Every rank calls it, even with no tokens, and joins its backward even if its loss does not use the result.
/// The host waits for the device once, to learn how many rows to send.
nn::Variable expert_parallel(const nn::Variable& x, const nn::Routed& routed, int64_t experts,
                             const LocalExperts& local, const Communicator& group);

}  // namespace weft::distributed

// Experts that are divided among ranks, each of which has tokens of its own.
#pragma once

#include <cstdint>
#include <memory>

#include "weft/distributed/parallel/gatherer.h"
#include "weft/nn/layers/parallel_hooks.h"

namespace weft::distributed {

/// For each token of x [T,H], the weighted sum of its experts' outputs. Rank r owns the r-th of equal ranges
/// of the `experts`. Every rank calls it, even with no tokens, and joins its backward even if its loss does
/// not use the result.
///
/// In a StaticStep, and if a token has at least as many choices as there are ranks, it is `gathered_experts`.
/// Otherwise each row goes to its expert's owner and comes back, and the host waits for the device once, to
/// learn how many to send.
nn::Variable expert_parallel(const nn::Variable& x, const nn::Routed& routed, int64_t experts,
                             const nn::LocalExperts& local, const Communicator& group,
                             const std::shared_ptr<Gatherer>& weights);

}  // namespace weft::distributed

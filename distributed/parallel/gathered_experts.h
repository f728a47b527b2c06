#pragma once

#include <cstdint>
#include <memory>

#include "weft/distributed/parallel/gatherer.h"
#include "weft/distributed/parallel/static_step.h"
#include "weft/nn/layers/parallel_hooks.h"

namespace weft::distributed {

struct ExpertLinks {
  Communicator group;
  /// Its transfers may share the group's links.
  std::shared_ptr<Gatherer> weights;
};

/// `expert_parallel` with no wait for the device and no dispatched copy. If the rows exceed the step's
/// capacity, the result lacks some, and the step's overflow says so.
nn::Variable gathered_experts(const nn::Variable& x, const nn::Routed& routed, int64_t experts,
                              const nn::LocalExperts& local, const ExpertLinks& links, StaticStep& step);

}  // namespace weft::distributed

#include "weft/jit/cuda/emit/ordering.h"

#include <algorithm>
#include <vector>

namespace weft::jit::cuda {
namespace {

enum class Proxy : uint8_t { generic, async };

/// The slots of `channel` that consumers read through `proxy`.
std::vector<Slot> slots_read(const Emitter& e, int channel, Proxy proxy) {
  const Pipeline& pipeline = e.block.pipeline;
  std::vector<Slot> slots;
  ir::walk(e.kernel.body, [&](const ir::Op& op) {
    if (op.kind != ir::OpKind::fetch && op.kind != ir::OpKind::dot) return;
    if (proxy != (e.is_wgmma(op) ? Proxy::async : Proxy::generic)) return;
    for (const ir::Value operand : op.operands) {
      const auto shared = pipeline.shared.find(operand);
      if (shared != pipeline.shared.end() && pipeline.slots[shared->second.slot].channel == channel)
        slots.push_back(pipeline.slots[shared->second.slot]);
    }
  });
  return slots;
}

}  // namespace

bool needs_fence_after_fill(const Emitter& e, int channel) {
  return std::ranges::any_of(slots_read(e, channel, Proxy::async),
                             [](const Slot& slot) { return slot.transport != Transport::tma; });
}

bool needs_fence_before_release(const Emitter& e, int channel) {
  const Pipeline& pipeline = e.block.pipeline;
  const int ring = pipeline.channels[channel].ring;
  const bool is_refilled = pipeline.channels[ring].nested || e.kernel.schedule.persistent;
  // Channels that share a ring lay their slots over each other.
  const bool is_shared = std::ranges::count(pipeline.channels, ring, &Channel::ring) > 1;
  return is_refilled && std::ranges::any_of(slots_read(e, channel, Proxy::generic), [&](const Slot& slot) {
           return is_shared ? pipeline.uses(ring, Transport::tma) : slot.transport == Transport::tma;
         });
}

}  // namespace weft::jit::cuda

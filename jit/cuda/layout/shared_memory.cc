#include "weft/jit/cuda/layout/shared_memory.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "weft/jit/cuda/passes/pairing.h"

namespace weft::jit::cuda {
namespace {

constexpr int kBarrierBytes = 8;

struct Depths {
  std::vector<int> rings;
  int store_buffers;
};

SharedPlan lay_out(const Pipeline& pipeline, const SharedNeeds& needs, int warps, int teams,
                   const Depths& depths) {
  SharedPlan plan;
  const auto take = [&](int bytes) { return std::exchange(plan.bytes, plan.bytes + bytes); };
  const auto aligned = [](int bytes) { return static_cast<int>(round_up(bytes, kSharedAlignment)); };
  for (int i = 0; i < std::ssize(pipeline.channels); ++i) {
    const int stage = pipeline.is_guest(i) ? 0 : aligned(pipeline.channels[i].stage_bytes);
    plan.rings.push_back({take(stage * depths.rings[i]), stage, depths.rings[i]});
  }
  plan.store_buffers_per_warp = needs.store_buffers ? depths.store_buffers : 0;
  plan.store_buffers = take(teams * warps * plan.store_buffers_per_warp * kStoreBufferBytes);
  plan.consumer_scratch_bytes = aligned(needs.consumer_scratch);
  plan.consumer_scratch = take(teams * plan.consumer_scratch_bytes);
  plan.producer_scratch = take(aligned(needs.producer_scratch));
  for (size_t i = 0; i < plan.rings.size(); ++i) {
    SharedPlan::Ring& ring = plan.rings[i];
    ring.tail_bytes = static_cast<int>(round_up(pipeline.channels[i].tail_bytes, kPanelBytes));
    ring.tail_offset = take(ring.tail_bytes * ring.depth);
  }
  if (pipeline.pairs_blocks()) plan.mailbox = take(kPairMailboxBytes);
  for (int i = 0; i < std::ssize(plan.rings); ++i) {
    SharedPlan::Ring& ring = plan.rings[i];
    if (pipeline.is_guest(i)) {
      ring = plan.rings[pipeline.channels[i].ring];
      continue;
    }
    ring.full_count = pipeline.channels[i].nested ? ring.depth : std::lcm(ring.depth, teams);
    ring.full_barriers = take(ring.full_count * kBarrierBytes);
    ring.empty_barriers = take(ring.depth * kBarrierBytes);
  }
  if (teams > 1) plan.turns = take(teams * kBarrierBytes + 4 * static_cast<int>(plan.rings.size()));
  return plan;
}

SharedPlan fit_rings(const Pipeline& pipeline, const SharedNeeds& needs, int warps, int teams, int limit) {
  const std::vector<Channel>& channels = pipeline.channels;
  Depths depths{{}, 2};
  for (const Channel& channel : channels) depths.rings.push_back(channel.depth);
  const auto fits = [&] { return lay_out(pipeline, needs, warps, teams, depths).bytes <= limit; };
  const auto shrink = [&](int least, const std::function<bool(const Channel&)>& chosen) {
    for (int depth = channels.empty() ? 0 : std::ranges::max(depths.rings); depth > least && !fits();
         --depth) {
      for (size_t i = 0; i < channels.size(); ++i) {
        if (chosen(channels[i])) depths.rings[i] = std::min(depths.rings[i], depth - 1);
      }
    }
  };
  // In the order of what is missed least.
  shrink(1, &Channel::prefetch);
  shrink(3, &Channel::nested);
  shrink(1, std::not_fn(&Channel::nested));
  shrink(2, &Channel::nested);
  if (!fits()) depths.store_buffers = 1;
  shrink(1, &Channel::nested);

  // A large step down may have left room for something smaller.
  const auto grow = [&](int& depth, int most) {
    while (depth < most) {
      ++depth;
      if (!fits()) most = --depth;
    }
  };
  for (size_t i = 0; i < channels.size(); ++i) {
    if (!channels[i].prefetch) grow(depths.rings[i], channels[i].depth);
  }
  // A block that is not persistent leaves the rest to other blocks.
  grow(depths.store_buffers, pipeline.consumer.schedule.persistent ? 4 : 2);
  return lay_out(pipeline, needs, warps, teams, depths);
}

/// The rings that were asked to run ahead of their loops, and cannot.
int stalling_rings(const Pipeline& pipeline, const SharedPlan& plan) {
  int count = 0;
  for (size_t i = 0; i < plan.rings.size(); ++i) {
    const Channel& channel = pipeline.channels[i];
    count += channel.nested && channel.depth > 1 && plan.rings[i].depth == 1 ? 1 : 0;
  }
  return count;
}

}  // namespace

SharedPlan plan_shared_memory(const Pipeline& pipeline, const SharedNeeds& needs, int warps, int teams,
                              int limit) {
  SharedPlan buffered = fit_rings(pipeline, needs, warps, teams, limit);
  SharedNeeds fewer = needs;
  fewer.store_buffers = false;
  SharedPlan direct = fit_rings(pipeline, fewer, warps, teams, limit);
  if (stalling_rings(pipeline, direct) >= stalling_rings(pipeline, buffered)) return buffered;
  direct.direct_stores = true;
  return direct;
}

}  // namespace weft::jit::cuda

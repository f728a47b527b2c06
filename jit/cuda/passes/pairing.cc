#include "weft/jit/cuda/passes/pairing.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>

namespace weft::jit::cuda {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

const Op* largest_tma_send(const Pipeline& pipeline, const ir::Region& body) {
  const Op* largest = nullptr;
  const auto slot = [&](const Op& send) -> const Slot& { return pipeline.slots[send.attribute(0)]; };
  for (const Op& op : body.ops) {
    if (contains(op, OpKind::send)) return nullptr;
    if (op.kind != OpKind::send || slot(op).transport != Transport::tma) continue;
    if (largest == nullptr || slot(op).tile.bytes() >= slot(*largest).tile.bytes()) largest = &op;
  }
  return largest;
}

/// The values from outside `loop` that decide its iterations and what `send` loads in each, without those
/// that all instances share. Nothing if the load also depends on a carried value.
std::optional<ir::Values> deciding_values(const ir::Kernel& kernel, const Op& loop, const Op& send) {
  const ir::Region& body = loop.regions[0];
  std::set<Value> needed(send.operands.begin(), send.operands.end());
  for (const Op& op : std::views::reverse(body.ops)) {
    size_t made = 0;
    for (const Value result : op.results) made += needed.erase(result);
    if (made > 0 && !op.regions.empty()) return std::nullopt;
    if (made > 0) needed.insert(op.operands.begin(), op.operands.end());
  }
  needed.erase(body.parameters[0]);
  if (std::ranges::any_of(body.parameters, [&](Value carried) { return needed.contains(carried); }))
    return std::nullopt;
  needed.insert({loop.operands[0], loop.operands[1]});
  for (const Op& op : kernel.body.ops) {
    for (const Value result : op.results) needed.erase(result);
  }
  return ir::Values(needed.begin(), needed.end());
}

}  // namespace

std::vector<Multicast> find_multicasts(const Pipeline& pipeline) {
  std::vector<Multicast> multicasts;
  if (!pipeline.producer || !pipeline.producer->schedule.paired) return multicasts;
  const ir::Kernel& kernel = *pipeline.producer;
  const auto is_word = [&](Value value) { return kernel.type(value) == ir::Type{i32, {}}; };
  for (const Op& loop : kernel.parallel_loop().regions[0].ops) {
    const Op* send = loop.kind == OpKind::for_loop ? largest_tma_send(pipeline, loop.regions[0]) : nullptr;
    if (send == nullptr) continue;
    const int slot = send->attribute(0);
    const std::optional<ir::Values> key = deciding_values(kernel, loop, *send);
    if (key && std::ssize(*key) < kPairMessageWords && std::ranges::all_of(*key, is_word) &&
        pipeline.channels[pipeline.slots[slot].channel].depth <= kPairRingDepth)
      multicasts.push_back({slot, *key});
  }
  return multicasts;
}

const char* pair_source() {
  static_assert(kPairMessageWords == 8 && kPairRingDepth == 8, "the source below has these numbers");
  return R"cuda(
DEVICE void synchronize_pair() {
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}
DEVICE u32 in_other_block(u32 offset) {
  u32 address;
  asm volatile("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(address) : "r"(shared_address(offset)), "r"(~blockIdx.x % 2));
  return address;
}
// Every warp of the producer keeps one, and `kWarps` of them meet at barrier `kMeeting`.
template <u32 kMailbox, int kWarps, int kMeeting> struct Pair {
  static constexpr u32 kBarriers = kMailbox + 64, kRing = kBarriers + 16;
  u32 messages = 0, stages = 0;
  bool same = false;
  template <class... Words> __device__ __forceinline__ void compare(u32 warp, Words... words) {
    const i32 w[8] = {i32(words)...};
    const u32 barrier = kBarriers + messages % 2 * 8, box = kMailbox + messages % 2 * 32;
    // The answer to this message frees the other block to overwrite the last one.
    if (kWarps > 1) synchronize(kMeeting, 32 * kWarps);
    if (warp == 0) if (elect()) {
      arrive_expecting(barrier, 32);
      const u32 to = in_other_block(box), signal = in_other_block(barrier);
      UNROLL for (int i = 0; i < 8; ++i)
        asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" :: "r"(to + 4 * i), "r"(w[i]), "r"(signal) : "memory");
    }
    asm volatile("{.reg .pred p; again: mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%0], %1; @!p bra again;}"
        :: "r"(shared_address(barrier)), "r"(messages++ / 2 % 2) : "memory");
    bool equal = true;
    UNROLL for (int i = 0; i < sizeof...(words); ++i) equal &= w[i] == shared_array<volatile i32>(box)[i];
    same = __all_sync(~0u, equal);
  }
  // Called when this block's stage is free. The second block says so, and the first waits to hear it.
  __device__ __forceinline__ void offer(u32 warp) {
    if (!same) return;
    if (!leads() && warp == 0) if (elect())
      asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" :: "r"(in_other_block(kRing + stages % 8 * 8)) : "memory");
    ++stages;
  }
  __device__ __forceinline__ void accept() const { await(kRing + (stages - 1) % 8 * 8, (stages - 1) / 8 % 2); }
  DEVICE bool leads() { return blockIdx.x % 2 == 0; }
  // A block answers for as long as the other asks.
  __device__ __forceinline__ void part(u32 warp) { do compare(warp, -1); while (!same); }
};
template <u32 kMailbox> DEVICE void init_pair() { init_barriers(kMailbox + 64, 10, 1); }
)cuda";
}

}  // namespace weft::jit::cuda

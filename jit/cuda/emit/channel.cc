// The rings between the producer and the consumers. Stage s of a ring is written when `empty[s]` allows
// and read when `full[s]` does; the counters run on from one instance to the next. ordering.h has the
// rules that make each hand-over safe.
#include <algorithm>

#include "weft/jit/cuda/emit/emitter.h"
#include "weft/jit/cuda/emit/ordering.h"
#include "weft/jit/cuda/passes/pairing.h"

namespace weft::jit::cuda {
namespace {

std::string barrier_at(int first, int count, const std::string& step) {
  return StrCat(first, " + ", step, " % ", count, " * 8");
}
std::string phase(int count, const std::string& step) { return StrCat(step, " / ", count, " & 1"); }

SharedPlace slot_place(const Emitter& e, const Slot& slot) {
  const SharedPlan::Ring& ring = e.block.shared.rings[slot.channel];
  const auto [first, stride] =
      slot.in_tail ? std::pair(ring.tail_offset, ring.tail_bytes) : std::pair(ring.offset, ring.stage_bytes);
  return {StrCat(first + slot.offset, " + ", step_of(e, slot.channel), " % ", ring.depth, " * ", stride),
          slot.tile};
}

/// Each of the producer's threads copies its own elements.
void emit_copy(Emitter& e, const ir::Op& op, const Layout& layout, const SharedPlace& place,
               Transport transport) {
  // Enough loads to overlap, and few enough for the producer's registers.
  constexpr int kLoadsInFlight = 4;
  const DType dtype = e.type(op.result()).dtype;
  const int length = piece_length(e, op, layout);
  const int count = layout.register_count();
  const bool gathers = e.block.pipeline.slots[op.attribute(0)].gathers;
  const std::string first_copy =
      layout.copy_mask() == 0 ? "" : StrCat(" if (!(tid & ", layout.copy_mask(), "))");
  // A gather's indices are registers, so its loop has to be unrolled.
  const bool rolled = !gathers && count / length > 2 * kLoadsInFlight && length * size_of(dtype) < 16;
  if (rolled) e.out.line("#pragma unroll ", kLoadsInFlight);
  const auto loop = e.out.block(rolled ? StrCat("for (int i = 0; i < ", count, "; i += ", length, ")")
                                       : Source::unrolled("i", count, length),
                                first_copy);
  emit_address(e, op, layout);
  if (transport == Transport::async_copy) {
    e.out.line("copy_async<", length * size_of(dtype), ">(", shared_offset(place, layout, "i"),
               ", address, inside);");
    return;
  }
  e.out.line(c_type(dtype), " piece[", length, "];");
  e.out.line("load<", length, ", true>(piece, address, inside, ", e.scalar(op.operands[0]), ");");
  e.out.line("write_shared(piece, ", shared_offset(place, layout, "i"), ");");
}

/// The channels whose position passes from team to team, each with its place in shared memory.
std::vector<std::pair<std::string, std::string>> passed_positions(const Emitter& e) {
  std::vector<std::pair<std::string, std::string>> positions;
  for (int channel = 0; channel < std::ssize(e.block.pipeline.channels); ++channel) {
    if (!e.block.pipeline.channels[channel].nested) continue;
    positions.emplace_back(step_of(e, channel),
                           StrCat("shared_array<u32>(", e.block.shared.turns + 16, ")[", channel, "]"));
  }
  return positions;
}

}  // namespace

std::string step_of(const Emitter& e, int channel) {
  return StrCat("step", e.block.pipeline.channels[channel].ring);
}

void emit_send(Emitter& e, const ir::Op& op, const Layout& layout) {
  const Pipeline& pipeline = e.block.pipeline;
  const Slot& slot = pipeline.slots[op.attribute(0)];
  const Channel& channel = pipeline.channels[slot.channel];
  const SharedPlan::Ring& ring = e.block.shared.rings[slot.channel];
  const std::string step = step_of(e, slot.channel);
  const std::string full = barrier_at(ring.full_barriers, ring.full_count, step);
  // A warp that a stage does not wait for could fall a lap behind, and so must not wait for stages either.
  const bool all_send =
      pipeline.uses(channel.ring, Transport::async_copy) || pipeline.uses(channel.ring, Transport::registers);

  if (op.attribute(0) == channel.slots.front()) {
    if (channel.nested && channel.depth > 1 && ring.depth == 1) {
      add_once(e.block.remarks, {Remark::Kind::lost_pipelining, place_of(op),
                                 StrCat("shared memory has room for only one stage of ", channel.stage_bytes,
                                        " bytes; use smaller tiles")});
    }
    e.out.line(all_send ? "" : "if (warp == 0) ", "await(", barrier_at(ring.empty_barriers, ring.depth, step),
               ", (", phase(ring.depth, step), ") ^ 1);");
    int bytes = 0;
    for (const int i : channel.slots)
      bytes += pipeline.slots[i].transport == Transport::tma ? pipeline.slots[i].tile.bytes() : 0;
    if (pipeline.uses(channel.ring, Transport::tma))
      e.out.line("if (warp == 0) if (elect()) arrive_expecting(", full, ", ", bytes, ");");
    if (std::ranges::any_of(channel.slots, [&](int i) { return pipeline.is_multicast(i); }))
      e.out.line("pair.offer(warp);");
  }
  const SharedPlace place = slot_place(e, slot);
  if (slot.transport == Transport::tma) {
    emit_tma_load(e, op, place, full, all_send ? kProducerWarps : 1);
  } else {
    emit_copy(e, op, layout, place, slot.transport);
  }
  if (op.attribute(0) == channel.slots.back()) {
    if (pipeline.uses(channel.ring, Transport::async_copy)) e.out.line("arrive_after_copies(", full, ");");
    if (pipeline.uses(channel.ring, Transport::registers)) e.out.line("arrive(", full, ");");
    if (pipeline.is_guest(slot.channel)) e.out.line("++", step, ";");
  }
}

void emit_receive(Emitter& e, const ir::Op& op) {
  const Pipeline& pipeline = e.block.pipeline;
  const int number = pipeline.slots[op.attribute(0)].channel;
  const Channel& channel = pipeline.channels[number];
  if (op.attribute(0) != channel.slots.front()) return;

  // The producer may be waiting for the only stage of a ring. And a guest's release moves its ring on.
  wait_for(e, [&](const WgmmaInFlight& wgmma) {
    return std::ranges::any_of(wgmma.releases, [&](int held) {
      return e.block.shared.rings[held].depth == 1 || pipeline.is_guest(held);
    });
  });
  const SharedPlan::Ring& ring = e.block.shared.rings[number];
  e.out.line("await(", barrier_at(ring.full_barriers, ring.full_count, step_of(e, number)), ", ",
             phase(ring.full_count, step_of(e, number)), ");");
  if (needs_fence_after_fill(e, number)) e.out.line("fence_async_proxy();");
}

SharedPlace received_place(const Emitter& e, ir::Value value) {
  const SharedValue& shared = e.block.pipeline.shared.at(value);
  return {slot_place(e, e.block.pipeline.slots[shared.slot]).base, shared.tile};
}

std::string release_statement(const Emitter& e, int channel, const std::string& step) {
  const SharedPlan::Ring& ring = e.block.shared.rings[channel];
  return StrCat(needs_fence_before_release(e, channel) ? "fence_async_proxy(), " : "", "arrive_as_warp(",
                barrier_at(ring.empty_barriers, ring.depth, step), ");");
}

void emit_release(Emitter& e, int channel) {
  e.out.line(release_statement(e, channel, step_of(e, channel)));
  if (e.block.pipeline.is_guest(channel)) e.out.line("++", step_of(e, channel), ";");
}

void emit_pair_comparison(Emitter& e, const ir::Region& body) {
  for (const auto& [slot, key] : e.block.pipeline.multicasts) {
    const auto sends_it = [number = slot](const ir::Op& op) {
      return op.kind == ir::OpKind::send && op.attribute(0) == number;
    };
    if (std::ranges::none_of(body.ops, sends_it)) continue;
    const int channel = e.block.pipeline.slots[slot].channel;
    std::string words =
        StrCat(slot * kPairRingDepth, " + ", step_of(e, channel), " % ", e.block.shared.rings[channel].depth);
    for (const ir::Value value : key) absl::StrAppend(&words, ", ", e.scalar(value));
    e.out.line("pair.compare(warp, ", words, ");");
  }
}

void emit_await_turn(Emitter& e) {
  const auto later = e.out.block("if (round > 0)");
  e.out.line("await(", e.block.shared.turns, " + team * 8, (round - 1) / 2 & 1);");
  for (const auto& [step, cell] : passed_positions(e))
    e.out.line(step, " = __shfl_sync(~0u, ", cell, ", 0);");
}

void emit_pass_turn(Emitter& e) {
  // The positions may change only after all of this team's warps have read them.
  e.synchronize();
  for (const auto& [step, cell] : passed_positions(e)) e.out.line("if (tid == 0) ", cell, " = ", step, ";");
  e.out.line("if (tid == 0) arrive(", e.block.shared.turns, " + (team ^ 1) * 8);");
}

}  // namespace weft::jit::cuda

// Runs the two warpgroups of a team half an iteration apart, as FlashAttention-3 does. Left alone they tend
// to keep in step, and so both want the tensor cores, and then both the other units.
//
// A warpgroup's turn at the tensor cores runs from its `follower`, across the loop's back edge, to its next
// `leader`. Each waits for its turn at a barrier of its own, at which the other arrives.
#include <algorithm>

#include "weft/jit/cuda/emit/emitter.h"

namespace weft::jit::cuda {
namespace {

constexpr int kWarps = 8;
/// The lower ones are the block's, the teams' and the producer's.
constexpr int kFirstBarrier = 4;

/// The first warpgroup is a stage ahead, and would wait for ever for one that the second still holds.
bool has_room_to_run_ahead(const Emitter& e, const ir::Region& body) {
  return std::ranges::all_of(body.ops, [&](const ir::Op& op) {
    if (op.kind != ir::OpKind::receive) return !contains(op, ir::OpKind::receive);
    return e.block.shared.rings[e.block.pipeline.slots[op.attribute(0)].channel].depth >= 2;
  });
}

std::string barrier_statement(const char* function, const std::string& warpgroup) {
  return StrCat(function, "(", kFirstBarrier, " + ", warpgroup, ", ", kWarps * kLanes, ");");
}

}  // namespace

Stagger find_stagger(const Emitter& e, const ir::Region& body) {
  if (!e.kernel.schedule.staggered || e.warps != kWarps || e.block.teams > 1 ||
      e.block.pipeline.pairs_blocks() || !has_room_to_run_ahead(e, body))
    return {};
  const ir::Op* leader = nullptr;
  std::set<ir::Value> from_dots;
  for (const ir::Op& op : body.ops) {
    if (e.is_wgmma(op)) {
      if (from_dots.contains(op.operands[0])) return {leader, &op};
      leader = &op;
    }
    if (&op == leader ||
        std::ranges::any_of(values_read(op), [&](ir::Value value) { return from_dots.contains(value); }))
      from_dots.insert(op.results.begin(), op.results.end());
  }
  return {};
}

void emit_stagger_start(Emitter& e) { e.out.line("if (warp >= 4) ", barrier_statement("synchronize", "1")); }
void emit_stagger_pass(Emitter& e) { e.out.line(barrier_statement("signal", "1 - warp / 4")); }
void emit_stagger_wait(Emitter& e) { e.out.line(barrier_statement("synchronize", "warp / 4")); }
// It waits, or else it could signal for its next loop before the second has taken this last turn.
void emit_stagger_end(Emitter& e) { e.out.line("if (warp < 4) ", barrier_statement("synchronize", "1")); }

}  // namespace weft::jit::cuda

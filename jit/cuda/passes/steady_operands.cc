#include "weft/jit/cuda/passes/steady_operands.h"

#include <algorithm>

namespace weft::jit::cuda {
namespace {

using ir::OpKind;

struct SteadyOperandSearch {
  /// `fresh` has the values whose every element follows from a tile that this iteration received.
  void visit(const ir::Region& region, bool in_loop, std::set<ir::Value>& fresh) {
    const auto is_fresh = [&](ir::Value value) { return fresh.contains(value); };
    // The assembler writes constants anew.
    const auto is_safe = [&](ir::Value value) { return is_fresh(value) || facts[value].constant; };
    for (const ir::Op& op : region.ops) {
      if (op.kind == OpKind::dot && in_loop && !is_fresh(op.operands[0])) found.insert(op.result());
      if (op.kind == OpKind::branch) {
        for (const ir::Region& side : op.regions) visit(side, in_loop, fresh);
        for (size_t i = 0; i < op.results.size(); ++i) {
          if (is_fresh(op.regions[0].yields[i]) && is_fresh(op.regions[1].yields[i]))
            fresh.insert(op.results[i]);
        }
      } else if (ir::is_control_flow(op.kind)) {
        std::set<ir::Value> own;
        visit(op.regions[0], op.kind != OpKind::parallel || persistent, own);
      } else {
        // These two take each element from one of their last two operands.
        const bool picks = op.kind == OpKind::select || op.kind == OpKind::concat;
        if (picks && !std::ranges::all_of(std::span(op.operands).last(2), is_safe)) continue;
        if (op.kind == OpKind::receive || std::ranges::any_of(op.operands, is_fresh))
          fresh.insert(op.results.begin(), op.results.end());
      }
    }
  }

  const std::vector<Fact>& facts;
  bool persistent;
  std::set<ir::Value> found;
};

}  // namespace

std::set<ir::Value> dots_of_steady_operands(const ir::Kernel& kernel, const std::vector<Fact>& facts) {
  SteadyOperandSearch search{facts, kernel.schedule.persistent};
  std::set<ir::Value> fresh;
  search.visit(kernel.body, false, fresh);
  return search.found;
}

}  // namespace weft::jit::cuda

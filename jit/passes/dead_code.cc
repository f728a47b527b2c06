#include "weft/jit/passes/dead_code.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <vector>

namespace weft::jit {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

/// The values before the carried ones: bounds, counters and conditions.
std::span<const Value> controls(const ir::Values& values, const Op& op) {
  return std::span(values).first(values.size() - op.results.size());
}

bool is_loop(const Op& op) { return op.kind == OpKind::for_loop || op.kind == OpKind::while_loop; }

class Liveness {
 public:
  explicit Liveness(const ir::Kernel& kernel) : live_(kernel.types.size()) {
    // A carried value may be needed only by a later iteration.
    while (changed_) {
      changed_ = false;
      mark(kernel.body);
    }
  }

  void sweep(ir::Region& region) const {
    std::erase_if(region.ops, [&](const Op& op) { return !is_needed(op); });
    for (Op& op : region.ops) {
      for (ir::Region& nested : op.regions) sweep(nested);
      if (ir::is_control_flow(op.kind)) drop_unneeded_results(op);
    }
  }

 private:
  [[nodiscard]] bool is_needed(const Op& op) const {
    if (op.kind == OpKind::parallel || op.kind == OpKind::receive || ir::writes_memory(op.kind)) return true;
    if (std::ranges::any_of(op.results, [&](Value result) { return live_[result]; })) return true;
    return ir::is_control_flow(op.kind) && std::ranges::any_of(op.regions, [&](const ir::Region& region) {
             return std::ranges::any_of(region.ops, [&](const Op& nested) { return is_needed(nested); });
           });
  }

  [[nodiscard]] bool is_carried(const Op& op, size_t i) const {
    return live_[op.results[i]] || (is_loop(op) && live_[carried(op.regions[0].parameters, op)[i]]);
  }

  void mark(std::span<const Value> values) {
    for (const Value value : values) {
      changed_ = changed_ || !live_[value];
      live_[value] = true;
    }
  }

  void mark(const ir::Region& region) {
    for (const Op& op : std::views::reverse(region.ops)) {
      if (!is_needed(op)) continue;
      if (ir::is_control_flow(op.kind)) {
        mark_control_flow(op);
      } else {
        mark(op.operands);
        for (const ir::Region& combiner : op.regions) mark(combiner.yields);
      }
      for (const ir::Region& nested : op.regions) mark(nested);
    }
  }

  void mark_control_flow(const Op& op) {
    mark(is_loop(op) ? controls(op.operands, op) : op.operands);
    for (const ir::Region& region : op.regions) mark(controls(region.yields, op));
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (!is_carried(op, i)) continue;
      if (is_loop(op)) mark(carried(op.operands, op).subspan(i, 1));
      for (const ir::Region& region : op.regions) mark(carried(region.yields, op).subspan(i, 1));
    }
  }

  void drop_unneeded_results(Op& op) const {
    for (size_t i = op.results.size(); i-- > 0;) {
      if (is_carried(op, i)) continue;
      const auto from_end = static_cast<ptrdiff_t>(op.results.size() - i);
      const auto drop = [&](ir::Values& values) { values.erase(values.end() - from_end); };
      if (is_loop(op)) {
        drop(op.operands);
        drop(op.regions[0].parameters);
      }
      for (ir::Region& region : op.regions) drop(region.yields);
      drop(op.results);
    }
  }

  std::vector<bool> live_;
  bool changed_ = true;
};

}  // namespace

ir::Kernel remove_dead_code(ir::Kernel kernel) {
  Liveness(kernel).sweep(kernel.body);
  return kernel;
}

}  // namespace weft::jit

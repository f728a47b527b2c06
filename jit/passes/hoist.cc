#include "weft/jit/passes/hoist.h"

#include <algorithm>
#include <unordered_set>
#include <utility>
#include <vector>

namespace weft::jit {
namespace {

using ir::Op;
using ir::OpKind;

/// Moves the invariant operations of `body` to the end of `before`. None can trap, so it does no harm
/// if the loop never runs.
void hoist_from(ir::Region& body, const ir::Kernel& kernel, std::vector<Op>& before) {
  std::unordered_set<ir::Value> varying(body.parameters.begin(), body.parameters.end());
  std::vector<Op> kept;
  for (Op& op : body.ops) {
    const bool movable =
        (ir::is_source(op.kind) || ir::is_elementwise(op.kind)) && kernel.type(op.result()).rank() == 0;
    if (movable && std::ranges::none_of(op.operands, [&](ir::Value v) { return varying.contains(v); })) {
      before.push_back(std::move(op));
    } else {
      varying.insert(op.results.begin(), op.results.end());
      kept.push_back(std::move(op));
    }
  }
  body.ops = std::move(kept);
}

void hoist_within(ir::Region& region, const ir::Kernel& kernel) {
  std::vector<Op> ops;
  for (Op& op : region.ops) {
    if (ir::is_control_flow(op.kind)) {
      for (ir::Region& nested : op.regions) hoist_within(nested, kernel);
      if (op.kind != OpKind::branch) hoist_from(op.regions[0], kernel, ops);
    }
    ops.push_back(std::move(op));
  }
  region.ops = std::move(ops);
}

}  // namespace

ir::Kernel hoist_invariants(ir::Kernel kernel) {
  hoist_within(kernel.body, kernel);
  return kernel;
}

}  // namespace weft::jit

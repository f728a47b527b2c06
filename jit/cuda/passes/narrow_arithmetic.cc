#include "weft/jit/cuda/passes/narrow_arithmetic.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/jit/passes/dead_code.h"

namespace weft::jit::cuda {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

class Narrower {
 public:
  explicit Narrower(ir::Kernel& kernel)
      : kernel_(kernel), original_(kernel), definitions_(ir::definitions(original_)) {}

  void rewrite(ir::Region& region) {
    for (Op& op : std::exchange(region.ops, {})) {
      for (ir::Region& nested : op.regions) rewrite(nested);
      if (const Op* arithmetic = rounded_by(op)) {
        op.kind = arithmetic->kind;
        op.operands = {narrow(arithmetic->operands[0], region), narrow(arithmetic->operands[1], region)};
      }
      region.ops.push_back(std::move(op));
    }
  }

 private:
  /// The arithmetic on f16 values whose result `op` rounds to f16, if there is such.
  [[nodiscard]] const Op* rounded_by(const Op& op) const {
    if (op.kind != OpKind::cast || original_.type(op.result()).dtype != f16) return nullptr;
    const Op* source = definitions_[op.operands[0]];
    const bool suits = source != nullptr && ir::has_half_form(source->kind) &&
                       std::ranges::all_of(source->operands, [&](Value value) { return is_widened(value); });
    return suits ? source : nullptr;
  }

  /// Whether `value` is f16 that was cast to f32, and then at most rearranged.
  [[nodiscard]] bool is_widened(Value value) const {
    const Op* op = definitions_[value];
    if (op == nullptr || op->operands.size() != 1 || original_.type(value).dtype != f32) return false;
    if (op->kind == OpKind::cast) return original_.type(op->operands[0]).dtype == f16;
    return ir::is_rearrangement(op->kind) && is_widened(op->operands[0]);
  }

  /// Such a value as f16. Its rearrangements are made again at the end of `region`.
  Value narrow(Value value, ir::Region& region) {
    Op op = *definitions_[value];
    if (op.kind == OpKind::cast) return op.operands[0];
    op.operands = {narrow(op.operands[0], region)};
    op.results = {kernel_.add_value({f16, original_.type(value).shape})};
    return region.ops.emplace_back(std::move(op)).result();
  }

  ir::Kernel& kernel_;
  const ir::Kernel original_;
  std::vector<const Op*> definitions_;
};

}  // namespace

ir::Kernel narrow_arithmetic(ir::Kernel kernel) {
  Narrower(kernel).rewrite(kernel.body);
  return remove_dead_code(std::move(kernel));
}

}  // namespace weft::jit::cuda

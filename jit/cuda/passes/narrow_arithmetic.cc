#include "weft/jit/cuda/passes/narrow_arithmetic.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "weft/dsl/evaluate.h"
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
        op.operands = {narrow(arithmetic->operands[0], f16, region),
                       narrow(arithmetic->operands[1], f16, region)};
      }
      for (const DType half : {bf16, f16}) {
        if (!multiplies_masked(op, half)) continue;
        op.operands = {narrow(op.operands[0], half, region), narrow(op.operands[1], half, region),
                       op.operands[2]};
        op.attributes = {0};
        break;
      }
      region.ops.push_back(std::move(op));
    }
  }

 private:
  /// The arithmetic on f16 values whose result `op` rounds to f16, if there is such.
  [[nodiscard]] const Op* rounded_by(const Op& op) const {
    if (op.kind != OpKind::cast || original_.type(op.result()).dtype != f16) return nullptr;
    const Op* source = definitions_[op.operands[0]];
    const bool suits =
        source != nullptr && ir::has_half_form(source->kind) &&
        std::ranges::all_of(source->operands, [&](Value value) { return is_widened(value, f16); });
    return suits ? source : nullptr;
  }

  /// An author who casts both operands to f32 asks for f32, so a `where` must have widened one.
  [[nodiscard]] bool multiplies_masked(const Op& op, DType half) const {
    return op.kind == OpKind::dot && is_widened(op.operands[0], half) && is_widened(op.operands[1], half) &&
           (is_selected(op.operands[0]) || is_selected(op.operands[1]));
  }

  [[nodiscard]] bool is_selected(Value value) const {
    const Op& op = *definitions_[value];
    return op.kind == OpKind::select || (ir::is_rearrangement(op.kind) && is_selected(op.operands[0]));
  }

  /// Whether the f32 `value` only rearranges and selects among tiles and constants that `half` holds.
  [[nodiscard]] bool is_widened(Value value, DType half) const {
    const Op* op = definitions_[value];
    if (op == nullptr || original_.type(value).dtype != f32) return false;
    if (op->kind == OpKind::cast) return original_.type(op->operands[0]).dtype == half;
    if (op->kind == OpKind::constant)
      return ir::evaluate(OpKind::cast, f32, half, op->attributes[0]) == op->attributes[0];
    if (op->kind == OpKind::select)
      return is_widened(op->operands[1], half) && is_widened(op->operands[2], half);
    return ir::is_rearrangement(op->kind) && op->operands.size() == 1 && is_widened(op->operands[0], half);
  }

  /// Such a value as `half`. Its operations are made again at the end of `region`.
  Value narrow(Value value, DType half, ir::Region& region) {
    Op op = *definitions_[value];
    if (op.kind == OpKind::cast) return op.operands[0];
    for (Value& operand : op.operands) {
      if (original_.type(operand).dtype == f32) operand = narrow(operand, half, region);
    }
    op.results = {kernel_.add_value({half, original_.type(value).shape})};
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

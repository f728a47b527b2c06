#include "weft/jit/passes/widen_dots.h"

#include <utility>

namespace weft::jit {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

struct DotWidener {
  void rewrite(ir::Region& region) {
    for (Op& op : std::exchange(region.ops, {})) {
      for (ir::Region& nested : op.regions) rewrite(nested);
      if (op.kind == OpKind::dot && size_of(kernel.type(op.operands[0]).dtype) == 1 && !native(kernel, op))
        widen(op, region);
      region.ops.push_back(std::move(op));
    }
  }

  /// Appends to `region` what has to come before the new `dot`.
  void widen(Op& dot, ir::Region& region) {
    const auto add = [&](OpKind kind, ir::Type type, ir::Values operands,
                         std::vector<int64_t> attributes = {}) {
      const Value result = kernel.add_value(std::move(type));
      region.ops.push_back({.kind = kind,
                            .operands = std::move(operands),
                            .results = {result},
                            .attributes = std::move(attributes),
                            .location = dot.location});
      return result;
    };
    const auto cast = [&](Value value, DType to) {
      return add(OpKind::cast, {to, kernel.type(value).shape}, {value});
    };
    dot.operands = {cast(dot.operands[0], wide), cast(dot.operands[1], wide), dot.operands[2]};
    const ir::Type result = kernel.type(dot.result());
    if (result.dtype == f32) return;

    // One tile's sum is exact in f32 (see kMaxIntegerDotDepth), but the accumulator may not be.
    const ir::Type floats{f32, result.shape};
    const Value zero = add(OpKind::broadcast, floats, {add(OpKind::constant, {f32}, {}, {0})});
    const Value sum = add(OpKind::dot, floats, {dot.operands[0], dot.operands[1], zero}, dot.attributes);
    dot.kind = OpKind::add;
    dot.operands = {dot.operands[2], cast(sum, result.dtype)};
    dot.attributes.clear();
  }

  ir::Kernel& kernel;
  DType wide;
  const std::function<bool(const ir::Kernel&, const Op&)>& native;
};

}  // namespace

ir::Kernel widen_dots(ir::Kernel kernel, DType wide,
                      const std::function<bool(const ir::Kernel&, const Op&)>& native) {
  DotWidener{kernel, wide, native}.rewrite(kernel.body);
  return kernel;
}

}  // namespace weft::jit

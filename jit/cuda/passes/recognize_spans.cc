#include "weft/jit/cuda/passes/recognize_spans.h"

#include <optional>
#include <utility>
#include <vector>

#include "weft/jit/passes/dead_code.h"

namespace weft::jit::cuda {
namespace {

using ir::OpKind;
using Kind = ir::Access::Kind;

class SpanFinder {
 public:
  explicit SpanFinder(const ir::Kernel& kernel) : kernel_(kernel), definitions_(ir::definitions(kernel)) {}

  /// If `access` suits a span, the scalars whose sum is its origin.
  [[nodiscard]] std::optional<ir::Values> origin_of(const ir::Op& access) const {
    const int unit = +kernel_.parameter(access).unit_dimension;
    const Shape& shape = kernel_.type(access.accessed()).shape;
    if (unit < 0 || shape.empty() || access.access.dimensions[unit].kind != Kind::gather) return std::nullopt;
    // The other indices must name the rows, and be the same along each.
    bool names_rows = shape.size() == 1;
    for (int d = 0; d < std::ssize(access.access.dimensions); ++d) {
      const Kind kind = access.access.dimensions[d].kind;
      if (d == unit || kind == Kind::fixed) continue;
      if (kind == Kind::span || kernel_.type(access.index(d)).shape.back() != 1) return std::nullopt;
      names_rows = true;
    }
    const std::optional<ir::Values> terms = ramp(access.index(unit), shape.back());
    // A span that starts before a window lies wholly outside it, and a gather does not.
    const bool suits = names_rows && terms && (terms->empty() || !access.access.dimensions[unit].windowed);
    return suits ? terms : std::nullopt;
  }

 private:
  /// If `value` is iota(`length`) along its last axis plus some scalars, those.
  [[nodiscard]] std::optional<ir::Values> ramp(ir::Value value, int64_t length) const {
    const ir::Op* op = definitions_[value];
    const Shape& shape = kernel_.type(value).shape;
    if (op == nullptr || shape.empty() || shape.back() != length) return std::nullopt;
    if (op->kind == OpKind::iota) return ir::Values();
    if (op->kind == OpKind::reshape || op->kind == OpKind::broadcast) return ramp(op->operands[0], length);
    if (op->kind == OpKind::cast && kernel_.type(op->operands[0]).dtype == i32 &&
        kernel_.type(value).dtype == i64) {
      // A sum could have wrapped in the narrower type.
      const std::optional<ir::Values> terms = ramp(op->operands[0], length);
      return terms && terms->empty() ? terms : std::nullopt;
    }
    for (size_t i = 0; op->kind == OpKind::add && i < 2; ++i) {
      std::optional<ir::Values> terms = ramp(op->operands[i], length);
      const std::optional<ir::Value> term = repeated_scalar(op->operands[1 - i]);
      if (!terms || !term) continue;
      terms->push_back(*term);
      return terms;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::optional<ir::Value> repeated_scalar(ir::Value value) const {
    if (kernel_.type(value).rank() == 0) return value;
    const ir::Op* op = definitions_[value];
    if (op == nullptr || (op->kind != OpKind::reshape && op->kind != OpKind::broadcast)) return std::nullopt;
    return repeated_scalar(op->operands[0]);
  }

  const ir::Kernel& kernel_;
  std::vector<const ir::Op*> definitions_;
};

void rewrite_as_spans(ir::Kernel& kernel, ir::Region& region, const SpanFinder& finder) {
  const auto scalar = [&](ir::Op op) {
    op.results = {kernel.add_value({kernel.index_type})};
    return region.ops.emplace_back(std::move(op)).result();
  };
  for (ir::Op& op : std::exchange(region.ops, {})) {
    for (ir::Region& nested : op.regions) rewrite_as_spans(kernel, nested, finder);
    const bool moves = op.kind == OpKind::load || op.kind == OpKind::store;
    if (const std::optional<ir::Values> terms = moves ? finder.origin_of(op) : std::nullopt) {
      ir::Value origin = scalar({.kind = OpKind::constant, .attributes = {0}});
      for (const ir::Value term : *terms) origin = scalar({.kind = OpKind::add, .operands = {origin, term}});
      const int unit = +kernel.parameter(op).unit_dimension;
      op.operands[1 + 3 * unit] = origin;
      op.access.dimensions[unit].kind = Kind::span;
      op.access.dimensions[unit].axis = kernel.type(op.accessed()).rank() - 1;
    }
    region.ops.push_back(std::move(op));
  }
}

}  // namespace

ir::Kernel recognize_spans(ir::Kernel kernel) {
  const ir::Kernel original = kernel;
  rewrite_as_spans(kernel, kernel.body, SpanFinder(original));
  return remove_dead_code(std::move(kernel));
}

}  // namespace weft::jit::cuda

#include "weft/jit/cpu/look_ahead.h"

#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "weft/jit/cpu/plan.h"
#include "weft/jit/passes/dead_code.h"
#include "weft/jit/passes/renaming.h"

namespace weft::jit::cpu {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

/// The loops around an operation, outermost first.
using Nest = std::span<const Op* const>;

constexpr Value kUnknown = -1;

bool is_counted_loop(const Op& op) { return op.kind == OpKind::for_loop || op.kind == OpKind::parallel; }

bool multiplies(const Op& op) {
  return is_counted_loop(op) &&
         (has_own_dot(op.regions[0]) || std::ranges::any_of(op.regions[0].ops, multiplies));
}

/// Runs ahead through the program, and copies what is cheap and safe to compute early.
class Scout {
 public:
  explicit Scout(ir::Kernel& kernel, Renaming names = {}) : kernel_(kernel), names_(std::move(names)) {}

  /// What to do at the start of the body of the innermost loop of `nest`.
  std::vector<Op> foresee(Nest nest) && {
    for (const Op& op : nest.back()->regions[0].ops) copy(op);
    end_iteration(nest);
    return std::move(ops_);
  }

 private:
  void end_iteration(Nest nest) {
    const Op& loop = *nest.back();
    const ir::Region& body = loop.regions[0];
    const DType dtype = kernel_.type(body.parameters[0]).dtype;
    const Value step =
        add(OpKind::constant, dtype, {}, {loop.kind == OpKind::parallel ? 1 : loop.attributes[0]});
    ir::Values next = body.yields;
    names_.apply(next);
    next.insert(next.begin(), add(OpKind::add, dtype, {body.parameters[0], step}));
    if (loop.kind == OpKind::parallel) return iterate(loop, next);

    Scout again(kernel_, names_);
    again.iterate(loop, next);
    Scout after(kernel_, names_);
    after.leave(nest);
    const Value more = add(OpKind::lt, boolean, {next[0], loop.operands[1]});
    ops_.push_back({.kind = OpKind::branch,
                    .operands = {more},
                    .regions = {{.ops = std::move(again.ops_)}, {.ops = std::move(after.ops_)}}});
  }

  void leave(Nest nest) {
    const Op& loop = *nest.back();
    const Nest outer = nest.first(nest.size() - 1);
    const std::vector<Op>& ops = outer.back()->regions[0].ops;
    copy(loop);
    if (pass(std::span(ops).subspan(&loop - ops.data() + 1))) end_iteration(outer);
  }

  void iterate(const Op& loop, const ir::Values& arguments) {
    names_.add(loop.regions[0].parameters, arguments);
    pass(loop.regions[0].ops);
  }

  /// Announces the accesses of `ops`. Gives false if it ended in a loop that multiplies.
  bool pass(std::span<const Op> ops) {
    for (const Op& op : ops) {
      if (multiplies(op)) {
        ir::Values first = op.operands;
        first.erase(first.begin() + 1);
        names_.apply(first);
        iterate(op, first);
        return false;
      }
      if (op.access.parameter >= 0 && row_axis(kernel_, op)) announce(op);
      copy(op);
    }
    return true;
  }

  void announce(const Op& access) {
    const ir::Type type = kernel_.type(access.accessed());
    Op send{.kind = OpKind::send,
            .operands = access.operands,
            .attributes = {access.accessed()},
            .access = access.access};
    names_.apply(send.operands);
    send.operands[0] = add(OpKind::constant, type.dtype, {}, {0});
    send.results = {kernel_.add_value(type)};
    if (is_known(send.operands)) ops_.push_back(std::move(send));
  }

  void copy(const Op& op) {
    const bool reads_input = op.kind == OpKind::load && kernel_.parameter(op).kind == ir::Parameter::Kind::in;
    for (const Value result : op.results) names_.add(result, kUnknown);
    if (!ir::is_pointwise(op.kind) && !reads_input) return;
    Op early = op;
    names_.apply(early.operands);
    if (!is_known(early.operands)) return;
    early.results = {kernel_.add_value(kernel_.type(op.result()))};
    names_.add(op.result(), early.result());
    ops_.push_back(std::move(early));
  }

  Value add(OpKind kind, DType dtype, ir::Values operands, std::vector<int64_t> attributes = {}) {
    const Value result = kernel_.add_value({dtype});
    ops_.push_back({kind, std::move(operands), {result}, std::move(attributes)});
    return result;
  }

  static bool is_known(const ir::Values& values) { return std::ranges::count(values, kUnknown) == 0; }

  ir::Kernel& kernel_;
  Renaming names_;
  std::vector<Op> ops_;
};

/// `region` is `original` in the kernel that is being changed.
void add_scouts(ir::Kernel& kernel, ir::Region& region, const ir::Region& original,
                std::vector<const Op*>& nest) {
  for (size_t i = 0; i < original.ops.size(); ++i) {
    if (!is_counted_loop(original.ops[i])) continue;
    nest.push_back(&original.ops[i]);
    add_scouts(kernel, region.ops[i].regions[0], original.ops[i].regions[0], nest);
    nest.pop_back();
  }
  if (nest.empty() || nest[0]->kind != OpKind::parallel || !has_own_dot(original)) return;
  const std::vector<Op> hints = Scout(kernel).foresee(nest);
  region.ops.insert(region.ops.begin(), hints.begin(), hints.end());
}

}  // namespace

bool has_own_dot(const ir::Region& region) {
  return std::ranges::count(region.ops, OpKind::dot, &Op::kind) > 0;
}

ir::Kernel look_ahead(ir::Kernel kernel) {
  const ir::Region original = kernel.body;
  std::vector<const Op*> nest;
  add_scouts(kernel, kernel.body, original, nest);
  return remove_dead_code(std::move(kernel));
}

}  // namespace weft::jit::cpu

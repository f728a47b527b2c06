#include "weft/jit/passes/facts.h"

#include <algorithm>

namespace weft::jit {
namespace {

using ir::OpKind;

/// Stands for "any power of two", the divisor of 0.
constexpr int64_t kLargest = int64_t{1} << 20;

int64_t divisor_of(int64_t number) { return (number | kLargest) & -(number | kLargest); }

class FactFinder {
 public:
  explicit FactFinder(const ir::Kernel& kernel) : kernel_(&kernel), facts_(kernel.types.size()) {}

  std::vector<Fact> run() {
    visit(kernel_->body);
    return std::move(facts_);
  }

 private:
  [[nodiscard]] int64_t divisor(ir::Value value) const { return facts_[value].divisor; }

  void visit(const ir::Region& region) {
    for (const ir::Op& op : region.ops) {
      if (op.kind == OpKind::for_loop) {
        visit_loop(op);
      } else if (!op.regions.empty()) {
        if (op.kind == OpKind::parallel) facts_[op.regions[0].parameters[0]].non_negative = true;
        for (const ir::Region& nested : op.regions) visit(nested);
      } else if (!op.results.empty()) {
        facts_[op.result()] = deduce(op);
        facts_[op.result()].non_negative =
            is_integer(kernel_->type(op.result()).dtype) && is_non_negative(op);
      }
    }
  }

  /// Carried values start with their initial divisors, which fall until they hold all round the loop.
  void visit_loop(const ir::Op& loop) {
    const ir::Region& body = loop.regions.front();
    facts_[body.parameters[0]].non_negative = facts_[loop.operands[0]].non_negative;
    facts_[body.parameters[0]].divisor = std::min(divisor(loop.operands[0]), divisor_of(loop.attributes[0]));
    for (size_t i = 0; i < loop.results.size(); ++i)
      facts_[body.parameters[i + 1]].divisor = divisor(loop.operands[i + 2]);
    for (bool changed = true; changed;) {
      visit(body);
      changed = false;
      for (size_t i = 0; i < loop.results.size(); ++i) {
        int64_t& carried = facts_[body.parameters[i + 1]].divisor;
        changed = changed || divisor(body.yields[i]) < carried;
        carried = facts_[loop.results[i]].divisor = std::min(carried, divisor(body.yields[i]));
      }
    }
  }

  [[nodiscard]] bool is_non_negative(const ir::Op& op) const {
    const auto holds = [&](ir::Value value) { return facts_[value].non_negative; };
    switch (op.kind) {
      case OpKind::constant: return op.attributes[0] >= 0;
      case OpKind::size:
      case OpKind::iota: return true;
      case OpKind::add:
      case OpKind::mul:
      case OpKind::div:
      case OpKind::min: return std::ranges::all_of(op.operands, holds);
      case OpKind::max:
      case OpKind::bit_and: return std::ranges::any_of(op.operands, holds);
      case OpKind::rem:
      case OpKind::shr: return holds(op.operands[0]);
      case OpKind::cast: return kernel_->type(op.result()).dtype == i64 && holds(op.operands[0]);
      case OpKind::select: return holds(op.operands[1]) && holds(op.operands[2]);
      default: return ir::is_rearrangement(op.kind) && std::ranges::all_of(op.operands, holds);
    }
  }

  [[nodiscard]] Fact deduce(const ir::Op& op) const {
    const ir::Values& in = op.operands;
    const bool integer = is_integer(kernel_->type(op.result()).dtype);
    if (op.kind == OpKind::constant) return {integer ? divisor_of(op.attributes[0]) : 1, op.attributes[0]};
    if (ir::is_rearrangement(op.kind) && op.kind != OpKind::concat) return facts_[in[0]];
    if (!integer) return {};
    switch (op.kind) {
      case OpKind::size: {
        const ir::Parameter& parameter = kernel_->parameters[op.attributes[0]];
        const bool whole = parameter.whole_vectors && parameter.unit_dimension == op.attributes[1];
        return {whole ? ir::Parameter::kVectorBytes / size_of(parameter.dtype) : 1};
      }
      case OpKind::neg:
      case OpKind::abs:
      case OpKind::cast: return {divisor(in[0])};
      case OpKind::add:
      case OpKind::sub:
      case OpKind::rem:
      case OpKind::min:
      case OpKind::max: return {std::min(divisor(in[0]), divisor(in[1]))};
      case OpKind::select: return {std::min(divisor(in[1]), divisor(in[2]))};
      case OpKind::mul: return {std::min(kLargest, divisor(in[0]) * divisor(in[1]))};
      case OpKind::div: {
        const int64_t by = facts_[in[1]].constant.value_or(0);
        return {by > 0 && divisor(in[0]) % by == 0 ? divisor(in[0]) / by : 1};
      }
      case OpKind::bit_and: return {std::max(divisor(in[0]), divisor(in[1]))};
      case OpKind::shl: {
        const int64_t shift = std::clamp<int64_t>(facts_[in[1]].constant.value_or(0), 0, 20);
        return {std::min(kLargest, divisor(in[0]) << shift)};
      }
      default: return {};
    }
  }

  const ir::Kernel* kernel_;
  std::vector<Fact> facts_;
};

}  // namespace

std::vector<Fact> find_facts(const ir::Kernel& kernel) { return FactFinder(kernel).run(); }

}  // namespace weft::jit

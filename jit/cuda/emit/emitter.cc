#include "weft/jit/cuda/emit/emitter.h"

#include <algorithm>

#include "weft/dsl/error.h"
#include "weft/jit/cuda/passes/steady_operands.h"

namespace weft::jit::cuda {
namespace {

const std::map<ir::Value, SharedValue> nothing_shared;

/// The register of the operand, in `layout`, at which a slice starts.
int first_register(const ir::Kernel& kernel, const ir::Op& op, const Layout& layout) {
  if (op.kind != ir::OpKind::slice) return 0;
  return layout.register_of(
      move_bits(op.attributes[1], coordinate_bits(kernel.type(op.operands[0]).shape, op.attribute(0))));
}

std::set<ir::Value> lookup_tables(const ir::Kernel& kernel) {
  std::set<ir::Value> tables;
  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.kind == ir::OpKind::lookup) tables.insert(op.operands[0]);
  });
  return tables;
}

}  // namespace

Emitter::Emitter(BlockState& block, bool is_producer)
    : block(block),
      is_producer(is_producer),
      kernel(is_producer ? *block.pipeline.producer : block.pipeline.consumer),
      warps(is_producer ? kProducerWarps : kernel.schedule.warps),
      facts(find_facts(kernel)),
      uses(ir::use_counts(kernel)),
      definitions(ir::definitions(kernel)),
      layouts(kernel, facts, is_producer ? nothing_shared : block.pipeline.shared, warps, block.target),
      steady_dots(dots_of_steady_operands(kernel, facts)),
      tables(lookup_tables(kernel)) {}

bool Emitter::is_outermost(const ir::Op& op) const {
  return std::ranges::any_of(kernel.parallel_loop().regions[0].ops,
                             [&](const ir::Op& other) { return &other == &op; });
}

Registers Emitter::declare(DType dtype, int count) {
  Registers registers{fresh_name("v"), count > 1, identity_bits(ir::log2_of(count))};
  out.line(c_type(dtype), " ", registers.name, count > 1 ? StrCat("[", count, "]") : "", ";");
  return registers;
}

Registers Emitter::define(DType dtype, int count, const std::string& expression) {
  if (count == 1) {
    Registers single{fresh_name("v")};
    out.line(c_type(dtype), " ", single.name, " = ", expression, ";");
    return single;
  }
  Registers registers = declare(dtype, count);
  assign(registers, count, expression);
  return registers;
}

void Emitter::assign(const Registers& to, int count, const std::string& expression) {
  out.line(count > 1 ? Source::unrolled("i", count) + " " : "", to["i"], " = ", expression, ";");
}

void Emitter::hold(ir::Value value, const Layout& layout, Registers registers) {
  auto& versions = held_[value];
  std::erase_if(versions, [&](const auto& version) { return version.first == layout; });
  versions.emplace_back(layout, std::move(registers));
}

void Emitter::with_own_values(const std::function<void()>& emit) {
  auto earlier = held_;
  emit();
  held_ = std::move(earlier);
}

const Registers& Emitter::held(ir::Value value, const Layout& layout) const {
  if (const auto versions = held_.find(value); versions != held_.end()) {
    for (const auto& [its_layout, registers] : versions->second) {
      if (its_layout == layout) return registers;
    }
  }
  throw InternalError(StrCat(kernel.name, ": value ", value, " is not in the layout that its user needs"));
}

Registers Emitter::operand(const ir::Op& op, size_t i, const Layout& layout) const {
  const Layout own = *layouts.operand(op, i, layout);
  const Registers& registers = held(op.operands[i], own);
  const std::optional<BitMap> map = operand_bits(kernel, op, i);
  return map ? registers.renumbered(
                   compose(compose(layout.registers(), *map), invert(own.registers(), own.bits)),
                   first_register(kernel, op, own))
             : registers;
}

std::string Emitter::scalar(ir::Value value) const { return held(value, blocked_layout(1, warps, 1))[0]; }

std::string Emitter::coordinate(const Layout& layout, const std::string& number, const BitMap& map) {
  return plus(moved("tid", compose(layout.threads, map)), moved(number, compose(layout.registers(), map)));
}

void Emitter::synchronize() {
  // Barrier 0 is the whole block's.
  out.line(warps == 1 ? "__syncwarp();" : StrCat("synchronize(1 + team, ", threads(), ");"));
  ++synchronizations;
  unordered_reads.clear();
  unordered_writes.clear();
}

void Emitter::need_scratch(int bytes) {
  int& most = is_producer ? block.needs.producer_scratch : block.needs.consumer_scratch;
  most = std::max(most, bytes);
}

std::string Emitter::tensor_map(const TensorMapPlan& plan) {
  auto& maps = block.tensor_maps;
  const auto number = std::ranges::find(maps, plan) - maps.begin();
  if (number == std::ssize(maps)) maps.push_back(plan);
  return StrCat("map", number);
}

}  // namespace weft::jit::cuda

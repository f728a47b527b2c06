#include "weft/jit/cuda/passes/access.h"

#include <algorithm>
#include <span>

#include "weft/jit/passes/dead_code.h"

namespace weft::jit::cuda {

using ir::OpKind;
using Kind = ir::Access::Kind;

bool is_row_contiguous(const ir::Kernel& kernel, const ir::Op& op) {
  const int8_t unit = kernel.parameter(op).unit_dimension;
  if (unit < 0) return false;
  const ir::Access::Dimension& dimension = op.access.dimensions[static_cast<uint8_t>(unit)];
  return dimension.kind == Kind::span && dimension.axis == kernel.type(op.accessed()).rank() - 1;
}

int vector_length(const ir::Kernel& kernel, const std::vector<Fact>& facts, const ir::Op& op) {
  const ir::Parameter& parameter = kernel.parameter(op);
  if (!parameter.aligned || !is_row_contiguous(kernel, op)) return 1;
  const size_t unit = static_cast<unsigned char>(parameter.unit_dimension);
  return static_cast<int>(
      std::min({int64_t{ir::Parameter::kVectorBytes / size_of(parameter.dtype)},
                kernel.type(op.accessed()).shape.back(), facts[op.index(unit)].divisor,
                facts[op.window_begin(unit)].divisor, facts[op.window_size(unit)].divisor}));
}

bool suits_tma(const ir::Kernel& kernel, const std::vector<Fact>& facts, const ir::Op& op) {
  constexpr int kMaxRank = 5;
  const ir::Parameter& parameter = kernel.parameter(op);
  if (!parameter.aligned || !is_row_contiguous(kernel, op)) return false;
  const bool writes = op.results.empty();
  // It fills with zeros. And it writes whole vectors, even where a row ends within one.
  if (writes ? !parameter.whole_vectors : facts[op.operands[0]].constant != 0) return false;

  const int64_t vector = ir::Parameter::kVectorBytes / size_of(parameter.dtype);
  int rank = 0;
  for (int d = 0; d < parameter.rank; ++d) {
    const auto& [kind, axis, windowed] = op.access.dimensions[d];
    const Fact& origin = facts[op.index(d)];
    if (kind == Kind::gather || (writes && kind == Kind::span && !origin.non_negative)) return false;
    if (d == parameter.unit_dimension &&
        (windowed || origin.divisor < vector || kernel.type(op.accessed()).shape[axis] < vector)) {
      return false;
    }
    rank += kind == Kind::span && windowed ? 3 : 1;
  }
  return rank <= kMaxRank;
}

ir::Kernel add_in_memory(ir::Kernel kernel) {
  if (!contains(kernel.parallel_loop(), OpKind::dot) || shares_writes(kernel)) return kernel;
  const std::vector<const ir::Op*> definitions = ir::definitions(kernel);
  const std::vector<int> uses = ir::use_counts(kernel);
  std::vector<int> accesses(kernel.parameters.size());

  ir::walk(kernel.body, [&](const ir::Op& op) {
    if (op.access.parameter >= 0) ++accesses[op.access.parameter];
  });

  // A column-major view is accessed through transposes, which stay with the addend.
  const auto under_transpose = [&](ir::Value value) {
    const ir::Op* op = uses[value] == 1 ? definitions[value] : nullptr;
    const bool transposes = op != nullptr && op->kind == OpKind::transpose && kernel.type(value).rank() == 2;
    if (!transposes) return std::pair(op, false);
    return std::pair(uses[op->operands[0]] == 1 ? definitions[op->operands[0]] : nullptr, true);
  };
  std::vector<std::pair<ir::Value, ir::Value>> replacements;
  for (ir::Op& store : kernel.body.ops.back().regions[0].ops) {
    if (store.kind != OpKind::store || kernel.parameter(store).dtype != f32 ||
        accesses[store.access.parameter] != 2)
      continue;
    if (store.access.gathers()) continue;
    const auto [sum, transposed] = under_transpose(store.operands[0]);
    if (sum == nullptr || sum->kind != OpKind::add) continue;
    const auto [load, load_transposed] = under_transpose(sum->operands[0]);
    if (load == nullptr || load->kind != OpKind::load || load->access != store.access ||
        load_transposed != transposed ||
        !std::ranges::equal(std::span(load->operands).subspan(1), std::span(store.operands).subspan(1))) {
      continue;
    }
    store.kind = OpKind::atomic;
    store.attributes = {static_cast<int64_t>(ir::Update::add), ir::kRelaxed};
    replacements.emplace_back(sum->result(), sum->operands[1]);
  }
  ir::walk_uses(kernel.body, [&](ir::Value& value) {
    for (const auto& [sum, addend] : replacements) value = value == sum ? addend : value;
  });
  return remove_dead_code(std::move(kernel));
}

}  // namespace weft::jit::cuda

#include "weft/jit/passes/common_subexpressions.h"

#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "weft/jit/passes/renaming.h"

namespace weft::jit {
namespace {

using ir::Op;
using ir::OpKind;

/// Equal for two operations that give the same value.
using Signature = std::vector<int64_t>;

struct Scope {
  std::map<Signature, ir::Value> values;
  const Scope* outer = nullptr;
};

class Merger {
 public:
  explicit Merger(const ir::Kernel& kernel) : kernel_(kernel) {}

  void merge(ir::Region& region, const Scope* outer) {
    Scope scope{.outer = outer};
    std::vector<Op> kept;
    for (Op& op : region.ops) {
      renaming_.apply(op.operands);
      // A combiner uses no value from outside.
      for (ir::Region& nested : op.regions) merge(nested, ir::is_control_flow(op.kind) ? &scope : nullptr);
      if (const std::optional<ir::Value> earlier = find_or_add(op, scope)) {
        renaming_.add(op.result(), *earlier);
      } else {
        kept.push_back(std::move(op));
      }
    }
    region.ops = std::move(kept);
    renaming_.apply(region.yields);
  }

 private:
  std::optional<ir::Value> find_or_add(const Op& op, Scope& scope) const {
    const bool loads = op.kind == OpKind::load && kernel_.parameter(op).kind == ir::Parameter::Kind::in;
    const bool pure = ir::is_pointwise(op.kind) || ir::info(op.kind).category == ir::Category::collective;
    if (!pure && !loads) return std::nullopt;
    Signature key = signature(op);
    for (const Scope* s = &scope; s != nullptr; s = loads ? nullptr : s->outer) {
      if (const auto found = s->values.find(key); found != s->values.end()) return found->second;
    }
    scope.values.emplace(std::move(key), op.result());
    return std::nullopt;
  }

  [[nodiscard]] Signature signature(const Op& op) const {
    const ir::Type& type = kernel_.type(op.result());
    Signature key{static_cast<int64_t>(op.kind), static_cast<int64_t>(type.dtype), type.rank(),
                  op.access.parameter};
    key.insert(key.end(), type.shape.begin(), type.shape.end());
    key.insert(key.end(), op.operands.begin(), op.operands.end());
    key.insert(key.end(), op.attributes.begin(), op.attributes.end());
    for (const ir::Access::Dimension& dimension : op.access.dimensions) {
      key.insert(key.end(),
                 {static_cast<int64_t>(dimension.kind), dimension.axis, dimension.windowed ? 1 : 0});
    }
    return key;
  }

  const ir::Kernel& kernel_;
  Renaming renaming_;
};

}  // namespace

ir::Kernel merge_common_subexpressions(ir::Kernel kernel) {
  Merger(kernel).merge(kernel.body, nullptr);
  return kernel;
}

}  // namespace weft::jit

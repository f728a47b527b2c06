#include "weft/dsl/ir.h"

namespace weft::ir {

std::vector<const Op*> definitions(const Kernel& kernel) {
  std::vector<const Op*> defined_by(kernel.types.size());
  walk(kernel.body, [&](const Op& op) {
    for (const Value result : op.results) defined_by[result] = &op;
  });
  return defined_by;
}

std::vector<int> use_counts(const Kernel& kernel) {
  std::vector<int> counts(kernel.types.size());
  walk_uses(kernel.body, [&](Value value) { ++counts[value]; });
  return counts;
}

}  // namespace weft::ir

#include "weft/dsl/ir.h"

#include <absl/strings/str_cat.h>

namespace weft::ir {
namespace {

template <class Table, class Key>
constexpr bool is_indexed_by(const Table& table, Key key) {
  for (size_t i = 0; i < table.size(); ++i) {
    if (static_cast<size_t>(table[i].*key) != i) return false;
  }
  return true;
}

static_assert(is_indexed_by(kOpTable, &OpInfo::kind) && is_indexed_by(kDTypeTable, &DTypeInfo::dtype),
              "a table needs one row for each enumerator, in their order");

}  // namespace

bool contains(const Op& op, OpKind kind) {
  bool found = false;
  for (const Region& region : op.regions)
    walk(region, [&](const Op& nested) { found = found || nested.kind == kind; });
  return found;
}

bool shares_writes(const Kernel& kernel) {
  bool found = false;
  walk(kernel.body, [&](const Op& op) { found = found || op.orders(); });
  return found;
}

std::string place_of(const Op& op) { return absl::StrCat(op.location.file_name(), ":", op.location.line()); }

std::set<Value> values_read(const Op& op) {
  std::set<Value> values(op.operands.begin(), op.operands.end());
  for (const Region& region : op.regions) walk_uses(region, [&](Value value) { values.insert(value); });
  return values;
}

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

#pragma once

#include <unordered_map>

#include "weft/dsl/ir.h"

namespace weft::jit {

/// The values that a pass has found equal to earlier ones.
class Renaming {
 public:
  void add(ir::Value from, ir::Value to) { names_[from] = to; }
  void add(const ir::Values& from, const ir::Values& to) {
    for (size_t i = 0; i < from.size(); ++i) add(from[i], to[i]);
  }

  [[nodiscard]] ir::Value operator[](ir::Value value) const {
    const auto found = names_.find(value);
    return found == names_.end() ? value : found->second;
  }
  void apply(ir::Values& values) const {
    for (ir::Value& value : values) value = (*this)[value];
  }

 private:
  std::unordered_map<ir::Value, ir::Value> names_;
};

}  // namespace weft::jit

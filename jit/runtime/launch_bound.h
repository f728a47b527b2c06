#pragma once

#include <array>
#include <span>
#include <string>
#include <vector>

#include "weft/jit/runtime/runtime.h"

namespace weft::jit {

/// The part of a kernel that gives the bound of its parallel loop, for the host to evaluate.
class LaunchBound {
 public:
  /// Throws TraceError if the bound depends on more than sizes and scalar arguments.
  explicit LaunchBound(const ir::Kernel& kernel);

  /// Throws ValueError if a product overflows, which would silently leave instances out.
  [[nodiscard]] int64_t evaluate(std::span<const Argument> arguments) const;

 private:
  struct Step {
    ir::OpKind kind;
    DType operand_type;
    DType result_type;
    /// The operation's attributes if it has any, else the earlier steps that are its operands.
    std::array<int64_t, 3> inputs;
  };

  /// The loop's file and line.
  std::string place_;
  std::vector<Step> steps_;
};

}  // namespace weft::jit

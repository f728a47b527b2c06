// A guard against a fault in NVIDIA's assembler, which was seen in its versions 12.9 to 13.4.
//
// When a wgmma in a loop takes its left operand from registers, the assembler copies that operand into
// consecutive ones. If the loop does not change it, or some word of it, the copy is hoisted out of the loop.
// Yet a wgmma after a branch or a wait may get the same registers, and then every iteration but the first
// reads the wrong one. So such an operand is made to look new each time: its words are XORed with a zero that
// the assembler cannot see through.
#pragma once

#include <set>
#include <vector>

#include "weft/dsl/ir.h"
#include "weft/jit/passes/facts.h"

namespace weft::jit::cuda {

/// The results of the dots in loops whose left operand may, in part, be the same in each iteration of the
/// innermost one. `kernel` is a pipeline's consumer.
[[nodiscard]] std::set<ir::Value> dots_of_steady_operands(const ir::Kernel& kernel,
                                                          const std::vector<Fact>& facts);

}  // namespace weft::jit::cuda
